"""Writes a change set to an element's table and digests."""

from collections.abc import Sequence
from dataclasses import replace

from dq_assets.model.ledger import Entry
from dq_assets.model.wide import WideView
from dq_assets.warehouse import views
from dq_assets.warehouse.change_set import ChangeSet
from dq_assets.warehouse.tables import ElementTables

_LOG_ALLOWANCE = 1000  # rows that a log of digests may grow by, however small it is


def merge(
    tables: ElementTables,
    change_set: ChangeSet,
    previous: Entry | None,
    entry: Entry,
    wide_views: Sequence[WideView],
) -> Entry:
    """Returns `entry` with the checksums and counts that the element now has."""
    entry = replace(entry, source_checksum=change_set.source_checksum, invalid=change_set.invalid)
    if change_set.old:
        return _replace_rows(tables, change_set, change_set.old, entry)
    if previous is None:
        return _rebuild(tables, change_set, entry, keeps_shape=False)
    if tables.has_columns(entry) and previous.unique == entry.unique:
        return _rebuild(tables, change_set, entry, keeps_shape=True)
    # The views are remade in this transaction, so that no reader meets one without its table.
    with views.dropped_and_remade(tables.session, entry.element, wide_views, pending=entry):
        return _rebuild(tables, change_set, entry, keeps_shape=False)


def _rebuild(
    tables: ElementTables, change_set: ChangeSet, entry: Entry, keeps_shape: bool
) -> Entry:
    tables.replace(change_set.new.valid, keeps_shape)
    tables.digests.replace(change_set.digests)
    [table_checksum] = tables.checksums(tables.rows)
    return replace(entry, table_checksum=table_checksum, logged=0)


def _replace_rows(tables: ElementTables, change_set: ChangeSet, old: str, entry: Entry) -> Entry:
    session, new = tables.session, change_set.new.valid
    added, removed = tables.checksums(new, old)
    if removed.rows:
        is_replaced = f"{tables.key_name} IN (SELECT {tables.key} FROM {old})"
        session.delete(tables.table, is_replaced, old, entry.table_checksum.rows)
    session.run(f"INSERT INTO {tables.table} SELECT {tables.values} FROM {new} AS new")
    tables.digests.append(change_set.digests)
    logged = entry.logged + session.count(change_set.digests)
    if logged > entry.source_checksum.rows // 4 + _LOG_ALLOWANCE:
        tables.digests.compact()
        logged = 0
    return replace(entry, table_checksum=entry.table_checksum + added - removed, logged=logged)
