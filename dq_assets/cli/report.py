"""`dq report`."""

import click

from dq_assets.cli.render import complain, say
from dq_assets.cli.shell import Exit, Shell, command, names_argument
from dq_assets.model.plurals import count


@command
@names_argument
@click.option("--owner", metavar="NAME", help="Show only this owner's tables and feeds.")
@click.option(
    "--from",
    "start",
    metavar="DAY",
    help="The first day to show, such as 2026-04-01. By default, 90 days are shown.",
)
@click.option("--to", "end", metavar="DAY", help="The last day to show. The default is today.")
@click.option(
    "--output",
    metavar="FILE",
    default="report.html",
    help="The file to write. The default is report.html.",
)
def report(
    shell: Shell,
    names: tuple[str, ...],
    owner: str | None,
    start: str | None,
    end: str | None,
    output: str,
) -> Exit:
    """Write an HTML page that shows whether the data can be trusted.

    The page lists what is wrong now, and shows for each day whether each table was verified. It
    is one file that needs no server, and it holds no values from your rows.

    It exits with 0 even if the page shows problems. It exits with 3 if the warehouse could not
    be read, so that the page lacks the past days.

    \b
    Example: dq report
    Example: dq report --from 2026-04-01 --to 2026-04-30 --output april.html
    """
    written = shell.project.report(*names, owner=owner, start=start, end=end, output=output)
    found = count(len(written.troubles), "problem") if written.troubles else "no problems"
    say(f"Wrote {written.path}. It shows {found}.")
    if written.lack:
        complain(f"It lacks the tables' past, since {written.lack}\nRun it again later.")
    return Exit.NOT_DONE if written.lack else Exit.FINE
