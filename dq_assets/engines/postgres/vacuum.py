"""Removes deleted rows from the files, indexes and statistics of a PostgreSQL warehouse.

It needs only the rights of a table's owner. It sets nothing for the connection, so a pooler may be
in between.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

from dq_assets.engines.postgres.connection import execute
from dq_assets.engines.postgres.session import PgSession

_STATISTICS = "pg_catalog.pg_statistic"

# VACUUM keeps a deleted row for as long as one of these transactions may still read it.
_OLDER_TRANSACTIONS = """
SELECT 1 FROM (
    SELECT backend_xid FROM pg_stat_activity
    UNION ALL SELECT transaction FROM pg_prepared_xacts
    UNION ALL SELECT xmin FROM pg_replication_slots
    UNION ALL SELECT backend_xmin FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND coalesce(datname, current_database()) = current_database()
      AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
) AS running(id) WHERE age(id) > age(CAST($1 AS xid))
"""
# For each column, a value that says nothing about anybody, by the category of its type.
_BLANKS = """
SELECT CASE WHEN NOT attnotnull THEN 'NULL' WHEN typcategory = 'A' THEN '''{}'''
            WHEN typcategory = 'D' THEN '''epoch''' ELSE '''0''' END
FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_HAS_STATISTICS = """
SELECT 1 FROM pg_stats WHERE (schemaname, tablename) = (
    SELECT nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    WHERE pg_class.oid = to_regclass($1)
)
"""


def erase_deleted(session: PgSession, tables: Sequence[str], wait: float) -> list[str]:
    """Analyzes and rewrites the tables. Returns those whose files may still have deleted rows.

    The catalog of statistics is rewritten too, if our user owns the database.
    """
    for table in tables:
        _replace_statistics(session, table)
    session.commit()
    [(now,)] = execute(session.connection, "SELECT CAST(txid_current() % 4294967296 AS TEXT)")
    deadline = time.monotonic() + wait
    if not _eventually(lambda: not execute(session.connection, _OLDER_TRANSACTIONS, now), deadline):
        return list(tables)
    left = [t for t in tables if not _eventually(partial(_rewrite, session, t), deadline)]
    _rewrite(session, _STATISTICS)
    return left


def _replace_statistics(session: PgSession, table: str) -> None:
    """ANALYZE keeps the statistics of an empty table, so it is shown a row for a moment."""
    if session.rows(f"SELECT 1 FROM {table} LIMIT 1"):
        session.run(f"ANALYZE {table}")
    elif session.rows(_HAS_STATISTICS, table):
        blanks = ", ".join(blank for (blank,) in session.rows(_BLANKS, table))
        [(row,)] = session.rows(f"INSERT INTO {table} VALUES ({blanks}) RETURNING ctid::text")
        session.run(f"ANALYZE {table}")
        session.run(f"DELETE FROM {table} WHERE ctid = CAST($1 AS tid)", row)
    session.commit()


def _rewrite(session: PgSession, table: str) -> bool:
    """Copies a table to new files, and returns whether it did. It does not queue for the lock."""
    file = partial(execute, session.connection, "SELECT pg_relation_filenode($1::regclass)", table)
    before = file()
    execute(session.connection, f"VACUUM (FULL, SKIP_LOCKED) {table}")
    return file() != before


def _eventually(attempt: Callable[[], bool], deadline: float) -> bool:
    while not (is_done := attempt()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return is_done
