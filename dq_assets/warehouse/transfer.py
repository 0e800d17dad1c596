"""Copies one warehouse's contents into another, of the same kind or not."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

from dq_assets.batches.spool import Spool
from dq_assets.errors import SetupError
from dq_assets.model.disclosure import PUBLISHED_BOOKKEEPING
from dq_assets.warehouse import deliveries, views
from dq_assets.warehouse.checksums import checksum_version, seal_of
from dq_assets.warehouse.store import Session, Warehouse, digests_table, quote, write_entry

_BOOKS = ("elements", "history", "deliveries", "versions", "dead_rows")


def transfer(
    source: Session, target: Session, warehouse: Warehouse, scratch: Path, is_whole: bool
) -> dict[str, int]:
    """Fills an empty target within its transaction. Gives the rows of each table that users see.

    Unless it `is_whole`, the copy has no digests, no dead letters and only public bookkeeping.
    """
    ledger, counts = warehouse.entries_with_tables(source), {}
    feeds = [name for name in deliveries.feed_summaries(source) if source.has_table(name)]
    for name in [*ledger, *feeds]:
        if target.has_table(name):
            raise SetupError(f"the new warehouse has a table {name}.", "Use an empty database.")
        if name in ledger and source.has_columns(name, columns := ledger[name].columns):
            target.run(f"CREATE TABLE {quote(name)} ({target.declared(columns)})")
        counts[name] = _copy(source, target, quote(name), scratch, not target.has_table(name))
    if is_whole:
        counts["dead_letters"] = _copy(source, target, "dead_letters", scratch)
    for book in _BOOKS:
        if is_whole or book in PUBLISHED_BOOKKEEPING:
            _copy(source, target, f"_dq.{book}", scratch)
    for name, entry in ledger.items() if is_whole else ():
        _copy(source, target, digests := digests_table(name), scratch, create=True)
        target.index(digests, "slot")
        if (key := entry.columns[(*entry.unique, 0)[0]]).is_indexable:
            target.index(quote(name), quote(key.name))
        # Each database hashes in its own way. A table that was meddled with keeps its broken seal.
        if entry.is_checked_as(checksum_version(source)):
            held = (
                seal_of(target, entry)
                if seal_of(source, entry) == entry.table_checksum
                else entry.table_checksum
            )
            write_entry(
                target,
                replace(entry, table_checksum=held, checksum_version=checksum_version(target)),
            )
    for name, query in views.stored_views(source).items():
        views.remake(target, name, query)
    return counts


def _copy(source: Session, target: Session, table: str, scratch: Path, create: bool = False) -> int:
    stored = source.columns_of(table) or []
    if create:
        ours = {own: type_ for type_, own in source.own_types.items() if type_ != "UBIGINT"}
        types = [ours.get(own) or own.replace("numeric", "DECIMAL") for _, own in stored]
        listed = (
            f"{quote(n)} {target.own_type(t)}" for (n, _), t in zip(stored, types, strict=True)
        )
        target.run(f"CREATE TABLE {table} ({', '.join(listed)})")
    # All but bytes and lists travel as text, which both databases read back exactly.
    selected = (
        f"{quote(name)} AS c{n}" if _is_opaque(own) else f"CAST({quote(name)} AS TEXT) AS c{n}"
        for n, (name, own) in enumerate(stored)
    )
    batches = source.batches(f"SELECT {', '.join(selected)} FROM {table}", 8192)
    if (first := next(batches, None)) is None:
        return 0
    with Spool(first.schema, scratch) as spool:
        for batch in chain([first], batches):
            spool.add(batch)
        target.stage("_dq_copy", spool)
        casts = (
            f"CAST(c{n} AS {own})" for n, (_, own) in enumerate(target.columns_of(table) or [])
        )
        target.run(f"INSERT INTO {table} SELECT {', '.join(casts)} FROM _dq_copy")
        return spool.rows


def _is_opaque(own_type: str) -> bool:
    return own_type.endswith("[]") or own_type in ("BLOB", "bytea")
