"""Checks, as a snapshot ends, that no table that it read was swapped or truncated meanwhile.

A query sees rows as of its snapshot, but table definitions as of now. If a table was reloaded in
between, the rows that we read never existed together. So the definitions of the tables that were
read are compared, as of the snapshot and as of now.
"""

from dq_assets.engines.postgres.connection import Connection, bind, execute, execute_all
from dq_assets.errors import TransientError

# A transaction has a lock on each relation that it has read, also through a view or a function.
RELATIONS_READ = """ARRAY(
    SELECT DISTINCT relation FROM pg_locks
    WHERE pid = pg_backend_pid() AND locktype = 'relation' AND relation >= 16384
)"""
# Each of the relations $1, with its definition. An index or a temporary table has none.
_DEFINITIONS = """
SELECT relation, relation::regclass::text, (
    SELECT concat_ws(' ', relname, nspname, relfilenode, relispartition,
        (SELECT string_agg(attname, ' ' ORDER BY attnum) FROM pg_attribute WHERE attrelid = c.oid),
        (SELECT max(xmin::text) FROM pg_rewrite WHERE ev_class = c.oid),
        (SELECT sum(inhrelid::bigint) FROM pg_inherits WHERE inhparent = c.oid))
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = relation AND relkind NOT IN ('i', 'I') AND relpersistence <> 't')
FROM unnest($1::oid[]) AS relation
"""


def end_snapshot(connection: Connection) -> None:
    """Rolls back, and raises if a table that was read has another definition by now."""
    as_of_snapshot = execute(connection, _DEFINITIONS.replace("$1", RELATIONS_READ))
    [as_of_now] = execute_all(
        connection,
        "ROLLBACK AND CHAIN",  # which keeps the same server behind a pooler
        bind(_DEFINITIONS, [oid for oid, *_ in as_of_snapshot]),
        "ROLLBACK",
    )
    now = {oid: definition for oid, _, definition in as_of_now}
    if changed := [table for oid, table, definition in as_of_snapshot if definition != now[oid]]:
        raise TransientError(
            f"{min(changed)} was truncated, rewritten or altered while dq was reading it.",
            "The next run catches up.",
        )
