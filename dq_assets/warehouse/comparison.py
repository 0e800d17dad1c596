"""The cross-check: compares an element's table with a new full read of its query, by value.

Keys whose digests differ from the stored ones have changed in the source since the last sync. They
are *pending*, and no fault. Any other difference is one.
"""

from dataclasses import replace
from datetime import datetime

from dq_assets.model.findings import CrossCheck, Difference
from dq_assets.model.ledger import Entry
from dq_assets.warehouse.change_set import diff_digests
from dq_assets.warehouse.patch import Patch, as_filter, stage
from dq_assets.warehouse.tables import ElementTables
from dq_assets.warehouse.uniqueness import split_patch

SAMPLES = 10
_BUCKETS = 2**17


def compare(
    tables: ElementTables, patch: Patch, entry: Entry, checksum_version: str, now: datetime
) -> CrossCheck:
    session, name, staged = tables.session, tables.element.name, stage(tables, patch)
    clean = CrossCheck(name, now, missing=0, extra=0, different=0, pending=0, commit=entry.token)
    source = split_patch(tables, staged).valid
    if not (session.has_table(name) and tables.has_shape(entry)):
        return replace(clean, missing=max(session.count(f"{source} AS source"), 1))
    [found], expected = tables.checksums(tables.rows), entry.table_checksum
    if not entry.has_checksum_version(checksum_version):  # only its count can still be compared
        expected = replace(found, rows=expected.rows)
    if patch.checksum == entry.source_checksum and tables.checksums(source) == [found]:
        return clean

    diff = diff_digests(tables, staged)
    [(pending,)] = session.rows(f"SELECT count(DISTINCT key_hash) FROM {diff} WHERE n <> 0")
    is_pending = f"side.{tables.key} IN (SELECT key FROM {diff})"
    is_settled = f"NOT {as_filter(is_pending)}"
    theirs, ours = _where(source, is_settled), _where(tables.rows, is_settled)
    settled, outdated = tables.checksums(theirs, _where(tables.rows, is_pending))
    if found == expected == settled + outdated:
        return replace(clean, pending=pending)

    faults = _find_faults(tables, theirs, ours)
    counts = dict(session.rows(f"SELECT fault, sum(n) FROM {faults} GROUP BY fault"))
    missing, extra, different = (int(counts.get(f, 0)) for f in ("missing", "extra", "different"))
    if found != expected:  # a fault under a pending key shows only in the table's checksum
        unseen = found.rows - expected.rows - (extra - missing)
        missing, extra = missing + max(-unseen, 0), extra + max(unseen, 0)
        different = different or int(not missing + extra)
    rows = session.rows(
        f"SELECT fault, id, theirs, ours FROM {faults} ORDER BY length(id), id LIMIT {SAMPLES}"
    )
    samples = tuple(Difference(*(text and text[:200] for text in row)) for row in rows)
    return CrossCheck(name, now, missing, extra, different, pending, samples, entry.token)


def _where(rows: str, condition: str) -> str:
    return f"(SELECT * FROM {rows} AS side WHERE {condition})"


def _find_faults(tables: ElementTables, theirs: str, ours: str) -> str:
    """A temporary table of the keys whose rows differ between the source and the table."""
    session, key, values = tables.session, tables.key, tables.values
    value = tables.refs[-1 - tables.element.key]
    both_sides = (
        f"(SELECT {values}, 1 AS sign FROM {theirs} AS theirs "
        f"UNION ALL SELECT {values}, -1 FROM {ours} AS ours) AS both_sides"
    )
    # Only the buckets whose checksums differ are compared row by row.
    bucket = f"{tables.hash_of(key)} % {_BUCKETS}"
    differing = session.temp_table(
        "differing",
        f"SELECT {bucket} AS bucket FROM {both_sides} GROUP BY 1 "
        f"HAVING sum(sign * {tables.hash_of(*tables.refs)}) <> 0",
    )
    return session.temp_table(
        "faults",
        f"""
        SELECT CASE WHEN sum(n) > 0 THEN 'missing' WHEN sum(n) < 0 THEN 'extra' ELSE 'different' END
                   AS fault,
               greatest(abs(sum(n)), 1) AS n,
               coalesce(CAST({key} AS TEXT), 'NULL') AS id,
               min(CAST({value} AS TEXT)) FILTER (WHERE n > 0) AS theirs,
               min(CAST({value} AS TEXT)) FILTER (WHERE n < 0) AS ours
        FROM (
            SELECT {values}, sum(sign) AS n FROM {both_sides}
            WHERE {as_filter(f"{bucket} IN (SELECT bucket FROM {differing})")}
            GROUP BY {values} HAVING sum(sign) <> 0
        ) AS unmatched GROUP BY {key if tables.element.unique else values}
        """,
    )
