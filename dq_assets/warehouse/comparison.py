"""Compares an element's table with a whole new reading of its query, value by value."""

from dataclasses import replace
from datetime import datetime

from dq_assets.model.findings import CrossCheck, Difference
from dq_assets.model.ledger import Entry
from dq_assets.warehouse.change_set import ChangeSet
from dq_assets.warehouse.tables import ElementTables, Patch, probing

SAMPLES = 10

_BUCKETS = 2**17


def compare(
    tables: ElementTables, patch: Patch, entry: Entry, checksum_version: str, now: datetime
) -> CrossCheck:
    session, name = tables.session, tables.element.name
    draft = ChangeSet(tables, patch, base=None)
    if not (session.has_table(name) and tables.has_shape(entry)):
        [(rows,)] = session.rows(f"SELECT count(*) FROM {draft.good}")
        return CrossCheck(name, now, missing=max(rows, 1), extra=0, different=0, pending=0)
    held = tables.seal(tables.held)
    if not entry.is_checked_as(checksum_version):  # only its count can still be compared
        entry = replace(entry, table_checksum=replace(held, rows=entry.table_checksum.rows))
    if patch.total == entry.source_checksum and tables.seal(draft.good) == held:
        return CrossCheck(name, now, missing=0, extra=0, different=0, pending=0)
    draft.find_changed()
    [(pending,)] = session.rows("SELECT count(DISTINCT slot) FROM _dq_moved WHERE n <> 0")
    is_pending = f"one_side.{tables.key} IN (SELECT key FROM _dq_moved)"
    theirs, ours = (
        _where(rows, f"NOT {probing(is_pending)}") for rows in (draft.good, tables.held)
    )
    settled, outdated = tables.seals(theirs, _where(tables.held, is_pending))
    if held == entry.table_checksum == settled + outdated:
        return CrossCheck(name, now, missing=0, extra=0, different=0, pending=pending)
    _find_faults(tables, theirs, ours)
    counts = dict(session.rows("SELECT fault, sum(n) FROM _dq_faults GROUP BY fault"))
    missing, extra, different = (int(counts.get(f, 0)) for f in ("missing", "extra", "different"))
    # A fault under a pending key has no source row to show it, but it breaks the table's seal.
    if held != entry.table_checksum:
        hidden = held.rows - entry.table_checksum.rows - (extra - missing)
        missing, extra = missing + max(-hidden, 0), extra + max(hidden, 0)
        different = different or int(not missing + extra)
    found = session.rows(
        f"SELECT fault, id, theirs, ours FROM _dq_faults ORDER BY length(id), id LIMIT {SAMPLES}"
    )
    samples = tuple(Difference(*(text and text[:200] for text in row)) for row in found)
    return CrossCheck(name, now, missing, extra, different, pending, samples)


def _where(rows: str, condition: str) -> str:
    return f"(SELECT * FROM {rows} AS one_side WHERE {condition})"


def _find_faults(tables: ElementTables, theirs: str, ours: str) -> None:
    session, key, values = tables.session, tables.key, tables.values
    other = tables.refs[-1 - tables.element.key]
    identity = key if tables.element.unique else values
    both = (
        f"(SELECT {values}, 1 AS side FROM {theirs} AS theirs "
        f"UNION ALL SELECT {values}, -1 FROM {ours} AS ours) AS both_sides"
    )
    bucket = f"{tables.hash_of(key)} % {_BUCKETS}"
    # Only buckets whose values add up differently are compared row by row.
    session.run(
        f"""
        CREATE TEMP TABLE _dq_uneven_keys AS SELECT {bucket} AS bucket FROM {both} GROUP BY 1
        HAVING sum(side * {tables.hash_of(*tables.refs)}) <> 0;
        CREATE TEMP TABLE _dq_faults AS
        SELECT CASE WHEN sum(n) > 0 THEN 'missing' WHEN sum(n) < 0 THEN 'extra' ELSE 'different' END
                   AS fault,
               greatest(abs(sum(n)), 1) AS n,
               coalesce(CAST({key} AS TEXT), 'NULL') AS id,
               min(CAST({other} AS TEXT)) FILTER (WHERE n > 0) AS theirs,
               min(CAST({other} AS TEXT)) FILTER (WHERE n < 0) AS ours
        FROM (
            SELECT {values}, sum(side) AS n FROM {both}
            WHERE {probing(f"{bucket} IN (SELECT bucket FROM _dq_uneven_keys)")}
            GROUP BY {values} HAVING sum(side) <> 0
        ) AS unmatched GROUP BY {identity}
        """
    )
