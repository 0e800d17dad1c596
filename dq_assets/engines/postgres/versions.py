"""Row versions in PostgreSQL: every write gives a row a new `xmin`, the id of its transaction.

A digest of a row's key and version therefore changes whenever the row does, however wide it is.
Reading versions needs no privilege beyond SELECT. This file also knows what they do not show.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dq_assets.engines.base import Locations, RowVersions
from dq_assets.engines.postgres.connection import Connection, bind, execute_if_supported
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

# The table $1 and all its partitions. For each: whether it is plain heap, whether a unique index
# allows one row for each value of the key $3, and the numbers of the columns $2. A column that is
# dropped and added again, or takes another's name, changes its number and no row's version.
_RELATIONS = """
WITH RECURSIVE tree(oid) AS (
    SELECT to_regclass($1)::oid
    UNION SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid
)
SELECT oid::text,
       relkind = 'p' OR relam = (SELECT oid FROM pg_am WHERE amname = 'heap'),
       relkind = 'p' OR EXISTS (
           SELECT FROM pg_index
           WHERE indrelid = tree.oid AND indisunique AND indisvalid AND indpred IS NULL
           AND indkey[0:indnkeyatts - 1] <@ ARRAY(
               SELECT attnum FROM pg_attribute
               WHERE attrelid = indrelid AND attname = ANY($3::name[]) AND attnotnull)),
       (SELECT concat(array_agg(attnum ORDER BY attname)) FROM pg_attribute
        WHERE attrelid = tree.oid AND attname = ANY($2::name[]))
FROM tree JOIN pg_class USING (oid)
"""
_HAS_POLICY = "SELECT row_security_active($1::text)"
# An extension may keep a table's rows elsewhere, which its plan shows. This raises with grants on
# columns alone, and for a compressed table of TimescaleDB up to 2.17. A view has no such columns:
# it takes those of the outer table, so that no sync leaves an error in the server's log.
_PLAN = "EXPLAIN SELECT ARRAY(SELECT (xmin, tableoid, ctid) FROM {}) FROM pg_am"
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
# A database that is copied from a template has the template's tables, with their ids and versions.
_NOW = """
SELECT concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), pg_is_in_recovery(),
                 extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()),
                 (SELECT oid FROM pg_database WHERE datname = current_database())),
       oldest, oldest + age(mod(oldest, 4294967296)::text::xid)
FROM txid_snapshot_xmin(txid_current_snapshot()) AS oldest
"""


@dataclass(frozen=True)
class XminVersions(RowVersions):
    """The versions of one table's rows in one snapshot."""

    horizon: Horizon
    covered: Collection[str]
    next_id: int  # the transaction from which `age` counts back
    selected = ("xmin AS _dq_xmin", "tableoid AS _dq_table", "ctid AS _dq_location")
    location_type = ">u4,>u2"  # a block, and a place in it

    def version(self) -> str:
        """`age` is the quickest way to turn an id into a number."""
        xmin = f"({self.next_id}::bigint - nullif(age(_dq_xmin), {_MAX_AGE})) & {_ID_MASK}"
        return f"((_dq_table::bigint << 32) | coalesce({xmin}, 0))"

    @property
    def can_recur(self) -> bool:
        return self.next_id > _ID_MASK

    def continues(self, earlier: Horizon) -> bool:
        layouts = self.horizon.layouts
        return (
            earlier.server == self.horizon.server
            and 0 <= self.next_id - earlier.oldest < _MAX_AGE
            and all(layouts.get(oid, layout) == layout for oid, layout in earlier.layouts.items())
        )

    def written_since(self, earlier: Horizon, condition: str, limit: int) -> str:
        """Packed, a location takes 6 bytes of the server's memory. In an array it would take 25."""
        is_wanted = f"{self._is_after(earlier)} AND {condition}"
        packed = f"string_agg(tidsend(_dq_location), '') FILTER (WHERE {is_wanted})"
        return f"substr(coalesce({packed}, ''), 1, {6 * min(limit, 2**28)})"

    def is_at(self, locations: Locations, earlier: Horizon) -> str:
        """The subquery hides how many there are, or the planner might prefer to scan.

        Each partition has the same locations, so the version is tested too.
        """
        listed = ",".join(f'"({block},{place})"' for block, place in locations.tolist())
        is_listed = f"_dq_location = ANY(ARRAY(SELECT unnest('{{{listed}}}'::tid[])))"
        return f"{is_listed} AND {self._is_after(earlier)}"

    def _is_after(self, earlier: Horizon) -> str:
        """A subtransaction's id is later than its parent's, so the horizon covers that too."""
        return f"age(_dq_xmin) <= {self.next_id - earlier.oldest} AND age(_dq_xmin) >= 0"


def versions_of(
    connection: Connection,
    relation: str,
    columns: Sequence[str],
    key: Sequence[str],
    has_where: bool,
) -> XminVersions | None:
    """Returns None unless the rows are plain heap, and a key and a version identify a row."""
    results = execute_if_supported(
        connection,
        bind(_RELATIONS, relation, list(columns), list(key)),
        bind(_HAS_POLICY, relation),
        bind(_COVERED, relation, list(columns), _STABLE_TYPES),
        _PLAN.format(relation),
        _NOW,
    )
    if results is None:
        return None
    relations, [(has_policy,)], stable, plan, [(server, oldest, next_id)] = results
    is_heap = relations and all(is_heap for _, is_heap, _, _ in relations)
    if not is_heap or "Custom Scan" in str(plan):
        return None
    # Rows that one transaction wrote share a version, so only their keys tell them apart. That
    # fails if an enum's labels are swapped, or if a filter shows another of a key's rows, as in a
    # table of prices with `valid_from` and `valid_to`.
    covered = {name for (name,) in stable}
    is_key_unique = all(is_unique for _, _, is_unique, _ in relations)
    if not covered.issuperset(key) or ((has_where or has_policy) and not is_key_unique):
        return None
    layouts = {oid: layout for oid, _, _, layout in relations}
    return XminVersions(Horizon(server, oldest, layouts), covered, next_id)
