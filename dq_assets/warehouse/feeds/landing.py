"""The table of a feed or manifest set: creates it, lands records in it, and deletes them again.

Records are passed as Arrow data, with the schema's columns by position (`c0`, `c1` and so on) and
then `extra`. Those from a file also have `line`, and replayed ones `letter`, a dead letter's id.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa

from dq_assets.errors import SetupError
from dq_assets.model.deliveries import Delivery
from dq_assets.model.elements import Column
from dq_assets.model.feeds import EXTRA, TAGS
from dq_assets.warehouse.feeds.deliveries import PLACES, recount
from dq_assets.warehouse.feeds.origins import LINE, after_file
from dq_assets.warehouse.store import Session, quote

# SQL for a stored value as the text that a file would have, where a plain cast differs from that.
_AS_SENT = {
    "JSON": "CAST('[' || CAST({} AS TEXT) || ']' AS JSON) ->> 0",
    "TIMESTAMPTZ": "replace(CAST({} AT TIME ZONE 'UTC' AS TEXT), ' ', 'T') || 'Z'",
    "DOUBLE": "regexp_replace(CAST({} AS TEXT), '[.]0$', '')",
}
# A fixed file's row may have the place and line of a row that was replayed from its original.
_LETTER = "coalesce(_dq_replay_of, '')"

# The lines that repeat a stored row, each with a dead letter's id if that row was replayed.
RepeatedLines = dict[int, str | None]


def prepare_table(
    session: Session, name: str, columns: Sequence[Column], has_extras: bool = False
) -> "FeedTable":
    """Creates the table, or alters it to fit its schema where that loses nothing."""
    table = quote(name)
    if not session.has_table(name):
        session.run(f"CREATE TABLE {table} ({session.declared([*columns, *TAGS])})")
    stored_types = {column.lower(): type_ for column, type_ in session.columns_of(table) or []}
    if TAGS[0].name not in stored_types:
        raise SetupError(
            f"the warehouse already has a table {table}, which no feed created.",
            "Rename the feed, or drop or rename that table.",
        )
    columns = [*columns, EXTRA] if has_extras else columns
    for column in columns:
        stored = stored_types.get(column.name.lower())
        if stored is None:
            session.run(f"ALTER TABLE {table} ADD {session.declared([column])}")
        elif stored != session.native_type(column.type):
            _change_type(session, name, column, stored)
    return FeedTable(session, table, columns)


def _change_type(session: Session, table: str, column: Column, stored: str) -> None:
    name, wanted = quote(column.name), session.native_type(column.type)
    as_sent = {session.native_type(type_): sql for type_, sql in _AS_SENT.items()}
    if column.type == "JSON":
        is_time = stored == session.native_type("TIMESTAMPTZ")
        value = f"to_json({as_sent[stored].format(name) if is_time else name})"
    elif column.type == "TEXT":
        value = as_sent.get(stored, "CAST({} AS TEXT)").format(name)
    elif session.casts_back(quote(table), name, stored, wanted):
        value = f"CAST({name} AS {wanted})"
    else:
        raise SetupError(
            f"the schema changes the column {column.name} from {stored} to {column.type}, and "
            "some stored values do not fit the new type.",
            "Allow both types in the schema, or give the new property another name.",
        )
    with session.recreating(table):
        session.run(f"ALTER TABLE {quote(table)} ALTER {name} TYPE {wanted} USING {value}")


@dataclass(frozen=True)
class FeedTable:
    """A table that is ready for records, as `prepare_table` returns it."""

    session: Session
    table: str  # quoted
    columns: Sequence[Column]  # those to be written, apart from the tags

    def land(
        self, records: object, delivery: Delivery, key: Sequence[str], only_new_keys: bool = False
    ) -> None:
        """Inserts a delivery's records, or only those whose keys the table lacks.

        A fixed file shares its place with its original, whose rows of the same keys it replaces.
        """
        self.session.stage("_dq_records", records)
        relation = "_dq_records"
        casts = zip(self.columns, _casts(self.session, self.columns, "new."), strict=True)
        same_key = " AND ".join(f"old.{quote(c.name)} = {new}" for c, new in casts if c.name in key)
        if only_new_keys:
            is_new = f"NOT EXISTS (SELECT 1 FROM {self.table} AS old WHERE {same_key})"
            new = f"SELECT * FROM {relation} AS new WHERE {is_new}"
            relation = self.session.temp_table("new", new)
        elif key and delivery.place:
            self.session.run(
                f"DELETE FROM {self.table} AS old WHERE {_landed_by([delivery])} "
                f"AND EXISTS (SELECT 1 FROM {relation} AS new WHERE {same_key})"
            )
        line, labels = after_file(delivery, first_parameter=4)
        tags = (
            f"CAST($1 AS DATE), $2 || {line}, CAST($3 AS TIMESTAMPTZ), "
            "CAST(NULL AS TEXT), CAST(NULL AS TIMESTAMPTZ)"
        )
        self.insert(relation, tags, key, delivery.day, delivery.file, delivery.ingested_at, *labels)

    def land_replayed(self, records: object, key: Sequence[str], now: datetime) -> None:
        """Inserts fixed records with their letters' days and origins, in their files' places."""
        self.session.stage("_dq_records", records)
        # Joined first, or PostgreSQL may look for a line in the origin of an element's letter.
        fixed = self.session.temp_table(
            "fixed",
            "SELECT _dq_records.*, day, origin, coalesce(place, received_at) AS place "
            "FROM _dq_records JOIN dead_letters ON id = letter "
            f"LEFT JOIN ({PLACES}) AS places USING (name, received_at)",
        )
        tags = "day, origin, place, letter, CAST($1 AS TIMESTAMPTZ)"
        self.insert(fixed, tags, key, now)

    def insert(self, relation: str, tags: str, key: Sequence[str], *values: object) -> None:
        """Inserts a relation's rows. Of the rows that share a key, the last to arrive stays.

        `tags` is SQL for the `TAGS` columns, and `values` are its parameters.
        """
        names = ", ".join(quote(column.name) for column in [*self.columns, *TAGS])
        selected = ", ".join([*_casts(self.session, self.columns), tags])
        incoming = f"(SELECT {selected} FROM {relation}) AS new({names})"
        condition = ""
        if key:
            superseded = self._find_superseded(incoming, ", ".join(map(quote, key)), values)
            in_delivery = f"_dq_ingested_at IN (SELECT arrived FROM {superseded})"
            is_superseded = f"{in_delivery} AND {_is_listed('old', superseded)}"
            self.session.delete(
                self.table, is_superseded, superseded, self.session.count(self.table)
            )
            condition = f"WHERE NOT {_is_listed('new', superseded)}"
        self.session.run(
            f"INSERT INTO {self.table} ({names}) SELECT * FROM {incoming} {condition}", *values
        )

    def _find_superseded(self, incoming: str, key: str, values: Sequence[object]) -> str:
        """Returns a table of the rows, stored or incoming, whose key a later row has too."""
        place = f"{key}, _dq_ingested_at, {LINE} AS _dq_line, {_LETTER} AS _dq_letter"
        keyed = self.session.temp_table("keyed", f"SELECT {place} FROM {incoming}", *values)
        stored = f"SELECT {place} FROM {self.table} WHERE ({key}) IN (SELECT {key} FROM {keyed})"
        self.session.run(f"INSERT INTO {keyed} {stored}")
        superseded = f"""
            SELECT _dq_ingested_at AS arrived, _dq_line, _dq_letter FROM (
                SELECT *, row_number() OVER (
                    PARTITION BY {key} ORDER BY _dq_ingested_at DESC, _dq_line DESC
                ) AS _dq_rank FROM {keyed}
                WHERE ({key}) IN (SELECT {key} FROM {keyed} GROUP BY {key} HAVING count(*) > 1)
            ) AS ranked WHERE _dq_rank > 1
        """
        return self.session.temp_table("superseded", superseded)


class HashedRecords:
    """Hashes of a file's records without the `ignored` columns, to compare with a table's rows."""

    def __init__(self, target: FeedTable, records: object, ignored: Collection[str]) -> None:
        self.session, self.table, columns = target.session, target.table, target.columns
        if EXTRA not in columns and EXTRA.name in dict(self.session.columns_of(self.table) or []):
            columns = [*columns, EXTRA]
        compared = [column for column in columns if column.name not in ignored] or columns
        self.row_hash = self.session.row_hash({quote(c.name): c.type for c in compared})
        names = ", ".join(quote(column.name) for column in columns)
        typed = f"(SELECT line, {', '.join(_casts(self.session, columns))} FROM _dq_records)"
        hashed = f"_dq_line, {self.row_hash} AS _dq_hash FROM {typed} AS new(_dq_line, {names})"
        self.session.stage("_dq_records", records)
        self.hashes = self.session.temp_table("hashes", f"SELECT {hashed}")

    def include_all_of(self, deliveries: Sequence[Delivery]) -> bool:
        """Whether the records repeat every row of the deliveries, apart from replayed rows."""
        rows = f"FROM {self.table} WHERE {_landed_by(deliveries)} AND _dq_replay_of IS NULL"
        unmatched = f"SELECT {self.row_hash} {rows} EXCEPT ALL SELECT _dq_hash FROM {self.hashes}"
        return not self.session.rows(f"{unmatched} LIMIT 1")

    def repeated_lines(self, deliveries: Sequence[Delivery]) -> RepeatedLines:
        """Pairs the deliveries' rows one to one with equal records."""
        pairs = f"""
            SELECT _dq_line, _dq_replay_of FROM (
                SELECT *, row_number() OVER (PARTITION BY _dq_hash ORDER BY _dq_line) AS nth
                FROM {self.hashes}
            ) AS new JOIN (
                SELECT *, row_number() OVER (
                    PARTITION BY _dq_hash ORDER BY _dq_replay_of NULLS FIRST
                ) AS nth FROM (
                    SELECT {self.row_hash} AS _dq_hash, _dq_replay_of FROM {self.table}
                    WHERE {_landed_by(deliveries)}
                ) AS hashed
            ) AS old USING (_dq_hash, nth)
        """
        return dict(self.session.rows(pairs))


def checksum(
    session: Session, columns: Sequence[Column], records: object, without: Collection[int]
) -> list[int]:
    """Returns the number of a file's records and the sum of their hashes, `without` some lines."""
    columns = [*columns, EXTRA]
    types = {quote(column.name): column.type for column in columns}
    session.stage("_dq_records", records)
    session.stage("_dq_lines", pa.table({"line": pa.array(without, pa.int64())}))
    is_kept = "NOT EXISTS (SELECT 1 FROM _dq_lines WHERE _dq_lines.line = _dq_records.line)"
    typed = f"SELECT {', '.join(_casts(session, columns))} FROM _dq_records WHERE {is_kept}"
    [(count, total)] = session.rows(
        f"SELECT count(*), sum({session.row_hash(types)}) FROM ({typed}) AS new({', '.join(types)})"
    )
    return [int(count), int(total or 0)]


def replayed_ids(session: Session, delivery: Delivery) -> set[str]:
    """Returns the ids of the delivery's dead letters whose replayed rows are in the table."""
    rows = f"{quote(delivery.name)} WHERE {_landed_by([delivery])} AND _dq_replay_of IS NOT NULL"
    return {id_ for (id_,) in session.rows(f"SELECT _dq_replay_of FROM {rows}")}


def delete_rows(session: Session, name: str, deliveries: Sequence[Delivery]) -> None:
    """Deletes the deliveries' rows. A replayed row stays, unless its dead letter is resolved."""
    resolved = "SELECT id FROM dead_letters WHERE name = $1 AND status = 'resolved'"
    session.run(
        f"DELETE FROM {quote(name)} WHERE {_landed_by(deliveries)} "
        f"AND (_dq_replay_of IS NULL OR _dq_replay_of IN ({resolved}))",
        name,
    )


def delete_earlier_rows(session: Session, delivery: Delivery) -> int:
    """Deletes the rows that arrived before a delivery, and returns their number."""
    earlier = f"FROM {quote(delivery.name)} WHERE _dq_ingested_at < $1"
    [(count,)] = session.rows(f"SELECT count(*) {earlier}", delivery.received_at)
    session.run(f"DELETE {earlier}", delivery.received_at)
    return int(count)


def retract_lines(session: Session, delivery: Delivery, after: int) -> None:
    """Undoes a delivery's lines past `after`, which were read while they were half written."""
    lines = f"generate_series({after + 1}, {delivery.last_line}) AS lines(line)"
    origins = f"(SELECT $2 || ':' || line FROM {lines})"
    session.run(
        f"DELETE FROM {quote(delivery.name)} "
        f"WHERE _dq_ingested_at = $1 AND _dq_origin IN {origins}",
        delivery.ingested_at,
        delivery.file,
    )
    session.run(
        "UPDATE dead_letters SET status = 'resolved' "
        f"WHERE received_at = $1 AND origin IN {origins} AND name = $3 "
        "AND status IN ('open', 'dismissed')",
        delivery.received_at,
        delivery.file,
        delivery.name,
    )
    recount(session, delivery.name)


def _casts(session: Session, columns: Sequence[Column], prefix: str = "") -> list[str]:
    """SQL for the staged records' columns, each cast to its type in the table."""
    refs = {"extra" if c is EXTRA else f"c{n}": c.type for n, c in enumerate(columns)}
    return [f"CAST({prefix}{ref} AS {session.native_type(type_)})" for ref, type_ in refs.items()]


def _landed_by(deliveries: Sequence[Delivery]) -> str:
    times = (f"CAST('{d.ingested_at.isoformat()}' AS TIMESTAMPTZ)" for d in deliveries)
    return f"_dq_ingested_at IN ({', '.join(times)})"


def _is_listed(row: str, places: str) -> str:
    """SQL for whether the table `places` has the place, line and letter of the row so aliased."""
    return (
        f"EXISTS (SELECT 1 FROM {places} WHERE arrived = {row}._dq_ingested_at "
        f"AND _dq_line = {LINE} AND _dq_letter = {_LETTER})"
    )
