"""Erases some keys' records from a feed or manifest set, and empties their dead letters."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from dq_assets.model.feeds import STDIN, UNCLAIMED, Feed, Intake
from dq_assets.privacy import forgotten
from dq_assets.privacy.erasure.fields import is_record_of, require_fields
from dq_assets.privacy.erasure.file_names import folders_of_letters
from dq_assets.privacy.erasure.rows import LETTERS, delete, letters_of, parsed
from dq_assets.privacy.forgotten import WITHHELD, Forgotten
from dq_assets.privacy.key_texts import Key, as_text, has_key
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.store import Session, quote


def erase_records(
    session: Session, intake: Intake, fields: Sequence[str], keys: Collection[Key]
) -> Counter[str]:
    """Erases the keys' records from a feed or manifest set, and keeps them from landing again."""
    name, erased, replayed = intake.inbox.name, Counter[str](), set[str]()
    if isinstance(intake, Feed):
        require_fields(session, intake, fields)
    forgotten.add(session, name, fields, keys)
    wanted, feed = Forgotten(), intake if isinstance(intake, Feed) else None
    wanted.add(fields, keys)
    if session.has_table(name):
        table, own_key = quote(name), feed.key_columns if feed else []
        is_theirs = is_record_of(session, intake, fields, keys)
        selected = ", ".join(["_dq_replay_of", *map(quote, own_key)])
        for batch in session.batches(f"SELECT {selected} FROM {table} WHERE {is_theirs}", 1024):
            rows = [list(row.values()) for row in batch.to_pylist()]
            replayed.update(letter for letter, *_ in rows)
            if feed and feed.key:  # their invalid records may differ in the field, and not in this
                wanted.add(feed.key, (tuple(map(as_text, key)) for _, *key in rows))
        erased[name] = delete(session, table, is_theirs)
    if feed is None:
        is_theirs = has_key(session, "_dq.versions", [fields], keys)
        versions = f"name = {session.literals(name)} AND {is_theirs}"
        erased["_dq.versions"] = delete(session, "_dq.versions", versions)
    theirs, doubtful = [], []
    folders = folders_of_letters(session, feed) if feed else {}
    for letter in letters_of(session, [name, UNCLAIMED]):
        record = parsed(letter["raw"]) if feed and letter["name"] == name else None
        if (values := folders.get(letter["id"], {})) and isinstance(record, dict):
            record |= {f: text for f, text in values.items() if record.get(f) in (None, "")}
        if letter["id"] in replayed or wanted.has(record):
            theirs.append(letter["id"])
        elif wanted.resembles(record):
            doubtful.append(letter["id"])
        elif not (isinstance(record, dict) and record.keys() >= {*fields}):
            is_doubtful = wanted.has(values) or wanted.may_be_in(letter["raw"])
            doubtful += [letter["id"]] if is_doubtful else []
    _empty_letters(session, name, [*theirs, *doubtful], dismissed=theirs)
    erased[LETTERS] = len(theirs) + len(doubtful)
    return +erased


def _empty_letters(
    session: Session, name: str, ids: Sequence[str], dismissed: Sequence[str]
) -> None:
    """Empties a feed's letters. One that may be of another record stays open, with its origin."""
    if not ids:
        return
    chosen = f"id IN ({session.literals(*ids)})"
    theirs = f"(name, received_at) IN (SELECT name, received_at FROM {LETTERS} WHERE {chosen})"
    for delivery in deliveries.select(session, f"{theirs} AND file <> '{STDIN}'"):
        if delivery.cause:  # which may quote the file
            deliveries.record(session, replace(delivery, cause="It had a key that is forgotten."))
    is_dismissed = f"status = 'open' AND id IN ({session.literals('', *dismissed)})"
    session.run(
        f"UPDATE {LETTERS} SET raw = '', errors = ARRAY[{session.literals(WITHHELD)}], "
        f"status = CASE WHEN {is_dismissed} THEN 'dismissed' ELSE status END WHERE {chosen}"
    )
    for owner in (name, UNCLAIMED):
        deliveries.recount(session, owner)
