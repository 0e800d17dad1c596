"""Describes a commit for the report: which snapshot it read, and how its rows were proven."""

from collections.abc import Sequence
from datetime import datetime

from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Changes, Failed, Outcome, Synced
from dq_assets.model.proofs import Proof
from dq_assets.runtime.context import ProjectContext
from dq_assets.sync.plan import Plan
from dq_assets.sync.reconcile import Fetched


def proof_of(
    project: ProjectContext,
    plan: Plan,
    fetched: Fetched,
    snapshot_at: datetime,
    entry: Entry,
    outcomes: Sequence[Outcome],
    whole_rows: Changes | None,
) -> Proof:
    """The evidence of a commit, from what the commit has at hand. It reads no database.

    Args:
        entry: The element's entry after the commit.
        outcomes: The element's outcome, and then those of its members.
        whole_rows: The changes of all a table's columns together, if they were counted.
    """
    element, period, previous = plan.element, plan.period, plan.entry
    due_at = None
    if previous and previous.is_ahead_of(plan.request.real_time):
        previous, due_at = None, period.end  # its periods proved nothing
    elif previous and previous.done_until < period.end:
        due_at = element.cadence.period_at(previous.done_until).end
    synced = [outcome for outcome in outcomes if isinstance(outcome, Synced)]
    changes = whole_rows or synced[0].changes
    weakest = min(synced, key=_margin)
    held_back = [*plan.unreadable, *(o.element for o in outcomes if isinstance(o, Failed))]
    return Proof(
        element=element.name,
        token=entry.token,
        period_start=_seconds(period.start),
        period_end=_seconds(period.end),
        proven_before=_seconds(previous.verified_until if previous else period.start),
        due_at=_seconds(due_at) if due_at else None,
        snapshot_at=_seconds(snapshot_at),
        rehearsed_at=_seconds(project.real_time()) if project.is_rehearsal else None,
        lag_warn=int(element.lag.warn.total_seconds()),
        source=f"{element.source.name} ({element.source.address.location})",
        method=_method(plan, fetched, entry),
        checksum=_keyed_checksum(project, entry) if plan.verify else "",
        row_count=synced[0].rows,
        inserted=changes.inserted,
        updated=changes.updated,
        deleted=changes.deleted,
        invalid=sum(outcome.validity.invalid for outcome in synced),
        weakest=weakest.element,
        valid_share=weakest.validity.share,
        min_valid=float(weakest.validity.min_valid),
        held_back=", ".join(sorted(held_back)),
    )


def _margin(outcome: Synced) -> tuple[bool, float]:
    validity = outcome.validity
    return not validity.invalid, validity.share - validity.min_valid


def _method(plan: Plan, fetched: Fetched, entry: Entry) -> str:
    if not plan.verify:
        return "Rows by changed_at"
    if plan.resync:
        return f"All rows read ({plan.resync})"
    if fetched.patch is None:
        return "Checksum, unchanged"
    if fetched.patch.key_hashes is None:
        return "All rows read"
    if fetched.needed_buckets:
        return "Checksums of buckets"
    return "Row versions and checksum" if entry.horizon else "Rows by changed_at, and checksum"


def _keyed_checksum(project: ProjectContext, entry: Entry) -> str:
    """A plain sum of digests would give away a tiny table's values, or one changed row's."""
    checksum = entry.source_checksum
    return project.journal.secret().hash(f"{entry.element} {checksum.rows} {checksum.digest}")


def _seconds(moment: datetime) -> int:
    return int(moment.timestamp())
