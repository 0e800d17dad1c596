"""Runs scheduled checks so that one's error stops no other, and notes those that are yet to run."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from dq_assets.checks import checks_of
from dq_assets.checks.base import Check, ScheduledCheck
from dq_assets.checks.state import ElementState, IntakeState, State, TableState, ViewState
from dq_assets.errors import DqError, TransientError
from dq_assets.model.findings import CheckFailed, PendingCheck, check_key
from dq_assets.model.outcomes import Failed, Failure
from dq_assets.privacy import disclosure
from dq_assets.runtime.context import ProjectContext

T = TypeVar("T")


def is_outdated(check: Check[Any], state: State) -> bool:
    """Whether a scheduled check's last result may no longer be true, or its last run has failed."""
    if not (isinstance(check, ScheduledCheck) and isinstance(state, TableState)):
        return False
    return _has_failed(check, state) or check.is_outdated(state)


def is_due(check: ScheduledCheck[Any], state: TableState[Any], syncing: Collection[str]) -> bool:
    """A check that cannot tell is not run. Its result then shows the same error."""
    is_behind = state.name in syncing or (isinstance(state, ElementState) and not state.is_current)
    with suppress(Exception):
        return check.is_due(state, syncing) or (_has_failed(check, state) and not is_behind)
    return False


def _has_failed(check: Check[Any], state: TableState[Any]) -> bool:
    return check.name in state.pending and state.pending[check.name].failure is not None


def run_apart(
    check: Check[Any],
    context: ProjectContext,
    names: Sequence[str],
    run: Callable[[ProjectContext, Sequence[str]], Iterable[T]],
) -> Iterator[T | CheckFailed]:
    """Run a check on some assets, and yield its results. An error is a result, and is not raised.

    If the check raises, it is run again on each asset alone, to find those that it cannot judge.

    Args:
        run: The method of the check that does the work.
    """
    failures: dict[str, Failure] = {}
    try:
        for result in run(context, names):
            if isinstance(result, Failed):  # a declared check fails under its own name
                failed = names if result.element == check.name else [result.element]
                failures |= dict.fromkeys(failed, result.failure)
            yield result
    except Exception as error:  # noqa: BLE001
        if len(parts := _split(check, context, names)) > 1 and not isinstance(
            error, TransientError
        ):
            for part in parts:
                yield from run_apart(check, context, part, run)
            return
        known = disclosure.without_data(error) if context.config.has_sensitive_values else error
        failures = dict.fromkeys(names, Failure.of(known))
        yield from (CheckFailed(name, check.name, failures[name]) for name in names)
    with suppress(DqError):  # `health` reports a journal that cannot be used
        _record_run(check, context, names, failures)


def _split(check: Check[Any], context: ProjectContext, names: Sequence[str]) -> list[list[str]]:
    """The parts in which to try again. An expensive check reads a table once for all columns."""
    elements, parts = context.config.elements, dict[str, list[str]]()
    for name in names:
        is_shared = check.is_expensive and name in elements
        parts.setdefault(elements[name].synced_with if is_shared else name, []).append(name)
    return list(parts.values())


def _record_run(
    check: Check[Any], context: ProjectContext, names: Sequence[str], failures: dict[str, Failure]
) -> None:
    """A transient failure changes nothing: the check stays due, and will be overdue if it lasts."""
    pending, now = context.journal.pending_checks, context.now()
    pending.remove(*(check_key(check.name, name) for name in names if name not in failures))
    permanent = [n for n in names if n in failures and failures[n].kind == "permanent"]
    pending.put({check_key(check.name, n): PendingCheck(now, failures[n]) for n in permanent})


def note_due_checks(
    context: ProjectContext, states: Sequence[ElementState | IntakeState | ViewState]
) -> None:
    """Note since when each check has been due. `states` are those of all tables."""
    new, kept = {}, set()
    for state in states:
        for check in checks_of(state.asset, state.config):
            key = check_key(check.name, state.name)
            with suppress(Exception):  # which the check's result shows
                if check.name in state.pending and is_outdated(check, state):
                    kept.add(key)
                elif isinstance(check, ScheduledCheck) and check.is_due(state, ()):
                    new[key] = PendingCheck(context.now())
    pending = context.journal.pending_checks
    known = {check_key(check, state.name) for state in states for check in state.pending}
    pending.put(new, delete=known - kept - new.keys())
