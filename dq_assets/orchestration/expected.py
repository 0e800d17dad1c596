"""What Dagster should show of each asset, according to the ledger."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

import dagster as dg

from dq_assets.model.deliveries import DayTotal
from dq_assets.model.elements import Element
from dq_assets.model.feeds import Feed, Inbox
from dq_assets.model.wide import WideView
from dq_assets.orchestration import event_log, freshness, metadata
from dq_assets.orchestration.checks import Results, results_of
from dq_assets.orchestration.event_log import PartitionStatus, ShownAsset
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.project_status import status_result
from dq_assets.project import (
    ElementState,
    IntakeState,
    Project,
    Survey,
    ViewState,
    fingerprint,
    status_check,
)

Materializations = list[tuple[str | None, metadata.Metadata]]  # each with its partition

_SECOND = timedelta(seconds=1)
_LEAD = timedelta(minutes=5)  # longer than the time between two ticks
_RECENT_EVENTS = 2000  # of a feed, whose counts are compared


class ExpectedAsset:
    """An asset without partitions or freshness: the project. The tables are subclasses."""

    now: datetime  # set if there are `windows`
    windows: freshness.Windows | None = None
    date: datetime | None = None  # that its materializations should have
    version: object = None  # changes whenever its partitions should
    is_failing = False
    why_failed = ""  # the message of the run that marks its partitions as failed

    def __init__(self, key: dg.AssetKey, results: Results, names: Sequence[str] = ()) -> None:
        """While a run works on one of `names`, the materializations are left to that run."""
        self.key = key
        self.results = results
        self.names = names

    def wrong_partitions(self, instance: dg.DagsterInstance) -> dict[str, PartitionStatus]:
        """The right status for each partition that shows a wrong one. This costs queries."""
        return {}

    def materializations(self, wrong: list[str], shown: ShownAsset) -> Materializations:
        """The events that materialize the `wrong` partitions, and fix the latest's date."""
        return [] if shown.dated else [(None, {})]  # or the UI would mark it as missing

    def placeholder_if_late(self, shown: ShownAsset) -> Materializations:
        """An event without a partition, so that an asset that never loaded can fail freshness."""
        if self.windows is None or self.date is None:
            return []
        is_on_time = shown.dated is None and self.windows.state(self.now - self.date) == "pass"
        is_right = is_on_time or self.is_dated_right(shown, exactly=False)
        return [] if is_right else [(None, {"outcome": "nothing_loaded"})]

    def is_dated_right(self, shown: ShownAsset, exactly: bool = True) -> bool:
        """Whether the last materialization has the right date, or at least the right freshness."""
        if shown.dated is None or self.windows is None or self.date is None:
            return shown.dated is not None
        wanted = datetime.fromtimestamp(event_log.timestamp(self.date, shown.wiped_at), UTC)
        if exactly and self.date <= self.now:  # on a day of 25 hours, it is ahead for the first
            return abs(shown.dated - wanted) < _SECOND
        return self.windows.state(self.now - shown.dated) == self.windows.state(self.now - wanted)


class ExpectedResults(ExpectedAsset):
    """An asset whose edit Dagster has not loaded. Only its checks can be kept true."""

    def materializations(self, wrong: list[str], shown: ShownAsset) -> Materializations:
        return []


class ExpectedLeftover(ExpectedAsset):
    """A table that is no longer followed, and keeps its freshness policy until the next reload.

    Only a materialization can keep that policy from failing.
    """

    def __init__(
        self, key: dg.AssetKey, results: Results, windows: freshness.Windows, now: datetime
    ) -> None:
        super().__init__(key, results)
        self._due_before = now + _LEAD - windows.warn

    def materializations(self, wrong: list[str], shown: ShownAsset) -> Materializations:
        is_due = shown.dated and shown.dated < self._due_before
        return [(None, metadata.NO_LONGER_FOLLOWED)] if is_due else []


class ExpectedElement(ExpectedAsset):
    def __init__(self, loaded: LoadedProject, project: Project, state: ElementState) -> None:
        element, entry, failure = state.asset, state.entry, state.status.failure
        as_loaded = loaded.config.elements[element.name]
        results = results_of(loaded, state, as_loaded)
        super().__init__(loaded.keys.of(element.name), results, [element.name])
        self._loaded, self._project, self._state = loaded, project, state
        self.now, self.windows = project.now(), freshness.of_element(as_loaded)
        if due_at := state.status.due_at:
            self.date = loaded.materialization_date(element, due_at, self.now)
        self.is_failing = bool(failure)
        partitions = (element.cadence.every, loaded.starts[element.cadence])
        self.version = (entry and entry.token, failure and failure.kind, partitions)
        self.why_failed = f"{element.name}: " + (
            failure.message
            if failure
            else "the warehouse no longer has these periods. Materialize the latest partition."
        )

    def wrong_partitions(self, instance: dg.DagsterInstance) -> dict[str, PartitionStatus]:
        cadence, entry = self._state.asset.cadence, self._state.entry
        failure = self._state.status.failure
        closed = list(cadence.between(self._loaded.starts[cadence], self.now))
        labels, partitions = [period.label for period in closed], self._loaded.partitions(cadence)
        shown = event_log.partition_statuses(instance, self.key, labels, partitions)
        wrong: dict[str, PartitionStatus] = {}
        for period in closed:
            status, is_done = shown[period.label], entry and period.end <= entry.done_until
            # While the element fails, a partition that failed with it stays failed.
            if is_done and status != "MATERIALIZED" and not (failure and status == "FAILED"):
                wrong[period.label] = "MATERIALIZED"
            elif not is_done and status == "MATERIALIZED":
                wrong[period.label] = "FAILED"
        is_broken = failure and failure.kind == "permanent"
        if closed and is_broken and {"FAILED", "IN_PROGRESS"}.isdisjoint(shown.values()):
            wrong.setdefault(closed[-1].label, "FAILED")  # the catalog shows no failed check
        return wrong

    def materializations(self, wrong: list[str], shown: ShownAsset) -> Materializations:
        element, entry = self._state.asset, self._state.entry
        if entry is None:
            return self.placeholder_if_late(shown)
        is_latest = shown.metadata.get("commit") == entry.token[:8]
        newest = element.cadence.last_closed(min(entry.done_until, self.now))
        if newest.start < self._loaded.starts[element.cadence]:  # its cadence has just changed
            return []
        if is_latest and self.is_dated_right(shown) and not wrong:
            return []
        commits = {commit.period: commit for commit in self._project.commits(element.name)}

        def metadata_of(label: str) -> metadata.Metadata:
            if label not in commits:
                return {"outcome": "covered_by_snapshot"}
            return metadata.of_commit(element, commits[label], entry.columns)

        older = [(label, metadata_of(label)) for label in wrong if label != newest.label]
        return [*older, (newest.label, metadata_of(newest.label) | {"commit": entry.token[:8]})]


class ExpectedView(ExpectedAsset):
    """It is materialized at lag zero, and otherwise only where its freshness would be wrong."""

    def __init__(self, loaded: LoadedProject, state: ViewState) -> None:
        as_loaded, parts = loaded.views[state.name], state.parts
        names = [state.name, *(part.name for part in parts)]
        results = results_of(loaded, state, as_loaded)
        super().__init__(loaded.keys.of(state.name), results, names)
        self.now, self.windows = state.context.now(), freshness.of_view(as_loaded)
        if dues := [(part.status.due_at, part.asset.lag) for part in parts if part.status.due_at]:
            self.date = self.windows.date(dues, self.now)
        self.waits_for = [part.name for part in parts if not part.is_current]
        entries = [part.entry for part in parts if part.entry]
        self._state = state
        self.metadata: metadata.Metadata = {}
        if parts[0].entry and not state.last_failure:
            self.metadata = {
                metadata.ROW_COUNT: parts[0].entry.table_checksum.rows,
                "done_through": min(entries, key=lambda entry: entry.done_until).last_period,
                # `dq drop` takes a former column away without a commit.
                "commits": fingerprint(
                    [*(entry.token for entry in entries), *parts[0].entry.former]
                ),
            }

    def with_columns(self) -> metadata.Metadata:
        """The columns go with a materialization, so that a migration shows without a reload."""
        return self.metadata | {"dagster/column_schema": metadata.wide_schema(self._state.columns)}

    def materializations(self, wrong: list[str], shown: ShownAsset) -> Materializations:
        if self.waits_for:
            is_right = self.is_dated_right(shown, exactly=False)
        else:
            is_latest = shown.metadata.get("commits") == self.metadata.get("commits")
            is_right = is_latest and self.is_dated_right(shown) and not shown.is_last_run_empty
        return [] if is_right or not self.metadata else [(None, self.with_columns())]


class ExpectedIntake(ExpectedAsset):
    """A feed or manifest set. Only a day on which something landed is materialized."""

    def __init__(self, loaded: LoadedProject, project: Project, state: IntakeState) -> None:
        name, due_at = state.name, state.status.due_at
        as_loaded = loaded.config.intakes[name].inbox
        super().__init__(loaded.keys.of(name), results_of(loaded, state, as_loaded), [name])
        self._partitions = loaded.arrival_days
        self._count_rows = partial(loaded.rows_of_intake, project, name, state.summary)
        self.now, self.windows = state.context.now(), freshness.of_inbox(as_loaded)
        today = self.now.astimezone(state.context.config.zone).date()
        self._failed_days = [str(day) for day in state.summary.failed_days]
        self.days = {
            str(total.day): _of_day(total, state)
            for total in state.summary.days
            if total.is_delivered
            and self._partitions.start.date() <= total.day <= today
            and str(total.day) not in self._failed_days
        }
        self.is_failing = state.last_failure is not None
        self.version = (self.days, self._failed_days, self.is_failing)
        self.why_failed = f"{name}: a file was refused or is lost. Its check `schema` says which."
        if self.windows and due_at:
            self.date = self.windows.date([(due_at, state.asset.lag)], self.now)

    def wrong_partitions(self, instance: dg.DagsterInstance) -> dict[str, PartitionStatus]:
        days = self._partitions.get_partition_keys()
        shown = event_log.partition_statuses(instance, self.key, days, self._partitions)
        records = instance.fetch_materializations(self.key, limit=_RECENT_EVENTS).records
        reported = {r.partition_key: event_log.values_of(r) for r in reversed(records)}
        for values in reported.values():  # it is of the whole table, so only the latest counts
            values.pop(metadata.ROW_COUNT, None)
        wrong: dict[str, PartitionStatus] = {}
        for day, status in shown.items():
            if counts := self.days.get(day):
                if status != "MATERIALIZED" or reported.get(day, counts) != counts:
                    wrong[day] = "MATERIALIZED"
            elif day in self._failed_days:
                if status != "FAILED":
                    wrong[day] = "FAILED"
            elif status == "FAILED" and not self.is_failing:
                wrong[day] = "MISSING"
        return wrong

    def materializations(self, wrong: list[str], shown: ShownAsset) -> Materializations:
        if not self.days:
            return self.placeholder_if_late(shown)
        rows = self.row_count()
        is_right = self.is_dated_right(shown) and rows.items() <= shown.metadata.items()
        days = wrong or ([] if is_right else list(self.days)[-1:])
        return [(day, self.days[day] | rows) for day in days]

    def row_count(self) -> metadata.Metadata:
        """The table's number of rows. Raises if that must be read, and the warehouse is locked."""
        return {metadata.ROW_COUNT: self._count_rows()}


def of_project(loaded: LoadedProject, project: Project, survey: Survey) -> ExpectedAsset:
    edits, new_tables = loaded.unloaded_edits(project), loaded.new_tables(project)
    state = replace(survey, asset=loaded.config, unloaded=edits, unloaded_tables=new_tables)
    results = results_of(loaded, state, loaded.config)
    status = {status_check.NAME: status_result(loaded, project, state, results)}
    return ExpectedAsset(loaded.project_key, {**status, **results})


def of_tables(loaded: LoadedProject, project: Project, survey: Survey) -> list[ExpectedAsset]:
    """What to show of the tables that Dagster has loaded. Views come after their elements."""
    intakes = loaded.config.intakes
    expected: list[ExpectedAsset] = [
        *(ExpectedIntake(loaded, project, s) for s in survey.intakes if s.name in intakes),
        *(ExpectedElement(loaded, project, s) for s in survey.elements if loaded.knows(s.asset)),
        *(ExpectedView(loaded, s) for s in survey.views if s.name in loaded.views),
    ]
    for name in sorted({*loaded.gone_tables(project)} - loaded.leftovers):
        view = loaded.config.view_of[name]
        expected += (
            ExpectedLeftover(
                loaded.keys.of(asset.name),
                results_of(loaded, None, asset),
                freshness.of_view(view),
                project.now(),
            )
            for asset in (view.anchor, view)
        )
    keys, states = {asset.key for asset in expected}, {s.name: s for s in survey.tables}
    inboxes = (intake.inbox for intake in intakes.values())
    as_loaded: list[Element | Inbox | WideView]
    as_loaded = [*loaded.config.elements.values(), *inboxes, *loaded.config.views]
    for asset in as_loaded:
        if (key := loaded.keys.of(asset.name)) not in keys:
            expected.append(ExpectedResults(key, results_of(loaded, states.get(asset.name), asset)))
    return expected


def _of_day(total: DayTotal, state: IntakeState) -> metadata.Metadata:
    intake, judged = state.config.intakes[state.name], total.landed + total.open
    unit = "" if isinstance(intake, Feed) else "_manifests"
    values: metadata.Metadata = {
        "deliveries": total.files,
        f"valid{unit}": total.valid,
        f"invalid{unit}": total.invalid,
        f"replayed{unit}": total.replayed,
        "open_dead_letters": total.open,
        "valid_share": total.landed / judged if judged else 1.0,
    }
    if isinstance(intake, Feed) and intake.mode == "snapshot":
        values["deleted"] = total.deleted
    for repeats in (repeats for repeats in state.repeats if repeats.day == total.day):
        values |= {"repeats": repeats.count, "repeated_files": repeats.lines}
    return values
