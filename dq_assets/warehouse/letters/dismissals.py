"""Dismisses dead letters, and reopens dismissed ones.

A dismissed dead letter is no longer tracked: a later file that has its record does not resolve it.
So it can be reopened only until its file is corrected or replaced. After that, replaying it could
duplicate a record, or bring back an old one.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

from dq_assets.errors import UsageError
from dq_assets.model.dismissals import Dismissal, FileLetters
from dq_assets.model.feeds import STDIN
from dq_assets.model.outcomes import Sample
from dq_assets.model.plurals import count
from dq_assets.privacy.forgotten import WITHHELD
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters import dead_letters
from dq_assets.warehouse.letters.dead_letters import Choice
from dq_assets.warehouse.store import Session

_SAMPLES = 1000
_UNCHANGED = "Nothing was changed."
_TO_UNDO = (
    "To reopen dismissed dead letters, run `dq dead-letters dismiss` with `--undo`. In Dagster, "
    "set `undo: true`."
)
_REFUSED_AND_OVERWRITTEN = f"""
    SELECT name, refused.received_at FROM _dq.deliveries AS refused
    JOIN _dq.deliveries AS later USING (name, file)
    WHERE refused.status = 'refused' AND later.status = 'landed'
    AND later.received_at > refused.received_at AND file <> '{STDIN}'
"""


def change(
    session: Session, choice: Choice, ids: Sequence[str], elements: Collection[str], what: Dismissal
) -> Dismissal:
    """Dismisses or reopens the chosen letters, and returns `what` with its counts filled in.

    Raises, and changes nothing, if one of `ids` or the chosen file has no such letter.
    """
    old, new = ("dismissed", "open") if what.is_undo else ("open", "dismissed")
    obstacle = _obstacle_to_reopening(session, elements) if what.is_undo else "''"
    among = "TRUE"
    if ids:
        stored = dead_letters.current_ids(session, ids)
        among = f"id IN ({session.literals(*stored.values())})"
        for given, why in _obstacles_by_id(session, choice, stored, old):
            remedy = "Copy the id from an export, or from the table dead_letters."
            raise UsageError(f"the id {given!r} {why}.", f"{remedy} {_UNCHANGED}")
    chosen = session.temp_table(
        "chosen",
        f"SELECT id, name, day, received_at, origin, {obstacle} AS obstacle FROM dead_letters "
        f"WHERE status = '{old}' AND {choice.scope} AND {among}",
    )
    if choice.is_of_file and not session.count(chosen):
        raise none_has_status(session, choice, old)
    done = _report(session, chosen, what)
    if done.left and not done.count:
        raise UsageError(f"no dead letter can be reopened: {'; '.join(done.left)}.", _UNCHANGED)
    if not what.is_dry_run:
        if not what.is_undo:
            _note_corrections(session, chosen)
        session.run(
            f"UPDATE dead_letters SET status = '{new}' "
            f"WHERE id IN (SELECT id FROM {chosen} WHERE obstacle = '')"
        )
        for name in {file.name for file in done.files}:
            deliveries.recount(session, name, f"received_at IN (SELECT received_at FROM {chosen})")
    return done


def none_has_status(session: Session | None, choice: Choice, status: str) -> UsageError:
    """The error for a choice with no letter of this status. It says what became of them."""
    sql = f"SELECT status, count(*) FROM dead_letters WHERE {choice.scope} GROUP BY 1 ORDER BY 1"
    if not (counts := dict(session.rows(sql) if session else [])):
        remedy = (
            "Check the names and the days. Write a file's name as it appears in the dead letter's "
            "`origin`."
        )
        return UsageError("there is no such dead letter.", remedy)
    states = ", ".join(f"{n:,} {'is' if n == 1 else 'are'} {state}" for state, n in counts.items())
    letters = count(sum(counts.values()), "dead letter")
    remedy = _TO_UNDO if "dismissed" in counts else _UNCHANGED
    return UsageError(
        f"none of the chosen dead letters is {status}. Of {letters}, {states}.", remedy
    )


def _obstacles_by_id(
    session: Session, choice: Choice, stored: dict[str, str], status: str
) -> list[tuple[str, str]]:
    """Returns each given id that is of no chosen letter of this status, with the reason."""
    found = session.rows(
        f"""
        SELECT id, CASE
            WHEN NOT ({choice.scope})
            THEN 'belongs to ' || name || ' on ' || CAST(day AS TEXT) || ', which was not chosen'
            WHEN status <> '{status}'
            THEN 'belongs to a dead letter that is ' || status || ' already'
            ELSE '' END
        FROM dead_letters WHERE id IN ({session.literals(*stored.values())})
        """
    )
    reasons = dict(found)
    each = ((given, reasons.get(id_, "belongs to no dead letter")) for given, id_ in stored.items())
    return [(given, why) for given, why in each if why]


def _obstacle_to_reopening(session: Session, elements: Collection[str]) -> str:
    """SQL for why a dismissed letter must stay closed, which is empty if it may be reopened."""
    return f"""CASE
        WHEN {session.literals(WITHHELD)} = ANY(errors) THEN 'the record was erased by `dq forget`'
        WHEN name IN ({session.literals("", *elements)})
        THEN CASE origin WHEN '' THEN 'the source no longer has that row' ELSE '' END
        WHEN (name, received_at) IN ({deliveries.AS_WHEN_DISMISSED})
        AND (name, received_at) NOT IN ({_REFUSED_AND_OVERWRITTEN}) THEN ''
        ELSE 'the file has been corrected or replaced since' END"""


def _note_corrections(session: Session, chosen: str) -> None:
    """Keeps the letters that a correction left open apart from those that were dismissed before."""
    of_chosen = f"(name, received_at) IN (SELECT name, received_at FROM {chosen})"
    for delivery in deliveries.select(session, of_chosen):
        if delivery.corrected_by != delivery.dismissed_after:
            session.run(
                "UPDATE dead_letters SET status = 'resolved' "
                "WHERE name = $1 AND received_at = $2 AND status = 'dismissed'",
                delivery.name,
                delivery.received_at,
            )
            deliveries.record(session, replace(delivery, dismissed_after=delivery.corrected_by))


def _report(session: Session, chosen: str, what: Dismissal) -> Dismissal:
    files = session.rows(
        f"""
        SELECT name, coalesce(file, ''), chosen.day, count(*) FROM {chosen} AS chosen
        LEFT JOIN _dq.deliveries USING (name, received_at)
        WHERE obstacle = '' GROUP BY 1, 2, 3 ORDER BY 1, 3, 2
        """
    )
    first = f"""
        SELECT id, name FROM {chosen} WHERE obstacle = ''
        ORDER BY received_at, length(origin), origin LIMIT {_SAMPLES}
    """
    letters = session.rows(
        f"SELECT left(raw, 2000), errors, origin, id, name FROM dead_letters JOIN ({first}) AS f "
        "USING (id, name) ORDER BY received_at, length(origin), origin"
    )
    samples = [Sample(raw, tuple(errors), *rest) for raw, errors, *rest in letters]
    left = session.rows(f"SELECT obstacle, count(*) FROM {chosen} WHERE obstacle <> '' GROUP BY 1")
    return replace(what, files=[FileLetters(*f) for f in files], samples=samples, left=dict(left))
