"""The Python API. The command line and Dagster are thin shells around it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from dq_assets.config import load_config
from dq_assets.config.mistakes import choose_from
from dq_assets.errors import UsageError, WarehouseBusyError
from dq_assets.journal import Journal
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Outcome, Probe, Status, Validity
from dq_assets.model.periods import Cadence, Every
from dq_assets.monitor.status import status_of
from dq_assets.warehouse import Warehouse, dead_letters

if TYPE_CHECKING:
    import pandas as pd
    import pandera.pandas as pandera
    import pyarrow as pa

# What needs pandas or Arrow is imported where it is used, so that `dq status` starts quickly.


class Project:
    """A `dq.yaml` with its warehouse.

    `path` is the file or its folder, and defaults to `DQ_PROJECT` or the working folder. `now`
    rehearses a past moment. Methods that take `names` accept globs, and default to everything.
    """

    def __init__(
        self, path: str | Path | None = None, *, now: datetime | str | None = None
    ) -> None:
        self.config = load_config(path)
        self.journal = Journal(self.config.state_folder)
        self.warehouse = Warehouse(self.config.warehouse, self.config.lock_timeout, self.journal)
        self._rehearsed = None if now is None else self._past_moment(now)

    def now(self) -> datetime:
        return self._rehearsed or datetime.now(UTC)

    def elements(self, *names: str) -> list[Element]:
        known = self.config.elements
        for pattern in names:
            if not any(fnmatchcase(name, pattern) for name in known):
                raise UsageError(f"no element matches {pattern!r}.", choose_from(pattern, known))
        return [e for n, e in known.items() if not names or any(fnmatchcase(n, p) for p in names)]

    def check(self, *names: str) -> list[Probe]:
        """Asks each source whether it accepts its queries. Reads no rows, and changes nothing."""
        from dq_assets.project.probing import probe_all

        return probe_all(self.elements(*names))

    def sync(self, *names: str, through: str | None = None, verify: bool = False) -> list[Outcome]:
        """Does the owed periods, oldest first. With `verify`, also reads where none is owed."""
        return list(self.iter_sync(*names, through=through, verify=verify))

    def resync(self, *names: str, force: bool = False) -> list[Outcome]:
        """Builds the tables anew. `force` accepts a loss that the shrink guard refuses."""
        return list(self.iter_sync(*names, resync=True, force=force))

    def iter_sync(
        self,
        *names: str,
        through: str | None = None,
        verify: bool = False,
        resync: bool = False,
        force: bool = False,
        on_rows: Callable[[str, int], None] | None = None,
    ) -> Iterator[Outcome]:
        """`sync` and `resync` as a stream: each outcome as soon as it is committed."""
        from dq_assets.project.syncing import SyncRun
        from dq_assets.sync import Request

        now = self.now()
        request = Request(
            now=now,
            through=self._end_of(through, now) if through else now,
            verify=verify,
            resync="asked for" if resync else None,
            force=force,
        )
        run = SyncRun(self.warehouse, self.journal, request, on_rows)
        return run.outcomes(self.elements(*names))

    def status(self, *names: str) -> list[Status]:
        """Lag and state. It works while the warehouse is locked."""
        ledger, setbacks, firsts = self.ledger(), self.journal.setbacks(), self.journal.firsts()
        failures = {name: setback.failure for name, setback in setbacks.items()}
        now = self.now()
        return [
            status_of(e, ledger.get(e.name), failures.get(e.name), firsts.get(e.name), now)
            for e in self.elements(*names)
        ]

    def ledger(self) -> dict[str, Entry]:
        """The ledger, or its mirror if the warehouse is locked."""
        try:
            return self.warehouse.ledger(wait=0)
        except WarehouseBusyError:
            return self.journal.ledger()
        finally:
            self.warehouse.release()

    def validity(self, name: str) -> Validity | None:
        """An element's valid and invalid rows as of its last commit; None before the first."""
        [element] = self.elements(name)
        try:
            entry = self.warehouse.entry(name)
            with self.warehouse.reading() as session:
                if entry is None or session is None:
                    return None
                return dead_letters.validity_of(session, element, entry.held.rows, entry.invalid)
        finally:
            self.warehouse.release()

    def sql(self, query: str) -> "pd.DataFrame":
        """The result of one SELECT on the warehouse, as an Arrow-backed frame."""
        import pandas as pd

        with self.select(query) as reader:
            return pd.DataFrame(reader.read_all().to_pandas(types_mapper=pd.ArrowDtype))

    @contextmanager
    def select(self, query: str) -> "Iterator[pa.RecordBatchReader]":
        """The same, streamed."""
        try:
            with self.warehouse.select(query) as reader:
                yield reader
        finally:
            self.warehouse.release()

    def pandera_schema(self, name: str) -> "pandera.DataFrameSchema":
        """The Pandera schema of an element, from its rules and its source's column types."""
        from dq_assets.sources import open_snapshot
        from dq_assets.validation.elements import pandera_schema

        element = self.elements(name)[0]
        with open_snapshot(element, None) as snapshot:
            return pandera_schema(element, snapshot.columns)

    def _past_moment(self, given: datetime | str) -> datetime:
        try:
            moment = datetime.fromisoformat(given) if isinstance(given, str) else given
            moment = moment.replace(tzinfo=moment.tzinfo or self.config.zone).astimezone(UTC)
        except (ValueError, OverflowError):
            raise UsageError(
                f"{given!r} is not a time.", "Write it like 2026-04-28T00:15 or 2026-04-28T00:15Z."
            ) from None
        if not datetime(1970, 1, 1, tzinfo=UTC) < moment <= datetime.now(UTC):
            raise UsageError(
                f"{given} is {'in the future' if moment.year > 1970 else 'before 1970'}.",
                "Only a past moment can be rehearsed: a period must close before it is done.",
            )
        return moment

    def _end_of(self, label: str, now: datetime) -> datetime:
        every: Every = "hour" if ":" in label else "day"
        period = Cadence(every, self.config.zone).period_named(label)
        if period.end > now:
            closed = Cadence(every, self.config.zone).last_closed(now)
            raise UsageError(f"{label} has not closed yet.", f"The newest to do is {closed.label}.")
        return period.end
