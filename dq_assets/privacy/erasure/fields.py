"""Picks a feed's rows by the value of a field, whether or not its schema has that field."""

import json
import shlex
from collections.abc import Collection, Iterator, Sequence

from dq_assets.config.mistakes import suggest_name
from dq_assets.errors import UsageError
from dq_assets.model.feeds import EXTRA, TAGS, Feed, Intake, plain_name
from dq_assets.privacy import forgotten
from dq_assets.privacy.erasure.rows import letters_of
from dq_assets.privacy.key_texts import Key, folded, has_key, normalized
from dq_assets.warehouse.feeds.record_fields import column_of, undeclared_names, untyped_text
from dq_assets.warehouse.store import Session, quote


def is_record_of(
    session: Session, intake: Intake, fields: Sequence[str], keys: Collection[Key]
) -> str:
    """SQL for whether a row of the intake's table has one of the keys, under any of its schemas.

    It reads a staged table, which the next call replaces.
    """
    table = quote(intake.inbox.name)
    if not isinstance(intake, Feed):
        return has_key(session, table, [fields], keys)
    declared = {field.name: field for field in intake.fields}
    columns = [_column_of(session, intake, name) for name in fields]
    stored = [column for column in columns if column]
    conditions = [has_key(session, table, [stored] if stored == columns else [], keys)]
    untyped = [untyped_text(session, table, *pair) for pair in zip(fields, columns, strict=True)]
    if any(untyped):
        typed = [f"CAST({quote(column) if column else 'NULL'} AS TEXT)" for column in columns]
        texts = [f"coalesce({a}, {b})" if a else b for a, b in zip(untyped, typed, strict=True)]
        is_untyped = " OR ".join(f"{text} IS NOT NULL" for text in untyped if text)
        types = [declared[name].column_type if name in declared else "TEXT" for name in fields]
        conditions.append(_spells_key(session, f"{table} WHERE {is_untyped}", texts, types, keys))
    return f"({' OR '.join(conditions)})"


def _spells_key(
    session: Session, rows: str, texts: Sequence[str], types: Sequence[str], keys: Collection[Key]
) -> str:
    """SQL for whether some texts are a key when read as these types, as `007` is the integer 7."""
    import pyarrow as pa  # slow to import

    def canonical(key: Key) -> Key:
        return tuple(map(folded, normalized(key, types) or key))

    wanted, names = {*map(canonical, keys)}, [f"t{n}" for n in range(len(texts))]
    selected = ", ".join(f"{text} AS {name}" for text, name in zip(texts, names, strict=True))
    spellings = [
        spelling
        for batch in session.batches(f"SELECT DISTINCT {selected} FROM {rows}")
        for spelling in zip(*batch.to_pydict().values(), strict=True)
        if None not in spelling and canonical(spelling) in wanted
    ]
    if not spellings:
        return "FALSE"
    session.stage("_dq_spellings", pa.table([*zip(*spellings, strict=True)], names=names))
    return f"({', '.join(texts)}) IN (SELECT * FROM _dq_spellings)"


def _column_of(session: Session, feed: Feed, field: str) -> str | None:
    """The column of a field, if the table has one. `ID` does not get that of a declared `id`."""
    declared = {each.name: each.column_name for each in feed.fields}
    column = column_of(session, quote(feed.inbox.name), declared.get(field, field))
    return column if field in declared or column in _former_columns(session, feed) else None


def _former_columns(session: Session, feed: Feed) -> list[str]:
    """The table's columns whose fields are no longer in the schema."""
    current = {column.name.lower() for column in (*feed.columns, *TAGS, EXTRA)}
    stored = session.columns_of(quote(feed.inbox.name)) or ()
    return [name for name, _ in stored if name.lower() not in current]


def require_fields(session: Session, feed: Feed, fields: Sequence[str]) -> None:
    """Refuses a field that no record is known to have, since a typo must not look like success."""
    name, declared = feed.inbox.name, [field.name for field in feed.fields]
    for field in fields:
        if field not in declared and not _was_ever_sent(session, feed, field):
            raise UsageError(f"{name} has no field {field!r}.", suggest_name(field, declared))


def _was_ever_sent(session: Session, feed: Feed, field: str) -> bool:
    name, table = feed.inbox.name, quote(feed.inbox.name)
    text = untyped_text(session, table, field, None)
    return bool(
        _column_of(session, feed, field)
        or (text and session.rows(f"SELECT 1 FROM {table} WHERE {text} IS NOT NULL LIMIT 1"))
        or any(key[:2] == (name, json.dumps([field])) for key in forgotten.decisions(session))
        or any(f'"{field}"' in letter["raw"] for letter in letters_of(session, [name]))
    )


def under_former_names(
    session: Session, intake: Intake, fields: Sequence[str], keys: Collection[Key]
) -> Iterator[str]:
    """Names the rows that lack a field, and have a key under what may be another name for it.

    That is a column that the schema has lost, or a like name in `_dq_extra`, as `E-Mail` is to
    `email`. Only the user can tell whether it is the same field, so these rows are not erased.
    """
    if not isinstance(intake, Feed):
        return
    name, table = intake.inbox.name, quote(intake.inbox.name)
    former, undeclared = _former_columns(session, intake), undeclared_names(session, table)
    for field in fields:
        own = _column_of(session, intake, field)
        values = filter(None, [own and quote(own), untyped_text(session, table, field, None)])
        lacks_it = " AND ".join(["TRUE", *(f"{value} IS NULL" for value in values)])
        alike = (other for other in undeclared if plain_name(other) == plain_name(field))
        for other in sorted({*former, *alike} - {field}):
            renamed = [other if each == field else each for each in fields]
            is_theirs = is_record_of(session, intake, renamed, keys)
            if session.count(f"{table} WHERE {lacks_it} AND {is_theirs}"):
                yield (
                    f"rows of {name} that have a key in the field {other}. If {other} is another "
                    f"name for {field}, run `dq forget` again with `--field {shlex.quote(other)}`."
                    + (" If not, drop that column." if other in former else "")
                )
