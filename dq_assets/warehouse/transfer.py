"""Copies one warehouse's contents into another, of the same engine or not."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from dq_assets.batches.spool import Spool
from dq_assets.errors import SetupError
from dq_assets.model.disclosure import PUBLISHED_BOOKKEEPING
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.ledger import Entry
from dq_assets.warehouse import deliveries, forgotten, history, ledger, settings, views
from dq_assets.warehouse.checksums import checksum_version, table_checksum
from dq_assets.warehouse.ledger import table_of
from dq_assets.warehouse.store import Session, digests_table, quote
from dq_assets.warehouse.tables import index_key

_BOOKKEEPING = ("elements", "history", "deliveries", "versions", "dead_rows")


def transfer(source: Session, target: Session, scratch: Path, is_whole: bool) -> dict[str, int]:
    """Fills an empty target within its transaction, and returns the rows of each users' table.

    Unless it `is_whole`, the copy has no digests, no dead letters and only public bookkeeping.
    """
    source.run("SET TimeZone = 'UTC'")
    entries, counts = ledger.entries_with_tables(source), {}
    feeds = [name for name in deliveries.feed_summaries(source) if source.has_table(name)]
    existing = target.table_names()
    if taken := [name for name in [*entries, *feeds] if name.lower() in existing]:
        raise SetupError(f"the new warehouse has a table {taken[0]}.", "Use an empty database.")
    shared = {entry.storage for entry in entries.values() if not entry.is_member}
    for name, entry in entries.items():
        if not entry.is_member:
            counts[name] = _copy_rows(source, target, entry, scratch)
            continue
        counts[name] = entry.table_checksum.rows
        if entry.storage not in shared:  # it is held back
            _copy_rows(source, target, entry, scratch)
    for name in feeds:
        counts[name] = _copy(source, target, quote(name), scratch, create=True)
    for name, ids in history.stored(source).items():
        table = name + HISTORY_SUFFIX
        counts[table] = _copy(source, target, quote(table), scratch, create=True)
        history.mark(target, name, ids)
    if is_whole:
        settings.put(target, settings.IDENTITY, settings.get(source, settings.IDENTITY) or None)
    if is_whole and source.columns_of(forgotten.TABLE):
        _copy(source, target, forgotten.TABLE, scratch, create=True)
    for table in _BOOKKEEPING:
        if is_whole or table in PUBLISHED_BOOKKEEPING:
            _copy(source, target, f"_dq.{table}", scratch)
    if is_whole:
        counts["dead_letters"] = _copy(source, target, "dead_letters", scratch)
        for entry in entries.values():
            if not entry.is_member:
                _prepare_for_syncs(source, target, entry, scratch)
    views.remake(target, views.stored_views(source) | views.element_views(entries))
    return counts


def _copy_rows(source: Session, target: Session, entry: Entry, scratch: Path) -> int:
    table, columns = table_of(entry), entry.stored_columns
    if is_as_declared := source.has_columns(table, columns):
        target.run(f"CREATE TABLE {table} ({target.declared(columns)})")
    return _copy(source, target, table, scratch, create=not is_as_declared)


def _prepare_for_syncs(source: Session, target: Session, entry: Entry, scratch: Path) -> None:
    """Gives a copied element its digests, its indexes, and a checksum by the target's own hash."""
    _copy(source, target, digests := digests_table(entry.element), scratch, create=True)
    target.index(digests, "slot")
    is_table = entry.members is not None
    key = entry.columns if is_table else [entry.columns[entry.unique[0] if entry.unique else 0]]
    index_key(target, table_of(entry), key)
    if entry.element in entry.histories and target.has_table(
        name := entry.element + HISTORY_SUFFIX
    ):
        index_key(target, quote(name), history.history_columns(key))
    if entry.has_checksum_version(checksum_version(source)):
        # A table that was edited from outside keeps a checksum that does not match.
        if table_checksum(source, entry) == entry.table_checksum:
            entry = replace(entry, table_checksum=table_checksum(target, entry))
        ledger.write(target, replace(entry, checksum_version=checksum_version(target)))


def _copy(source: Session, target: Session, table: str, scratch: Path, create: bool = False) -> int:
    """Copies a table's rows, and returns how many there were."""
    types = {quote(name): source.common_type(own) for name, own in source.columns_of(table) or []}
    if create:
        declared = (f"{name} {target.native_type(type_)}" for name, type_ in types.items())
        target.run(f"CREATE TABLE {table} ({', '.join(declared)})")
    if (spool := spool_rows(source, table, types, scratch)) is None:
        return 0
    with spool:
        insert_rows(target, table, spool)
        return spool.rows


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
