"""Copies one warehouse's contents into another, of the same engine or not."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from dq_assets.batches.spool import Spool
from dq_assets.errors import SetupError
from dq_assets.model.column_names import landed_columns, landed_names
from dq_assets.model.elements import DIGEST, HISTORY_SUFFIX, Column
from dq_assets.model.histories import LONG_VERSIONS
from dq_assets.model.ledger import Entry
from dq_assets.privacy import forgotten, secret
from dq_assets.warehouse import history, ledger, secret_ids, settings, views
from dq_assets.warehouse.changes.stamps import Stamps
from dq_assets.warehouse.changes.view import stamps_table
from dq_assets.warehouse.elements.checksums import checksum_version, table_checksum
from dq_assets.warehouse.elements.tables import index_key
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.history import keys as history_keys
from dq_assets.warehouse.history import renames
from dq_assets.warehouse.history.checksums import HistoryChecksum
from dq_assets.warehouse.ledger import table_of
from dq_assets.warehouse.store import Session, digests_table, quote

_BOOKKEEPING = ("elements", "history", "proofs", "deliveries", "versions", "dead_rows")


def transfer(
    source: Session, target: Session, scratch: Path, is_whole: bool, reserved: Collection[str] = ()
) -> dict[str, int]:
    """Fills an empty target within its transaction, and returns the rows of each users' table.

    Unless it `is_whole`, the copy has no digests, no dead letters and no bookkeeping.
    A column whose name is `reserved` in the target gets another, and the wide views are then left
    for the caller to make.
    """
    source.run("SET TimeZone = 'UTC'")
    before, counts = ledger.entries_with_tables(source), {}
    entries = {name: _renamed(source, entry, reserved) for name, entry in before.items()}
    feeds = [name for name in deliveries.feed_summaries(source) if source.has_table(name)]
    existing = target.table_names()
    if taken := [name for name in [*entries, *feeds] if name.lower() in existing]:
        raise SetupError(
            f"the new warehouse already has a table {taken[0]}.", "Use an empty database."
        )
    shared = {entry.storage for entry in entries.values() if not entry.is_member}
    for name, entry in entries.items():
        if not entry.is_member:
            counts[name] = _copy_rows(source, target, before[name], scratch, reserved, is_whole)
            continue
        counts[name] = entry.table_checksum.rows
        if entry.storage not in shared:  # it is held back
            _copy_rows(source, target, before[name], scratch, reserved, is_whole)
    for name in feeds:
        counts[name] = _create_and_copy(source, target, quote(name), scratch, reserved)
    for name, ids in history.stored(source).items():
        table = name + HISTORY_SUFFIX
        is_long = settings.get(source, LONG_VERSIONS + name)
        settings.put(target, LONG_VERSIONS + name, is_long or None)
        if is_long and not is_whole:
            counts[table] = _publish_apart(source, target, quote(table), scratch)
        else:
            counts[table] = _create_and_copy(source, target, quote(table), scratch, reserved)
        _mark_history(source, target, name, ids, reserved, with_checksum=is_whole)
    if is_whole:
        settings.put(target, settings.IDENTITY, settings.get(source, settings.IDENTITY) or None)
        for name, record in settings.starting_with(source, settings.SEEN).items():
            settings.put(target, settings.SEEN + name, record)
        for table in _BOOKKEEPING:
            if source.columns_of(f"_dq.{table}"):  # `proofs` is made by the first write
                _copy(source, target, f"_dq.{table}", scratch)
        ledger.write(target, *(entry for name, entry in entries.items() if entry != before[name]))
        counts["dead_letters"] = _copy(source, target, "dead_letters", scratch)
        for entry in entries.values():
            if not entry.is_member:
                _prepare_for_syncs(source, target, entry, scratch)
        _carry_secret(source, target, scratch)
    kept = views.stored_views(source) if entries == before else {}
    stamped = [name for name, entry in entries.items() if entry.has_changes]
    for name in stamped:
        _create_and_copy(
            source, target, stamps_table(name), scratch, (), () if is_whole else [DIGEST.name]
        )
    views.remake(target, kept | views.element_views(entries))
    for name in stamped if is_whole else ():
        Stamps(target, entries[name]).continue_from(Stamps(source, before[name]))
    return counts


def _carry_secret(source: Session, target: Session, scratch: Path) -> None:
    """Copies the secret and the forgotten keys. An older warehouse's hashes get keyed."""
    own = secret.read_all(target)[0]
    for table in (secret.TABLE, forgotten.TABLE):
        target.run(f"DROP TABLE {table}")
        if source.columns_of(table):
            _create_and_copy(source, target, table, scratch)
    if secret.read(source) is None:
        secret_ids.establish(target, own)


def _mark_history(
    source: Session,
    target: Session,
    element: str,
    ids: history.Ids,
    reserved: Collection[str],
    with_checksum: bool,
) -> None:
    """Marks a copied history as ours. One that was edited from outside goes on showing it."""
    others = _column_names(source, quote(element + HISTORY_SUFFIX))
    history.mark(target, element, [(a, landed_names(id_, reserved, others)) for a, id_ in ids])
    landed = dict(zip(others, landed_names(others, reserved, others), strict=True))
    history_keys.copy(source, target, element, landed)
    renames.write(target, element, renames.read(source, element))
    if with_checksum and (checksum := HistoryChecksum(source, element)).recorded:
        key = map(target.native_name, landed_names(checksum.key, reserved, others))
        HistoryChecksum(target, element).record(list(key), checksum.offset())


def _renamed(source: Session, entry: Entry, reserved: Collection[str]) -> Entry:
    """An entry with the names that its columns get in the target."""
    shown = (*entry.source_columns, *(each.column for each in entry.former))
    if not any(column.name in reserved for column in shown):
        return entry
    others = _column_names(source, table_of(entry))

    def landed(column: Column) -> Column:
        return landed_columns([column], reserved, others)[0]

    members = entry.members and tuple(
        replace(member, column=member.column and landed(member.column)) for member in entry.members
    )
    # Its dead letters have the old names, so outdated digests have the next sync write them again.
    columns = tuple(map(landed, entry.columns))
    starred = tuple(replace(each, column=landed(each.column)) for each in entry.starred)
    former = tuple(
        replace(
            each,
            column=landed(each.column),
            same_as=each.same_as and landed_names([each.same_as], reserved, others)[0],
        )
        for each in entry.former
    )
    return replace(
        entry, columns=columns, members=members, starred=starred, former=former, digest_version=""
    )


def _column_names(session: Session, table: str) -> list[str]:
    return [name for name, _ in session.columns_of(table) or ()]


def _copy_rows(
    source: Session,
    target: Session,
    entry: Entry,
    scratch: Path,
    reserved: Collection[str],
    with_digests: bool,
) -> int:
    table, columns = table_of(entry), entry.stored_columns
    nulled = () if with_digests else [DIGEST.name]
    if not source.has_columns(table, columns):
        return _create_and_copy(source, target, table, scratch, reserved, nulled)
    target.run(f"CREATE TABLE {table} ({target.declared(landed_columns(columns, reserved))})")
    return _copy(source, target, table, scratch, nulled)


def _prepare_for_syncs(source: Session, target: Session, entry: Entry, scratch: Path) -> None:
    """Gives a copied element its digests, its indexes, and a checksum by the target's own hash."""
    _create_and_copy(source, target, digests := digests_table(entry.element), scratch)
    target.index(digests, "slot")
    is_table = entry.members is not None
    key = entry.columns if is_table else [entry.columns[entry.unique[0] if entry.unique else 0]]
    index_key(target, table_of(entry), key or [DIGEST])
    if entry.element in entry.histories and target.has_table(
        name := entry.element + HISTORY_SUFFIX
    ):
        index_key(target, quote(name), history.history_columns(key))
    if entry.has_checksum_version(checksum_version(source)):
        # A table that was edited from outside keeps a checksum that does not match.
        if table_checksum(source, entry) == entry.table_checksum:
            entry = replace(entry, table_checksum=table_checksum(target, entry))
        ledger.write(target, replace(entry, checksum_version=checksum_version(target)))


def _create_and_copy(
    source: Session,
    target: Session,
    table: str,
    scratch: Path,
    reserved: Collection[str] = (),
    nulled: Collection[str] = (),
) -> int:
    columns = [Column(n, source.common_type(own), "") for n, own in source.columns_of(table) or ()]
    target.run(f"CREATE TABLE {table} ({target.declared(landed_columns(columns, reserved))})")
    return _copy(source, target, table, scratch, nulled)


def _copy(
    source: Session, target: Session, table: str, scratch: Path, nulled: Collection[str] = ()
) -> int:
    """Copies a table's rows, with NULL in the columns `nulled`. Returns how many there were."""
    types = {
        "NULL" if name in nulled else quote(name): source.common_type(own)
        for name, own in source.columns_of(table) or []
    }
    if (spool := spool_rows(source, table, types, scratch)) is None:
        return 0
    with spool:
        insert_rows(target, table, spool)
        return spool.rows


def _publish_apart(source: Session, target: Session, table: str, scratch: Path) -> int:
    """Copies a history of very long values into a published copy, which is always a DuckDB file.

    Each sync's versions are committed by themselves, so that they get a row group of their own.
    """
    columns = [Column(n, source.common_type(own), "") for n, own in source.columns_of(table) or ()]
    target.run(f"CREATE TABLE {table} ({target.declared(columns)}); SET max_vacuum_tasks = 0")
    types = {quote(column.name): column.type for column in columns}
    for (at,) in source.rows(f"SELECT DISTINCT CAST(valid_from AS TEXT) FROM {table} ORDER BY 1"):
        is_then = f"= {source.literals(at)}" if at else "IS NULL"
        if spool := spool_rows(source, f"{table} WHERE valid_from {is_then}", types, scratch):
            with spool:
                insert_rows(target, table, spool)
            target.run("COMMIT; CHECKPOINT; BEGIN")
    return source.count(table)


def spool_rows(
    source: Session, relation: str, types: Mapping[str, str], scratch: Path
) -> Spool | None:
    """Reads some columns for `insert_rows`, or returns None if there is no row."""
    # All but bytes and lists travel as text, which both engines read back exactly.
    values = (
        name if type_ == "BLOB" or type_.endswith("[]") else f"CAST({name} AS TEXT)"
        for name, type_ in types.items()
    )
    selected = ", ".join(f"{value} AS c{n}" for n, value in enumerate(values))
    spool = None
    for batch in source.batches(f"SELECT {selected} FROM {relation}", 8192):
        spool = spool or Spool(batch.schema, scratch)
        spool.add(batch)
    return spool


def insert_rows(target: Session, table: str, spool: Spool) -> None:
    target.stage("_dq_copy", spool)
    columns = target.columns_of(table) or []
    casts = ", ".join(f"CAST(c{n} AS {type_})" for n, (_, type_) in enumerate(columns))
    target.run(f"INSERT INTO {table} SELECT {casts} FROM _dq_copy")
