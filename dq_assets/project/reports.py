"""The part of the API that sums a project up: what is wrong now, and the report."""

from pathlib import Path

from dq_assets.errors import UsageError
from dq_assets.ingest.dead_letters import Day, parse_day
from dq_assets.model.troubles import Report, Trouble
from dq_assets.monitor.survey import Survey, survey_despite_failures
from dq_assets.report.choice import Choice
from dq_assets.report.gather import gather
from dq_assets.report.links import asset_links, note_dagster
from dq_assets.report.troubles import troubles
from dq_assets.runtime.context import ProjectContext


class ReportApi(ProjectContext):
    """A base class of `Project`."""

    note_dagster = note_dagster  # which takes the project first

    def troubles(self, survey: Survey | None = None) -> list[Trouble]:
        """List what is wrong now, by table and worst first. This is the report's first section.

        It works while the warehouse is locked. Its texts hold no value of any row.

        Args:
            survey: A result of `survey` to sum up, if you have one already.

        Returns:
            A `Trouble` for each table and cause, with its `name`, `level`, `headline`, `detail`,
            `next_step`, `owner` and `since`.

        Example:
            >>> [(trouble.name, trouble.level) for trouble in project.troubles()]
            [('orders', 'error')]
        """
        return troubles(self, survey or survey_despite_failures(self))

    def report(
        self,
        *names: str,
        owner: str | None = None,
        start: Day = None,
        end: Day = None,
        output: str | Path = "report.html",
    ) -> Report:
        """Write one HTML file that says whether the data can be trusted, now and day by day.

        The file needs no server or network, and holds no value of any row. If the warehouse is
        locked, the file is written without the past days, and says so.

        Args:
            names: Tables and feeds, or globs. The name of a column chooses its table.
            owner: Show only the tables and feeds of which this owner has a part: the table itself,
                a column or a check.
            start: The first day. By default, 90 days are shown.
            end: The last day. The default is today.
            output: The file to write. Its name must end in `.html`.

        Returns:
            A `Report` with the file's `path` and the `troubles` that it shows. If the past days are
            missing, `lack` says why.

        Example:
            >>> report = project.report("items", start="2026-04-01", output="april.html")
            >>> report.path.name, report.troubles
            ('april.html', [])
        """
        from dq_assets.report import page  # slow to import

        path = Path(output).expanduser().absolute()
        if path.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"{output} does not end in .html.", "Name a file like report.html.")
        choice = Choice(names, owner, parse_day(start), parse_day(end))
        contents = gather(self, survey_despite_failures(self), choice)
        page.write(path, page.render(contents, asset_links(self)))
        return Report(path, contents.troubles, contents.lack)
