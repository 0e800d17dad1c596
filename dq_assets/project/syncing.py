"""The part of the API that loads tables from their sources, or tries that out."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime

from dq_assets.checks.drift import find_drift
from dq_assets.config.drift import Drift, sources_with_tables
from dq_assets.errors import DqError, UsageError, WarehouseBusyError
from dq_assets.model.feeds import ManifestSet
from dq_assets.model.following import Notice
from dq_assets.model.outcomes import Outcome, Probe
from dq_assets.model.periods import Cadence
from dq_assets.model.previews import EditPlan
from dq_assets.monitor import alerts
from dq_assets.monitor.status import require_one_moved_source
from dq_assets.outputs.publish import sinks
from dq_assets.runtime.context import ProjectContext
from dq_assets.sync.plan import Request

OnRows = Callable[[str, int], None]  # called with a name, and how many more rows were read


class SyncApi(ProjectContext):
    """A base class of `Project`."""

    def check(self, *names: str) -> list[Probe]:
        """Ask each source whether it accepts its queries. This reads no rows, and changes nothing.

        Args:
            names: Tables or elements, or globs. The default is all of them. With no names, dq
                also lists the files in each remote inbox.

        Returns:
            A `Probe` for each element, and one for each inbox that cannot be listed. A probe's
            `failure` is None if all is well.

        Raises:
            DqError: The warehouse, an output, an alert URL or a manifest schema is misconfigured.

        Example:
            >>> [probe.element for probe in project.check() if probe.failure]
            []
        """
        from dq_assets.ingest.inbox import failed_probes
        from dq_assets.sync.probe import probe_all
        from dq_assets.validation.kinds import SchemaRegistry

        alerts.check_urls(self)
        for sink in sinks(self):
            sink.check_setup()
        with suppress(WarehouseBusyError), self.warehouse.read(wait=0):
            self.warehouse.check_rights()
        for manifests in self.config.intakes.values():
            if isinstance(manifests, ManifestSet):
                SchemaRegistry(manifests.schemas, manifests.authority)  # raises if a schema is bad
        for source, error in self.follow(*names).items():
            if source not in self.config.seen:  # so it has no table whose probe could say why
                raise error
        inboxes = [] if names else [intake.inbox for intake in self.config.intakes.values()]
        return [*probe_all(self, self.elements(*names)), *failed_probes(inboxes)]

    def drift(self) -> list[Drift]:
        """Find the tables and columns that a source has, and that `dq.yaml` does not mention.

        Returns:
            A `Drift` for each source that has entries under `tables:`. Its method `columns()` gives
            the new columns by entry, and `tables()` gives the new tables. A source that cannot be
            read is left out; `check` says why.

        Example:
            After the source's table `items` has gained a column:

            >>> [drift] = project.drift()
            >>> drift.columns()["items"], drift.tables()
            (['colour'], [])
        """
        drifts = []
        for source in sources_with_tables(self.config):
            with suppress(DqError):  # `check` says why
                drifts.append(find_drift(self, source))
        return drifts

    def plan(self, *names: str, on_rows: OnRows | None = None) -> EditPlan:
        """Preview what the next sync would do after an edit of `dq.yaml`, or a source's migration.

        This reads the edited elements from the source, and changes nothing.

        Args:
            names: Tables or elements, or globs. The default is all of them.
            on_rows: Called with an element's name and a number of rows, as those rows are read.

        Returns:
            An `EditPlan`. Its `elements` have the counts for each affected element, and its
            `breaks` are your views and checks that would break. Its `failures` are the elements
            that could not be read.

        Example:
            After you have raised the `minimum` of `price` to 10:

            >>> [preview] = project.plan().elements
            >>> preview.name, preview.action, preview.new_letters
            ('items__price', 'resync', 1)
        """
        from dq_assets.project.edits import plan_edits

        return plan_edits(self, names, on_rows)

    def sync(
        self,
        *names: str,
        through: str | None = None,
        verify: bool = False,
        accept_source: bool = False,
    ) -> list[Outcome]:
        """Bring tables up to date. Missed periods are loaded one at a time, oldest first.

        Args:
            names: Tables or elements, or globs. The default is all of them. Naming one column of
                a table syncs the whole table.
            through: The last day or hour to load, such as `2026-04-27`. It must have ended.
            verify: Also read the tables that are up to date, and apply any differences.
            accept_source: If a source's URL now leads to another database, rebuild its tables
                from that database. Without this, they fail and keep their rows.

        Returns:
            A `Synced` for each commit of each element. An element that had nothing to load gets an
            `AlreadyDone`, and an element that failed gets a `Failed`.

        Raises:
            DqError: A name matches nothing, or `through` is not a period that has ended.

        Example:
            >>> for outcome in project.sync("items"):
            ...     print(outcome.element, outcome.period.label, outcome.rows)
            items 2026-04-27 4
            items__name 2026-04-27 4
            items__price 2026-04-27 4
        """
        return list(
            self.iter_sync(*names, through=through, verify=verify, accept_source=accept_source)
        )

    def resync(
        self,
        *names: str,
        force: bool = False,
        accept_source: bool = False,
        accept_history: bool = False,
    ) -> list[Outcome]:
        """Rebuild tables from their source, even if they are up to date.

        Args:
            names: Tables or elements, or globs. The default is all of them.
            force: Go on even if a table loses more rows than its `max_delete` allows.
            accept_source: If a source's URL now leads to another database, read that database.
            accept_history: If somebody has edited a history table, accept it as it now is.

        Returns:
            The same kinds of outcome as `sync`.

        Example:
            >>> outcome = project.resync("items")[0]
            >>> outcome.resync, outcome.rows
            ('asked for', 4)
        """
        outcomes = self.iter_sync(
            *names,
            resync=True,
            force=force,
            accept_source=accept_source,
            accept_history=accept_history,
        )
        return list(outcomes)

    def iter_sync(
        self,
        *names: str,
        through: str | None = None,
        verify: bool = False,
        resync: bool = False,
        force: bool = False,
        accept_source: bool = False,
        accept_history: bool = False,
        on_rows: OnRows | None = None,
        on_notice: Callable[[Notice], None] | None = None,
    ) -> Iterator[Outcome]:
        """Do a `sync` or `resync`, and yield each outcome as soon as it is committed.

        The call itself reads the catalogs of followed sources. Rows are loaded only as you iterate.
        The arguments that are not listed here are those of `sync` and `resync`.

        Args:
            resync: Rebuild the tables, as the method `resync` does.
            on_rows: Called with an element's name and a number of rows, as those rows are read.
            on_notice: Called for each change in a followed source, such as a new column.

        Example:
            >>> for outcome in project.iter_sync("items", on_notice=print):
            ...     print(outcome.element, "is committed")
            items is committed
            items__name is committed
            items__price is committed
        """
        from dq_assets.sync.following import Follower
        from dq_assets.sync.runner import sync

        follower, now = Follower(self, accept_source, on_notice), self.now()
        last_end = self._end_of(through, now) if through else now
        if accept_source:
            require_one_moved_source(self, self.elements(*names))
        elements = follower.start(names, force)
        request = Request(
            now=now,
            real_time=self.real_time(),
            through=last_end,
            verify=verify or accept_source or accept_history,
            resync="asked for" if resync else None,
            forced={element.name for element in elements} if force else (),
            accept_source=accept_source,
            accept_history=accept_history,
        )
        return sync(self, elements, request, follower, on_rows)

    def _end_of(self, label: str, now: datetime) -> datetime:
        cadence = Cadence("hour" if ":" in label else "day", self.config.zone)
        period = cadence.period_named(label)
        if period.end > now:
            newest = cadence.last_closed(now).label
            raise UsageError(
                f"{label} has not closed yet.", f"The latest period that can be loaded is {newest}."
            )
        return period.end
