"""Row versions in PostgreSQL: every write gives a row a new `xmin`, the id of its transaction.

A digest of a row's key and version therefore changes whenever the row does, however wide it is.
Reading versions needs no privilege beyond SELECT. This file also knows what they do not show.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import psycopg

from dq_assets.engines.base import RowVersions
from dq_assets.engines.postgres.connection import Connection, execute, plan_of
from dq_assets.model.ledger import Horizon

_MAX_AGE = 2**31 - 1  # `age` returns this for the ids that stand for "frozen"
_ID_MASK = 2**32 - 1  # `xmin` has the low 32 bits of a transaction's id

# The types whose values read the same until they are written. An enum's label can be renamed, a
# composite type can gain a field, and `money` follows the locale, so those are not among them.
_STABLE_TYPES = """
bit bool bpchar bytea char cidr date daterange float4 float8 inet int2 int4 int4range int8 int8range
interval json jsonb macaddr name numeric numrange oid point text time timestamp timestamptz timetz
tsrange tstzrange tsvector uuid varbit varchar xml
""".split()

# The table and all its partitions, each with the numbers of the columns $2. A column that is
# dropped and added again, or takes another's name, changes its number and no row's version.
_RELATIONS = """
WITH RECURSIVE tree(oid) AS (
    SELECT to_regclass($1)::oid
    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
)
SELECT oid::text,
       relkind = 'p' OR relam = (SELECT oid FROM pg_am WHERE amname = 'heap'),
       (SELECT concat(array_agg(attnum ORDER BY attname)) FROM pg_attribute
        WHERE attrelid = tree.oid AND attname = ANY($2::name[]))
FROM tree JOIN pg_class USING (oid)
"""
# Those of the columns $2 that are stored, and have one of the types $3, an array or domain of it.
_COVERED = """
WITH RECURSIVE typed(name, type) AS (
    SELECT attname::text, atttypid FROM pg_attribute
    WHERE attrelid = to_regclass($1) AND attname = ANY($2::name[]) AND attgenerated <> 'v'
    UNION SELECT name, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END
    FROM typed JOIN pg_type ON oid = type WHERE typtype = 'd' OR typcategory = 'A'
)
SELECT name FROM typed JOIN pg_type ON oid = type
WHERE typname = ANY($3::name[]) AND typnamespace = 'pg_catalog'::regnamespace
"""
# A restore, a failover or a clone can use ids again, and so can recovery from a crash. The first
# three start or promote a server. The last does neither, but it resets the statistics.
_NOW = """
SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), pg_is_in_recovery(),
                 extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time())),
       oldest, oldest + age(mod(oldest, 4294967296)::text::xid)
FROM txid_snapshot_xmin(txid_current_snapshot()) AS oldest
"""


@dataclass(frozen=True)
class XminVersions(RowVersions):
    """The versions of one table's rows in one snapshot."""

    horizon: Horizon
    covered: Collection[str]
    next_id: int  # the transaction from which `age` counts back
    selected = ("xmin AS _dq_xmin", "tableoid AS _dq_table")

    def version(self) -> str:
        """`age` is the quickest way to turn an id into a number."""
        xmin = f"({self.next_id}::bigint - nullif(age(_dq_xmin), {_MAX_AGE})) & {_ID_MASK}"
        return f"((_dq_table::bigint << 32) | coalesce({xmin}, 0))"

    def continues(self, earlier: Horizon) -> bool:
        layouts = self.horizon.layouts
        return (
            earlier.server == self.horizon.server
            and 0 <= self.next_id - earlier.oldest < _MAX_AGE
            and all(layouts.get(oid, layout) == layout for oid, layout in earlier.layouts.items())
        )

    def written_since(self, earlier: Horizon) -> str:
        """A subtransaction's id is later than its parent's, so the horizon covers that too."""
        return f"age(_dq_xmin) <= {self.next_id - earlier.oldest} AND age(_dq_xmin) >= 0"


def versions_of(
    connection: Connection, relation: str, columns: Sequence[str]
) -> XminVersions | None:
    """Returns None for a view, a foreign table, or anything else whose rows are not plain heap."""
    names = list(columns)
    try:
        with connection.transaction():
            relations = execute(connection, _RELATIONS, relation, names)
            if not relations or not all(is_heap for _, is_heap, _ in relations):
                return None
            # An extension may keep the rows elsewhere. With grants on columns alone, this raises.
            if "Custom Scan" in str(plan_of(connection, f"SELECT xmin FROM {relation}")):
                return None
            covered = execute(connection, _COVERED, relation, names, _STABLE_TYPES)
            [(server, oldest, next_id)] = execute(connection, _NOW)
    except (psycopg.ProgrammingError, psycopg.NotSupportedError):
        return None
    horizon = Horizon(server, oldest, {oid: layout for oid, _, layout in relations})
    return XminVersions(horizon, {name for (name,) in covered}, next_id)
