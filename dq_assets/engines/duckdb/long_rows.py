"""Keeps DuckDB's memory level in a warehouse whose histories have very long values.

DuckDB reads and rewrites 2,048 rows of a row group at once, whatever their size. Each checkpoint
starts a new row group, and then merges the small ones. Without that merge, the versions of each
sync stay in a row group of their own, and only one sync's are ever in memory.
"""

from contextlib import suppress
from itertools import accumulate

import duckdb

from dq_assets.engines.session import Session
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.histories import LONG_VERSIONS

NO_MERGING = "SET max_vacuum_tasks = 0"


def keep_row_groups_apart(connection: duckdb.DuckDBPyConnection) -> None:
    """Stops the merging for as long as the file is open, if any history needs that."""
    with suppress(duckdb.CatalogException):  # the warehouse is new, or of an older format
        marks = "FROM _dq.settings WHERE starts_with(name, $1)"
        if connection.execute(marks, [LONG_VERSIONS]).fetchall():
            connection.execute(NO_MERGING)


def has_long_versions(session: Session, table: str) -> bool:
    mark = session.literals(LONG_VERSIONS + table.removesuffix(HISTORY_SUFFIX))
    return table.endswith(HISTORY_SUFFIX) and session.count(f"_dq.settings WHERE name = {mark}") > 0


def copy_apart(session: Session, table: str, insert: str, target: str) -> None:
    """Copies a history one row group at a time, so that the copy has them apart too.

    `insert` is the statement that would copy it whole, into the database `target`.
    """
    session.run(NO_MERGING)
    sizes = session.rows(
        f"SELECT sum(count) FROM pragma_storage_info({session.literals(session.quote(table))}) "
        "WHERE column_name = 'valid_from' AND segment_type <> 'VALIDITY' "
        "GROUP BY row_group_id ORDER BY row_group_id"
    )
    # The ranges cover every rowid, so no row is lost even if they are not those of the row groups.
    start = 0
    for end in accumulate(size for (size,) in sizes[:-1]):
        session.run(f"{insert} WHERE rowid >= {start} AND rowid < {end}; CHECKPOINT {target}")
        start = end
    session.run(f"{insert} WHERE rowid >= {start}; CHECKPOINT {target}")
