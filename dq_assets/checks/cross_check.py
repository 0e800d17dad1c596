"""An element's check `cross_check`: compares its table with its query, value by value."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from functools import partial

from dq_assets.checks.base import Actions, CheckResult, Finding, Metadata, Metric, ScheduledCheck
from dq_assets.checks.markdown import JobLink, format_remedy, format_time
from dq_assets.checks.state import ElementState
from dq_assets.errors import OutdatedError
from dq_assets.journal import Journal, Namespace
from dq_assets.model.elements import Element
from dq_assets.model.findings import CrossCheck
from dq_assets.model.ledger import CLOCK_SKEW, Entry, remedy_for_edited_history
from dq_assets.model.outcomes import Failed, Outcome
from dq_assets.model.problems import Problem
from dq_assets.runtime.context import ProjectContext

_KEPT = 50  # results for each element
_DAY = timedelta(days=1)
_COUNTS = ("missing", "extra", "different", "pending")


class SourceCrossCheck(ScheduledCheck[ElementState]):
    name = "cross_check"
    asset_type = Element
    description = (
        "Compares the table with its source, value by value. It passes if the last cross-check "
        "found no fault and no outside edit of a history, and the next one is not overdue. To "
        "cross-check now, execute this check by itself."
    )
    is_expensive = True

    def namespace(self, journal: Journal) -> Namespace[list[CrossCheck]]:
        return journal.cross_checks

    def is_due(self, state: ElementState, syncing: Collection[str]) -> bool:
        due_at = self.due_at(state)
        return state.is_current and due_at is not None and due_at <= state.context.now()

    def is_outdated(self, state: ElementState) -> bool:
        """A pass says nothing once the next is due, or while the element is edited or broken."""
        due_at, failure = self.due_at(state), state.status.failure
        is_broken = state.status.change or (failure and failure.kind == "permanent")
        return bool(is_broken) or (due_at is not None and due_at <= state.context.now())

    def due_at(self, state: ElementState) -> datetime | None:
        """One interval after the last cross-check, or as soon as its faults are repaired."""
        interval, entry, history = state.asset.cross_check, state.entry, self._history(state)
        if entry is None:
            return None
        if not history:
            return entry.loaded_at + interval if interval else None
        *earlier, last = history
        scheduled = last.at + interval if interval else None
        is_unrepaired = entry.token == last.commit  # nothing was committed since
        if not last.faults or is_unrepaired:
            return scheduled
        after_repair = entry.verified_at
        # After two faulty results in a row we wait, or re-syncs and cross-checks would loop.
        if earlier and earlier[-1].faults:
            after_repair = max(after_repair, last.at + _DAY)
        return min(after_repair, scheduled or after_repair)

    def run(
        self,
        context: ProjectContext,
        names: Sequence[str],
        on_rows: Callable[[str, int], None] | None = None,
    ) -> Iterator[CrossCheck | Failed]:
        from dq_assets.sync.compare import compare_with_source  # slow to import
        from dq_assets.sync.context import SyncContext

        run, namespace = SyncContext(context, on_rows), self.namespace(context.journal)

        def compare(element: Element) -> Iterator[list[CrossCheck | Failed]]:
            results = run.attempt(
                element, partial(compare_with_source, element, run, context.now())
            )
            if isinstance(results, Failed):
                results = [results, *run.failures(element.members, results.error)]
            yield results

        # A table is read whole, so the results of all its elements are kept.
        history, elements = namespace.all(), context.elements(*names)
        wanted = {element.name for element in elements}
        for results in run.for_each(context.synced_with(elements), compare):
            done = (result for result in results if isinstance(result, CrossCheck))
            found = (replace(result, rehearsed_at=context.rehearsed_at()) for result in done)
            namespace.put({r.element: [*history.get(r.element, []), r][-_KEPT:] for r in found})
            yield from (result for result in results if result.element in wanted)

    def audit(
        self, context: ProjectContext, names: Sequence[str], actions: Actions
    ) -> Iterator[CrossCheck | Outcome]:
        """A table with faults is alerted, and then re-synced."""
        context.follow(*names)  # a migration since the last sync is no fault
        left = [name for name in names if name in context.config.elements]
        results = list(self.run(context, left)) if left else []
        failures = [result for result in results if isinstance(result, Failed)]
        outdated = [f.element for f in failures if isinstance(f.error, OutdatedError)]
        yield from (result for result in results if result.element not in outdated)
        if outdated:  # by an upgrade or a migration. The next audit cross-checks them
            yield from actions.sync(*outdated, verify=True)
        if faulty := [r.element for r in results if isinstance(r, CrossCheck) and r.faults]:
            actions.send_alerts()
            yield from actions.sync(*faulty, resync=True)

    def evaluate(self, state: ElementState, link: JobLink) -> CheckResult:
        element, history, findings = state.asset, self._history(state), []
        if history and history[-1].faults:
            findings.append(_differed(element, history[-1], link))
        if history and _has_edited_history(element, state.entry, history[-1]):
            findings.append(_history_edited(element, history[-1], link))
        if state.entry and (repaired_at := state.entry.repaired_at):
            alerted_at = [result.at for result in history if result.faults]
            if not any(repaired_at - _DAY < at <= repaired_at for at in alerted_at):
                findings.append(_edited(element, repaired_at))
        due_at, interval = self.due_at(state), element.cross_check
        if due_at and interval and state.context.now() > due_at + min(interval, _DAY):
            findings.append(_overdue(element, due_at, link))
        if not history:
            return CheckResult(findings)
        last = history[-1]
        if not _has_edited_history(element, state.entry, last):
            last = replace(last, history_edit="")
        metadata: Metadata = {
            **{count: getattr(last, count) for count in _COUNTS},
            "faults": last.faults,
            "faults_so_far": " ".join(str(result.faults) for result in history[-12:]),
            "checked_at": last.at.isoformat(),
        }
        if last.samples:
            metadata["samples"] = [asdict(sample.hidden(element)) for sample in last.samples]
        return CheckResult(findings, f"At {format_time(last.at)}: {last}", metadata)

    def metrics(self, state: ElementState) -> Iterator[Metric]:
        for last in self._history(state)[-1:]:
            help_ = "What the last cross-check found."
            for count in _COUNTS:
                yield Metric("dq_cross_check_rows", help_, getattr(last, count), {"result": count})
            help_ = "When the last cross-check ran."
            yield Metric("dq_cross_check_timestamp_seconds", help_, last.at.timestamp())

    def _history(self, state: ElementState) -> list[CrossCheck]:
        """The stored results, oldest first, without any dated in the future."""
        latest = state.context.real_time() + CLOCK_SKEW
        return [result for result in state.stored.get(self.name, []) if result.at <= latest]


def _differed(element: Element, last: CrossCheck, link: JobLink) -> Finding:
    headline = "the table differed from its query"
    repair = f"{link('Re-sync it', 'resync', element.name)}, and find out who else writes to it."
    remedy = (
        "A scheduled cross-check re-syncs the table by itself. If you ran the cross-check "
        "yourself, run `dq resync`, and then `dq diff`. Find out who else writes to the table."
    )
    alert = Problem.of(element, "cross-check", headline, str(last), remedy)
    return Finding("error", f"At {format_time(last.at)} {headline}: {last} {repair}", alert)


def _has_edited_history(element: Element, entry: Entry | None, last: CrossCheck) -> bool:
    """Whether a cross-check found the history edited, and nobody has accepted that since."""
    if not (element.history and entry and last.history_edit):
        return False
    accepted_at = entry.history_accepted_at
    return entry.token == last.commit or accepted_at is None or accepted_at < last.at


def _history_edited(element: Element, last: CrossCheck, link: JobLink) -> Finding:
    headline = "its history was changed from outside"
    detail = f"{element.history_name}: {last.history_edit}."
    remedy = f"{remedy_for_edited_history(element.name)} After a repair, run `dq diff`."
    alert = Problem.of(element, "history", headline, detail, remedy)
    text = f"At {format_time(last.at)} {headline}: {last.history_edit}."
    return Finding("error", f"{text} {format_remedy(remedy, element.name, link)}", alert)


def _edited(element: Element, repaired_at: datetime) -> Finding:
    headline = "its table was changed from outside, and is repaired"
    detail = f"It was re-synced at {format_time(repaired_at)}."
    remedy = "Find out who else writes to it, and what read it in the meantime."
    cause = repaired_at.isoformat()
    alert = Problem.of(element, "edit", headline, detail, remedy, "warning", cause)
    return Finding("warning", f"The table was changed from outside. {detail} {remedy}", alert)


def _overdue(element: Element, due_at: datetime, link: JobLink) -> Finding:
    headline, detail = "the cross-check is overdue", f"It was due on {due_at:%Y-%m-%d}."
    remedy = "Run `dq diff`, and check that the sensor dq_catch_up is on."
    alert = Problem.of(element, "overdue", headline, detail, remedy, "warning", cause="")
    run_now = link("Cross-check it now", "cross_check", element.name)
    text = f"A cross-check has been due since {format_time(due_at)}. {run_now}."
    return Finding("warning", text, alert)
