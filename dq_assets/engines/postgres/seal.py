"""Shows by its row versions that a table is as we committed it, without reading its values.

A row of `_dq.settings` has the table's checksum, and a hash of the transactions that wrote its rows
and its columns' definitions. Any later write changes those, and so does a restore from a dump.
"""

from dq_assets.engines.session import Session
from dq_assets.model.ledger import Checksum

_PREFIX = "seal of "
# A user's trigger or rule writes within our own transaction, so the versions cannot show it. So
# may a foreign key on the table, which cascades through internal triggers.
_HAS_TRIGGERS = """
SELECT 1 FROM pg_class c WHERE relkind = 'r' AND pg_has_role(relowner, 'USAGE') AND (
    relhasrules OR c.oid IN (
        SELECT tgrelid FROM pg_trigger WHERE NOT tgisinternal OR tgrelid = to_regclass($1))
) LIMIT 1
"""
_COLUMNS = """
SELECT array_agg((attrelid, attnum, xmin)::text ORDER BY attnum) FROM pg_attribute
WHERE attrelid = to_regclass($1)
"""


def write(session: Session, table: str, checksum: Checksum) -> None:
    if not session.rows(_HAS_TRIGGERS, table):
        session.run(
            "WITH replaced AS (DELETE FROM _dq.settings WHERE name = $1) "
            "INSERT INTO _dq.settings VALUES ($1, $2)",
            _PREFIX + table,
            _start(checksum) + _versions(session, table),
        )


def holds(session: Session, table: str, checksum: Checksum) -> bool:
    if not session.columns_of("_dq.settings"):  # an older format, which is read as it is
        return False
    sql = "SELECT value FROM _dq.settings WHERE name = $1 AND starts_with(value, $2)"
    found = session.rows(sql, _PREFIX + table, _start(checksum))
    return bool(found) and found == [(_start(checksum) + _versions(session, table),)]


def _start(checksum: Checksum) -> str:
    return f"{checksum.rows} {checksum.digest} "


def _versions(session: Session, table: str) -> str:
    versions = f"count(*), sum(hashtextextended(xmin::text, 0)), ({_COLUMNS})"
    return str(session.rows(f"SELECT md5(({versions})::text) FROM {table}", table)[0][0])
