"""The table of a feed or manifest set."""

from collections.abc import Collection, Sequence

from dq_assets.errors import SetupError
from dq_assets.model.elements import Column
from dq_assets.model.feeds import EXTRA, TAGS, Delivery
from dq_assets.warehouse.store import Session, quote

# The tags of a record from the delivery given as $1 to $3, and of one replayed at $1.
AS_DELIVERED = (
    "CAST($1 AS DATE), $2 || ':' || line, CAST($3 AS TIMESTAMPTZ), "
    "CAST(NULL AS TEXT), CAST(NULL AS TIMESTAMPTZ)"
)
AS_REPLAYED = "day, origin, received_at, letter, CAST($1 AS TIMESTAMPTZ)"

# A stored value as the text that a file would have, where a cast spells it otherwise.
_AS_SENT = {
    "JSON": "CAST('[' || CAST({} AS TEXT) || ']' AS JSON) ->> 0",
    "TIMESTAMPTZ": "replace(CAST({} AT TIME ZONE 'UTC' AS TEXT), ' ', 'T') || 'Z'",
    "DOUBLE": "regexp_replace(CAST({} AS TEXT), '[.]0$', '')",
}
_TAG_NAMES = ", ".join(tag.name for tag in TAGS)
_LINE = "CAST(split_part(_dq_origin, ':', -1) AS BIGINT)"


def _came_with(deliveries: Sequence[Delivery]) -> str:
    times = (f"CAST('{d.received_at.isoformat()}' AS TIMESTAMPTZ)" for d in deliveries)
    return f"_dq_ingested_at IN ({', '.join(times)})"


class Landing:
    """Staged records have their columns by position, `c0` and so on, and then `extra`."""

    def __init__(self, session: Session, name: str, columns: Sequence[Column]) -> None:
        self._session = session
        self._name = name
        self._columns = list(columns)
        self._has_extras = False
        self._row_hash = ""  # SQL, from `hash_records`
        self.table = quote(name)

    def prepare(self, has_extras: bool = False) -> None:
        """Makes the table, or changes it to fit its schema where that loses nothing."""
        session = self._session
        if not session.has_table(self._name):
            session.run(f"CREATE TABLE {self.table} ({session.declared([*self._columns, *TAGS])})")
        stored = {name.lower(): type_ for name, type_ in session.columns_of(self.table) or []}
        if TAGS[0].name not in stored:
            raise SetupError(
                f"the warehouse has a table {self.table} that is not a feed's.",
                "Rename the feed, or drop or rename that table.",
            )
        for column in [*self._columns, *[EXTRA] * has_extras]:
            type_ = stored.get(column.name.lower())
            if type_ is None:
                session.run(f"ALTER TABLE {self.table} ADD {session.declared([column])}")
            elif type_ != session.own_type(column.type):
                self._retype(column, type_)
        self._has_extras = has_extras

    def _retype(self, column: Column, stored: str) -> None:
        name, own = quote(column.name), self._session.own_type(column.type)
        sent = {self._session.own_type(type_): sql for type_, sql in _AS_SENT.items()}
        if column.type == "JSON":
            is_time = stored == self._session.own_type("TIMESTAMPTZ")
            spelled = f"to_json({sent[stored].format(name) if is_time else name})"
        elif column.type == "TEXT":
            spelled = sent.get(stored, "CAST({} AS TEXT)").format(name)
        elif self._session.casts_back(self.table, name, stored, own):
            spelled = f"CAST({name} AS {own})"
        else:
            raise SetupError(
                f"the schema makes {column.name} a {column.type}, and not all of its stored "
                f"{stored} values fit that.",
                "Allow both types in the schema, or give the new property another name.",
            )
        with self._session.recreating(self._name):
            self._session.run(f"ALTER TABLE {self.table} ALTER {name} TYPE {own} USING {spelled}")

    def land(self, records: str, tags: str, key: Sequence[str], *values: object) -> None:
        """Adds the rows of `records`. Of those that share a key, the last to arrive stays."""
        columns = [*self._columns, *[EXTRA] * self._has_extras]
        selected = self._typed(columns)
        names = ", ".join([*(quote(column.name) for column in columns), _TAG_NAMES])
        incoming = f"(SELECT {', '.join([*selected, tags])} FROM {records}) AS new({names})"
        condition = ""
        if key:
            self._drop_superseded(incoming, ", ".join(map(quote, key)), values)
            condition = f"WHERE NOT {self._is_superseded('new')}"
        self._session.run(
            f"INSERT INTO {self.table} ({names}) SELECT * FROM {incoming} {condition}", *values
        )

    def _typed(self, columns: Sequence[Column]) -> list[str]:
        refs = [*(f"c{position}" for position in range(len(self._columns))), "extra"]
        return [
            f"CAST({ref} AS {self._session.own_type(column.type)})"
            for ref, column in zip(refs, columns, strict=False)
        ]

    def hash_records(self, records: str, ignored: Collection[str]) -> None:
        """Prepares `is_repeated` and `repeats` to compare stored rows with these records."""
        stored = {name for name, _ in self._session.columns_of(self.table) or []}
        columns = [*self._columns, EXTRA] if EXTRA.name in stored else self._columns
        compared = [column for column in columns if column.name not in ignored] or columns
        self._row_hash = self._session.row_hash({quote(c.name): c.type for c in compared})
        names = ", ".join(quote(column.name) for column in columns)
        typed = f"(SELECT line, {', '.join(self._typed(columns))} FROM {records})"
        self._session.run(
            "DROP TABLE IF EXISTS _dq_hashes; CREATE TEMP TABLE _dq_hashes AS "
            f"SELECT _dq_line, {self._row_hash} AS _dq_hash FROM {typed} AS new(_dq_line, {names})"
        )

    def is_repeated(self, deliveries: Sequence[Delivery]) -> bool:
        """Whether each of their rows is among the hashed records. Replays do not count."""
        rows = f"FROM {self.table} WHERE {_came_with(deliveries)} AND _dq_replay_of IS NULL"
        others = f"SELECT {self._row_hash} {rows} EXCEPT ALL SELECT _dq_hash FROM _dq_hashes"
        return not self._session.rows(f"{others} LIMIT 1")

    def repeats(self, deliveries: Sequence[Delivery]) -> dict[int, str | None]:
        """Pairs their rows one to one with equal hashed records.

        Gives the line of each such record, and the id of its row's dead letter if it was replayed.
        """
        return dict(
            self._session.rows(
                f"""
                SELECT _dq_line, _dq_replay_of FROM (
                    SELECT *, row_number() OVER (PARTITION BY _dq_hash ORDER BY _dq_line) AS nth
                    FROM _dq_hashes
                ) AS new JOIN (
                    SELECT *, row_number() OVER (
                        PARTITION BY _dq_hash ORDER BY _dq_replay_of NULLS FIRST
                    ) AS nth FROM (
                        SELECT {self._row_hash} AS _dq_hash, _dq_replay_of FROM {self.table}
                        WHERE {_came_with(deliveries)}
                    ) AS hashed
                ) AS old USING (_dq_hash, nth)
                """
            )
        )

    def take_back(self, deliveries: Sequence[Delivery]) -> None:
        """Deletes their rows. A replayed one stays, unless its dead letter has been resolved."""
        resolved = "SELECT id FROM dead_letters WHERE name = $1 AND status = 'resolved'"
        self._session.run(
            f"DELETE FROM {self.table} WHERE {_came_with(deliveries)} "
            f"AND (_dq_replay_of IS NULL OR _dq_replay_of IN ({resolved}))",
            self._name,
        )

    def with_letters(self, records: str) -> str:
        """Made first, or PostgreSQL may look for a line in the origin of an element's letter."""
        self._session.run(
            f"""
            DROP TABLE IF EXISTS _dq_mended;
            CREATE TEMP TABLE _dq_mended AS SELECT {records}.*, day, origin, received_at
            FROM {records} JOIN dead_letters ON id = letter
            """
        )
        return "_dq_mended"

    def with_new_keys(self, records: str, key: Sequence[str]) -> str:
        same = (f"t.{quote(c.name)} = c{n}" for n, c in enumerate(self._columns) if c.name in key)
        stored = f"SELECT 1 FROM {self.table} AS t WHERE {' AND '.join(same)}"
        self._session.run(
            f"CREATE TEMP TABLE _dq_lost AS SELECT * FROM {records} WHERE NOT EXISTS ({stored})"
        )
        return "_dq_lost"

    def _drop_superseded(self, incoming: str, key: str, values: Sequence[object]) -> None:
        place = f"{key}, _dq_ingested_at, {_LINE} AS _dq_line"
        self._session.run("DROP TABLE IF EXISTS _dq_rivals; DROP TABLE IF EXISTS _dq_superseded")
        self._session.run(
            f"CREATE TEMP TABLE _dq_rivals AS SELECT {place} FROM {incoming}", *values
        )
        self._session.run(
            f"""
            INSERT INTO _dq_rivals SELECT {place} FROM {self.table}
            WHERE ({key}) IN (SELECT {key} FROM _dq_rivals);
            CREATE TEMP TABLE _dq_superseded AS SELECT _dq_ingested_at AS arrived, _dq_line FROM (
                SELECT *, row_number() OVER (
                    PARTITION BY {key} ORDER BY _dq_ingested_at DESC, _dq_line DESC
                ) AS _dq_rank FROM _dq_rivals
                WHERE ({key}) IN (SELECT {key} FROM _dq_rivals GROUP BY {key} HAVING count(*) > 1)
            ) AS ranked WHERE _dq_rank > 1
            """
        )
        lately = "_dq_ingested_at IN (SELECT arrived FROM _dq_superseded)"
        [(rows,)] = self._session.rows(f"SELECT count(*) FROM {self.table}")
        gone = f"{lately} AND {self._is_superseded('old')}"
        self._session.delete(self.table, gone, "_dq_superseded", rows)

    @staticmethod
    def _is_superseded(row: str) -> str:
        return (
            f"EXISTS (SELECT 1 FROM _dq_superseded WHERE arrived = {row}._dq_ingested_at "
            f"AND _dq_line = {_LINE})"
        )

    def retract(self, delivery: Delivery, after: int) -> None:
        """Takes back a delivery's last lines, which were read while they were half written."""
        self._session.run("DROP TABLE IF EXISTS _dq_cut")
        self._session.run(
            f"CREATE TEMP TABLE _dq_cut AS SELECT $1 || ':' || line AS origin "
            f"FROM generate_series({after + 1}, {delivery.last_line}) AS lines(line)",
            delivery.file,
        )
        cut = "(SELECT origin FROM _dq_cut)"
        self._session.run(
            f"DELETE FROM {self.table} WHERE _dq_ingested_at = $1 AND _dq_origin IN {cut}",
            delivery.received_at,
        )
        self._session.run(
            "UPDATE dead_letters SET status = 'resolved' "
            f"WHERE received_at = $1 AND origin IN {cut} AND name = $2 AND status = 'open'",
            delivery.received_at,
            self._name,
        )
