"""The Python API. The command line and Dagster are thin shells around it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import date, datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dq_assets.errors import ConfigError, DqError, OutdatedError, UsageError, WarehouseBusyError
from dq_assets.ingest.dead_letters import Day, DeadLetters, Fix, Letter
from dq_assets.maintenance import views as housekeeping
from dq_assets.maintenance.leftovers import drop, leftovers
from dq_assets.maintenance.publish import publish, refuse_unmanaged
from dq_assets.model.feeds import UNCLAIMED, Ingested, ManifestSet, Replayed
from dq_assets.model.findings import CrossCheck, References
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Commit, Failed, Outcome, Probe, Sample, Status
from dq_assets.model.periods import Cadence, Every
from dq_assets.model.trouble import Problem
from dq_assets.monitor import alerts as watching
from dq_assets.monitor import due
from dq_assets.monitor.intakes import IntakeState
from dq_assets.monitor.problems import ElementState
from dq_assets.runtime.context import ProjectContext, matching
from dq_assets.warehouse import commit_log, dead_letters
from dq_assets.warehouse.dead_letters import Group

if TYPE_CHECKING:
    import pandas as pd
    import pandera.pandas as pandera
    import pyarrow as pa

OnRows = Callable[[str, int], None]

# What needs pandas or Arrow is imported where it is used, so that `dq status` starts quickly.


class Project(ProjectContext):
    """A `dq.yaml` with its warehouse.

    `path` is the file or its folder, and defaults to `DQ_PROJECT` or the working folder. `now`
    rehearses a past moment. Methods that take `names` accept globs, and default to everything.
    """

    def check(self, *names: str) -> list[Probe]:
        """Asks each source whether it accepts its queries. Reads no rows, and changes nothing."""
        from dq_assets.sync.probe import probe_all

        self._check_alert_urls()
        refuse_unmanaged(self)
        with suppress(WarehouseBusyError), self.warehouse.read(wait=0):
            self.warehouse.check_rights()
        for manifests in self.config.intakes.values():
            if isinstance(manifests, ManifestSet):
                from dq_assets.validation.kinds import Kinds

                Kinds(manifests.schemas, manifests.authority)
        return probe_all(self, self.elements(*names))

    def sync(self, *names: str, through: str | None = None, verify: bool = False) -> list[Outcome]:
        """Does the owed periods, oldest first. With `verify`, also reads where none is owed.

        `verify`, like `resync`, accepts a source whose URL now leads to another database.
        """
        return list(self.iter_sync(*names, through=through, verify=verify, accept_source=verify))

    def resync(self, *names: str, force: bool = False) -> list[Outcome]:
        """Builds the tables anew. `force` accepts a loss that the shrink guard refuses."""
        return list(self.iter_sync(*names, resync=True, force=force, accept_source=True))

    def iter_sync(
        self,
        *names: str,
        through: str | None = None,
        verify: bool = False,
        resync: bool = False,
        force: bool = False,
        accept_source: bool = False,
        on_rows: OnRows | None = None,
    ) -> Iterator[Outcome]:
        """`sync` and `resync` as a stream: each outcome as soon as it is committed."""
        from dq_assets.sync import Request
        from dq_assets.sync.runner import SyncRun

        elements, now = self.elements(*names), self.now()
        request = Request(
            now=now,
            real_time=self.real_time(),
            through=self._end_of(through, now) if through else now,
            verify=verify,
            resync="asked for" if resync else None,
            force=force,
            accept_source=accept_source,
        )
        return SyncRun(self, elements, request, on_rows).outcomes()

    def diff(self, *names: str) -> list[CrossCheck | Failed]:
        """Cross-checks the tables against their queries, and changes no rows."""
        return list(self.iter_diff(*names))

    def iter_diff(
        self, *names: str, on_rows: OnRows | None = None
    ) -> Iterator[CrossCheck | Failed]:
        from dq_assets.checks.runner import AuditRun

        return AuditRun(self, on_rows).cross_checks(self.elements(*names))

    def references(self, *names: str) -> list[References | Failed]:
        """Orphans and coverage, of the elements that are as current as their anchors."""
        from dq_assets.checks.runner import AuditRun

        return list(AuditRun(self, None).references(self.elements(*names)))

    def audit(self) -> Iterator[CrossCheck | References | Outcome]:
        """Does the audits that are due. A table with faults is reported, and then re-synced."""
        names = [element.name for element in due.cross_checks_due(self, self.element_states())]
        found = self.diff(*names) if names else []
        outdated = [
            one.element
            for one in found
            if isinstance(one, Failed) and isinstance(one.error, OutdatedError)
        ]
        yield from (one for one in found if one.element not in outdated)
        if outdated:  # after an upgrade. They stay due, so the next audit cross-checks them
            yield from self.iter_sync(*outdated, verify=True)
        if faulty := [one.element for one in found if isinstance(one, CrossCheck) and one.faults]:
            watching.notify(self, self.problems())
            yield from self.iter_sync(*faulty, resync=True)
        yield from self._references_due()
        housekeeping.refresh_and_publish(self)

    def status(self, *names: str) -> list[Status]:
        """Lag and state. It works while the warehouse is locked."""
        facts, intakes = self.states_named(*names)
        return [*(one.status for one in facts), *(one.status for one in intakes)]

    def states_named(
        self, *names: str, ledger: Mapping[str, Entry] | None = None
    ) -> tuple[list[ElementState], list[IntakeState]]:
        chosen = set(self.named(*names))
        facts = [one for one in self.element_states(ledger=ledger) if one.element.name in chosen]
        return facts, [one for one in self.intake_states() if one.inbox.name in chosen]

    def ingest(self, name: str = "*", *files: str | Path | IO[bytes]) -> list[Ingested]:
        """Takes the new files in the inboxes, or these `files`. An open file is a stream.

        It then syncs the elements that read their tables, whose failures `status` tells.
        """
        ingested = list(self.iter_ingest(name, *files))
        list(self.follow_feeds())
        return ingested

    def follow_feeds(self, every_reader: bool = False) -> Iterator[Outcome]:
        """Syncs the elements whose feeds have changed: those with `catch_up`, or `every_reader`."""
        readers = [
            e.name for e in self.elements() if e.source.own_tables and (e.catch_up or every_reader)
        ]
        owing = (
            [f.element.name for f in self.element_states(*readers) if f.has_new_input]
            if readers
            else []
        )
        yield from self.iter_sync(*owing) if owing else ()

    def iter_ingest(
        self, name: str = "*", *files: str | Path | IO[bytes], on_records: OnRows | None = None
    ) -> Iterator[Ingested]:
        from dq_assets.ingest import arrivals
        from dq_assets.ingest import runner as ingesting

        intakes = self.config.intakes
        known = [*intakes] if files else [*intakes, UNCLAIMED]
        names = matching([name], known, "feed or manifest set")
        if not files:
            found = arrivals.new_arrivals(self, names)
            yield from ingesting.ingest_files(self, found, on_records)
            return
        if len(names) > 1:
            raise UsageError(
                f"{name!r} matches several feeds.", "Name the one that takes the files."
            )
        paths = [Path(file).resolve() for file in files if isinstance(file, str | Path)]
        if missing := [path for path in paths if not path.is_file()]:
            raise UsageError(f"there is no file {missing[0]}.", "For a pipe, use - and stdin.")
        given = [arrivals.Arrival(names[0], path) for path in paths]
        yield from ingesting.ingest_files(self, given, on_records)
        for stream in (file for file in files if not isinstance(file, str | Path)):
            yield from ingesting.ingest_stream(self, names[0], stream)

    def dead_letters(self, *names: str, start: Day = None, end: Day = None) -> DeadLetters:
        """The open dead letters, to list with `groups()`, `export()` or `dismiss()`."""
        return DeadLetters(self, names, start, end)

    def replay(
        self, letters: Iterable[Letter], fix: Fix | None = None, dry_run: bool = False
    ) -> list[Replayed | Outcome]:
        """Replays exported letters, and then syncs the elements that read their tables.

        `fix` is given a letter's `raw` text, and returns text, a record, or None to skip it.
        """
        return list(self.iter_replay(letters, fix, dry_run))

    def iter_replay(
        self, letters: Iterable[Letter], fix: Fix | None = None, dry_run: bool = False
    ) -> Iterator[Replayed | Outcome]:
        from dq_assets.ingest.replay_runner import replay

        yield from replay(self, letters, fix, dry_run)
        if not dry_run:
            yield from self.follow_feeds(every_reader=True)
            publish(self)

    def problems(self) -> list[Problem]:
        """All that is wrong and worth an alert."""
        return watching.survey(self)[-1]

    def notify(self) -> watching.Notified:
        """What the daemon's watch does, once: probes, checks references and sends due alerts."""
        from dq_assets.monitor.probe import probe_due

        with suppress(DqError):  # a journal that cannot be used is alerted below
            probe_due(self)
        with suppress(DqError):  # a warehouse that cannot be read is among the problems
            self._references_due(wait=False)
        return watching.notify(self, self.problems())

    def metrics(self) -> str:
        """Lag, validity, dead letters and audit results as Prometheus text."""
        from dq_assets.monitor.metrics import render

        facts = self.element_states()
        letters = {one.element.name: one.status.invalid for one in facts}
        letters |= {n: sum(d.open for d in s.days) for n, s in self.feed_summaries().items()}
        with suppress(WarehouseBusyError), self.warehouse.read(wait=0) as session:
            letters = dead_letters.open_counts(session) if session else {}
        feeds = [one.status for one in self.intake_states()]
        return render(facts, feeds, letters, len(self.journal.outbox.all()))

    def sql(self, query: str) -> "pd.DataFrame":
        """The result of one SELECT on the warehouse, as an Arrow-backed frame."""
        import pandas as pd

        with self.select(query) as reader:
            return pd.DataFrame(reader.read_all().to_pandas(types_mapper=pd.ArrowDtype))

    @contextmanager
    def select(self, query: str) -> "Iterator[pa.RecordBatchReader]":
        """The same, streamed."""
        with self.warehouse.read() as session:
            if session is None:
                raise UsageError("the warehouse holds nothing yet.", "Run `dq sync` first.")
        with self.warehouse.user_session() as session, session.select(query) as reader:
            yield reader

    def refresh_views(self) -> None:
        """Every sync ends with this."""
        try:
            housekeeping.refresh_views(self)
        finally:
            self.warehouse.release()

    def leftovers(self, wait: float | None = None) -> list[str]:
        """The tables of elements and feeds that are no longer declared."""
        return leftovers(self, wait)

    def drop(self, name: str, *names: str) -> list[str]:
        """Drops leftovers."""
        dropped = drop(self, (name, *names))
        self.warehouse.release()
        publish(self)
        return dropped

    def move(self, old_file: str | Path) -> dict[str, int]:
        """Copies a DuckDB warehouse into this project's empty one. Gives each table's rows."""
        from dq_assets.maintenance.move import move

        return move(self, Path(old_file))

    def relabel(self, old: str) -> None:
        """Gives a copy of the environment `old`'s warehouse to this project's environment."""
        self.warehouse.relabel(old)

    def commits(self, name: str, wait: float | None = None) -> list[Commit]:
        """An element's commits, oldest first. Like `letter_summary`, it leaves the file open."""
        with self.warehouse.read_session(wait) as session:
            return commit_log.commits(session, name) if session else []

    def letter_summary(
        self, name: str, wait: float | None = None
    ) -> tuple[list[Group], tuple[Sample, ...]]:
        """The open dead letters of an element or feed, counted by error, and a few of them."""
        with self.warehouse.read_session(wait) as session:
            if session is None:
                return [], ()
            everything = dead_letters.Choice([name], date.min, date.max)
            return dead_letters.groups(session, everything), dead_letters.samples(session, name)

    def pandera_schema(self, name: str) -> "pandera.DataFrameSchema":
        """The Pandera schema of an element, from its rules and its source's column types."""
        from dq_assets.extract import columns_of
        from dq_assets.validation.elements import pandera_schema

        element = self.elements(name)[0]
        return pandera_schema(element, columns_of(element))

    def _references_due(self, wait: bool = True) -> list[References | Failed]:
        facts = self.element_states()
        names = [element.name for element in due.references_due(facts, facts)]
        if names and not wait:
            self.warehouse.ledger(wait=0)  # raises at once if it is locked
        return self.references(*names) if names else []

    def _check_alert_urls(self) -> None:
        for route, urls in self.config.alerts.items():
            from dq_assets.monitor.services import is_usable

            for number, url in enumerate(urls, 1):
                if not is_usable(url):
                    raise ConfigError(
                        f"{self.config.where('alerts', route)}  {route}: "
                        f"Apprise cannot read its URL number {number}.",
                        "Write it like slack://token@channel, mailtos://user:password@host "
                        "or json://host/path.",
                    )

    def _end_of(self, label: str, now: datetime) -> datetime:
        every: Every = "hour" if ":" in label else "day"
        period = Cadence(every, self.config.zone).period_named(label)
        if period.end > now:
            closed = Cadence(every, self.config.zone).last_closed(now)
            raise UsageError(f"{label} has not closed yet.", f"The newest to do is {closed.label}.")
        return period.end
