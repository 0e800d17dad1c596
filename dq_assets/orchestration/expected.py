"""What Dagster should show of each asset, according to the ledger."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import dagster as dg

from dq_assets.maintenance.views import broken_views
from dq_assets.model.feeds import DayTotal
from dq_assets.model.trouble import LastFailure
from dq_assets.model.wide import Wide
from dq_assets.monitor.intakes import IntakeState
from dq_assets.monitor.problems import ElementState
from dq_assets.orchestration import checks, event_log, freshness, intake_checks, metadata
from dq_assets.orchestration.event_log import PartitionStatus, ShownAsset
from dq_assets.orchestration.keys import checks_of
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.verdicts import Verdict
from dq_assets.project import Project
from dq_assets.runtime.context import fingerprint

Materializations = list[tuple[str | None, metadata.Metadata]]  # each with its partition

_SECOND = timedelta(seconds=1)
_RECENT_EVENTS = 2000  # of a feed, whose counts are compared


class ExpectedAsset:
    """An asset that has only checks. Its subclasses have materializations too."""

    windows: freshness.Windows | None = None
    date: datetime | None = None  # that its materializations should have
    version: object = None  # changes whenever its partitions should
    is_failing = False
    why_failed = ""  # of the partitions that should be red

    def __init__(self, key: dg.AssetKey, verdicts: Sequence[Verdict], names: Sequence[str]) -> None:
        """A run that has one of `names` in hand reports the materializations itself."""
        self.key = key
        self.verdicts = verdicts
        self.names = names

    def wrong_partitions(self, instance: dg.DagsterInstance) -> dict[str, PartitionStatus]:
        """Those that Dagster shows in the wrong colour, with the right one. This costs queries."""
        return {}

    def materializations(
        self, wrong: list[str], shown: ShownAsset, now: datetime
    ) -> Materializations:
        """The events that turn the `wrong` partitions green, and mend the date of the latest."""
        return []

    def nothing_loaded(self, shown: ShownAsset, now: datetime) -> Materializations:
        """An event of no partition, where freshness would otherwise miss that an asset is late."""
        if self.windows is None or self.date is None:
            return []
        is_on_time = shown.dated is None and self.windows.state(now - self.date) == "pass"
        is_right = is_on_time or self.is_dated_right(shown, now, exactly=False)
        return [] if is_right else [(None, {"outcome": "nothing_loaded"})]

    def is_dated_right(self, shown: ShownAsset, now: datetime, exactly: bool = True) -> bool:
        if shown.dated is None or self.windows is None or self.date is None:
            return shown.dated is not None
        wanted = datetime.fromtimestamp(event_log.timestamp(self.date, shown.wiped_at), now.tzinfo)
        if exactly and self.date <= now:  # on a day of 25 hours, it is ahead for the first
            return abs(shown.dated - wanted) < _SECOND
        return self.windows.state(now - shown.dated) == self.windows.state(now - wanted)


class ExpectedElement(ExpectedAsset):
    def __init__(self, mount: LoadedProject, project: Project, facts: ElementState) -> None:
        element, entry = facts.element, facts.entry
        loaded = mount.project.config.elements[element.name]
        verdicts = checks.of_element(mount.keys, project, facts)[: len(checks_of(loaded))]
        super().__init__(mount.keys.of(element.name), verdicts, [element.name])
        self._mount, self._project, self._facts = mount, project, facts
        self.windows = freshness.of_element(loaded)
        self.date = _date(self.windows, [facts], project.now())
        failure = facts.last_failure and facts.last_failure.failure
        self.is_failing = bool(failure)
        self.version = (entry and entry.token, failure and failure.kind)
        self.why_failed = f"{element.name}: " + (
            failure.message
            if failure
            else "the warehouse no longer has these periods. Materialize the latest partition."
        )

    def wrong_partitions(self, instance: dg.DagsterInstance) -> dict[str, PartitionStatus]:
        cadence, entry, last_failure = (
            self._facts.element.cadence,
            self._facts.entry,
            self._facts.last_failure,
        )
        closed = list(cadence.between(self._mount.starts[cadence], self._project.now()))
        shown = event_log.partition_statuses(
            instance, self.key, [period.label for period in closed], self._mount.partitions(cadence)
        )
        wrong: dict[str, PartitionStatus] = {}
        for period in closed:
            colour, is_done = shown[period.label], entry and period.end <= entry.done_until
            # While the element fails, a partition that failed with it stays red.
            if is_done and colour != "MATERIALIZED" and not (last_failure and colour == "FAILED"):
                wrong[period.label] = "MATERIALIZED"
            elif not is_done and colour == "MATERIALIZED":
                wrong[period.label] = "FAILED"
        is_broken = last_failure and last_failure.failure.kind == "permanent"
        if closed and is_broken and {"FAILED", "IN_PROGRESS"}.isdisjoint(shown.values()):
            wrong.setdefault(closed[-1].label, "FAILED")  # the catalog shows no failed check
        return wrong

    def materializations(
        self, wrong: list[str], shown: ShownAsset, now: datetime
    ) -> Materializations:
        element, entry = self._facts.element, self._facts.entry
        if entry is None:
            return self.nothing_loaded(shown, now)
        is_latest = shown.metadata.get("commit") == entry.token[:8]
        newest = element.cadence.last_closed(min(entry.done_until, now))
        if newest.start < self._mount.starts[element.cadence]:  # its cadence has just changed
            return []
        if is_latest and self.is_dated_right(shown, now) and not wrong:
            return []
        commits = {commit.period: commit for commit in self._project.commits(element.name, wait=0)}

        def told(label: str) -> metadata.Metadata:
            if label not in commits:
                return {"outcome": "covered_by_snapshot"}
            return metadata.of_commit(element, commits[label], entry.columns)

        older = [(label, told(label)) for label in wrong if label != newest.label]
        return [*older, (newest.label, told(newest.label) | {"commit": entry.token[:8]})]


class ExpectedView(ExpectedAsset):
    """It is materialized at lag zero, and otherwise only where its freshness would be wrong."""

    def __init__(
        self,
        mount: LoadedProject,
        view: Wide,
        parts: Sequence[ElementState],
        broken: LastFailure | None,
        now: datetime,
    ) -> None:
        """`view` is as Dagster has loaded it, and `parts` are its elements as they are now."""
        verdict = checks.of_view(mount.keys, view, parts, broken)
        names = [view.name, *(one.element.name for one in parts)]
        super().__init__(mount.keys.of(view.name), [verdict], names)
        self.windows = freshness.of_view(view)
        self.date = _date(self.windows, parts, now)
        self.waits_for = [one.element.name for one in parts if not one.is_current]
        entries = [one.entry for one in parts if one.entry]
        self.metadata: metadata.Metadata = {}
        if parts[0].entry and not broken:
            self.metadata = {
                "dagster/row_count": parts[0].entry.table_checksum.rows,
                "done_through": min(entries, key=lambda entry: entry.done_until).last_period,
                "commits": fingerprint([entry.token for entry in entries]),
            }

    def materializations(
        self, wrong: list[str], shown: ShownAsset, now: datetime
    ) -> Materializations:
        if self.waits_for:
            is_right = self.is_dated_right(shown, now, exactly=False)
        else:
            is_latest = shown.metadata.get("commits") == self.metadata.get("commits")
            is_right = is_latest and self.is_dated_right(shown, now) and not shown.is_last_run_empty
        return [] if is_right or not self.metadata else [(None, self.metadata)]


class ExpectedIntake(ExpectedAsset):
    """A feed or manifest set. Only a day on which something landed is materialized."""

    def __init__(self, mount: LoadedProject, project: Project, facts: IntakeState) -> None:
        name, due_at = facts.inbox.name, facts.status.due_at
        loaded = mount.project.config.intakes[name].inbox
        checks_loaded = {spec.name for spec in intake_checks.check_specs(mount.keys, loaded)}
        verdicts = intake_checks.of_intake(mount.keys, project, facts)
        super().__init__(
            mount.keys.of(name), [v for v in verdicts if v.check in checks_loaded], [name]
        )
        self._partitions = mount.arrival_days
        today = project.now().astimezone(project.config.zone).date()
        self._failed_days = [str(day) for day in facts.summary.failed_days]
        self.days = {
            str(total.day): _of_day(total)
            for total in facts.summary.days
            if total.is_delivered
            and self._partitions.start.date() <= total.day <= today
            and str(total.day) not in self._failed_days
        }
        self.is_failing = facts.last_failure is not None
        self.version = (self.days, self._failed_days, self.is_failing)
        self.why_failed = f"{name}: a file was refused or is lost. Its check `schema` says which."
        self.windows = freshness.of_inbox(loaded)
        if self.windows and due_at:
            self.date = self.windows.date([(due_at, facts.inbox.lag)], project.now())

    def wrong_partitions(self, instance: dg.DagsterInstance) -> dict[str, PartitionStatus]:
        days = self._partitions.get_partition_keys()
        shown = event_log.partition_statuses(instance, self.key, days, self._partitions)
        records = instance.fetch_materializations(self.key, limit=_RECENT_EVENTS).records
        told = {record.partition_key: event_log.values_of(record) for record in reversed(records)}
        wrong: dict[str, PartitionStatus] = {}
        for day, colour in shown.items():
            if counts := self.days.get(day):
                if colour != "MATERIALIZED" or told.get(day, counts) != counts:
                    wrong[day] = "MATERIALIZED"
            elif day in self._failed_days:
                if colour != "FAILED":
                    wrong[day] = "FAILED"
            elif colour == "FAILED" and not self.is_failing:
                wrong[day] = "MISSING"
        return wrong

    def materializations(
        self, wrong: list[str], shown: ShownAsset, now: datetime
    ) -> Materializations:
        if not self.days:
            return self.nothing_loaded(shown, now)
        days = wrong or ([] if self.is_dated_right(shown, now) else list(self.days)[-1:])
        return [(day, self.days[day]) for day in days]


def of_views(
    mount: LoadedProject, project: Project, facts: Mapping[str, ElementState]
) -> list[ExpectedView]:
    """Of the views that Dagster has loaded, and that are still declared."""
    loaded, broken = {view.name: view for view in mount.project.config.views}, broken_views(project)
    return [
        ExpectedView(
            mount,
            loaded[view.name],
            [facts[element.name] for element in view.elements],
            broken.get(view.name),
            project.now(),
        )
        for view in project.config.views
        if view.name in loaded
    ]


def _date(
    windows: freshness.Windows, parts: Sequence[ElementState], now: datetime
) -> datetime | None:
    dues = [(one.status.due_at, one.element.lag) for one in parts if one.status.due_at]
    return windows.date(dues, now) if dues else None


def _of_day(total: DayTotal) -> metadata.Metadata:
    judged = total.landed + total.open
    return {
        "deliveries": total.files,
        "valid": total.valid,
        "invalid": total.invalid,
        "replayed": total.replayed,
        "open_dead_letters": total.open,
        "valid_share": total.landed / judged if judged else 1.0,
    }
