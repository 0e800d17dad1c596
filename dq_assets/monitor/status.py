"""Works out an element's lag and state from the ledger, without reading its table."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from dq_assets.config.definition import has_starred, is_redefined
from dq_assets.errors import UsageError
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure, State, Status, Validity
from dq_assets.runtime.context import ProjectContext


def status_of(
    context: ProjectContext,
    element: Element,
    entry: Entry | None,
    failure: Failure | None,
    first_attempt: datetime | None,
    now: datetime,
) -> Status:
    if entry is None:
        due_at = first_attempt
    elif entry.is_ahead_of(context.real_time()):  # so at least the newest period is pending
        due_at = element.cadence.last_closed(now).end
    else:
        due_at = element.cadence.period_at(entry.done_until).end
    lag = max(now - (due_at or now), timedelta(0))
    change = _change(context, element, entry) if entry else ""
    state: State = "failing" if failure else "changed" if change else _by_lag(element, entry, lag)
    if entry is None:
        return Status(element.name, state, None, lag, failure, None, None, due_at)
    return Status(
        name=element.name,
        state=state,
        last_period=entry.last_period,
        lag=lag,
        failure=failure,
        validity=Validity(
            entry.table_checksum.rows, entry.invalid, element.min_valid, (), entry.incomplete
        ),
        verified_at=entry.verified_at,
        due_at=due_at,
        change=change,
    )


def require_one_moved_source(context: ProjectContext, elements: Iterable[Element]) -> None:
    """Raises if the URLs of several sources have changed, since one of them may be a mistake."""
    ledger, home = context.ledger(), context.config.path.parent
    moved = {
        element.source.name: element.synced_with
        for element in elements
        if element.name in ledger and ledger[element.name].source_has_moved(element.source, home)
    }
    if len(moved) > 1:
        raise UsageError(
            f"the URLs of several sources have changed: {', '.join(moved)}.",
            "Accept one at a time, by naming its tables, as in "
            f"`dq sync {next(iter(moved.values()))} --accept-source`.",
        )


def _change(context: ProjectContext, element: Element, entry: Entry) -> str:
    """Why the ledger entry no longer describes the table, or "" if it still does."""
    if entry.is_dropped:
        return "Its table has been dropped."
    if is_redefined(element, entry.definition):
        return "Its query, schema or source has been edited since its table was written."
    if not has_starred(element, entry):
        return "The columns that `*` takes have changed since its table was written."
    if entry.is_ahead_of(context.real_time()):
        return "Its last sync is dated in the future, so that machine's clock was fast."
    if entry.source_has_moved(element.source, context.config.path.parent):
        return "Its source's URL has changed since its table was written."
    return ""


def _by_lag(element: Element, entry: Entry | None, lag: timedelta) -> State:
    if lag >= element.lag.error:
        return "late"
    is_unproven = entry and not lag and entry.verified_until < entry.done_until  # with --now
    if lag >= element.lag.warn or is_unproven:
        return "warn"
    return "ok" if entry else "new"
