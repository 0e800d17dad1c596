"""The one write: make an element's tables match the source for the slots of a patch.

A draft works the change out in temporary tables, so that it can be judged before it is written:

    dq_changed   the slots whose digests differ from those last read
    dq_staged    the source's rows in those slots
    dq_suspects  the distinct ones that have a flaw, or share a key with another
    dq_good      the rows that belong in the table
    dq_old       the rows that they replace
"""

from collections.abc import Iterator
from datetime import date, datetime

import pyarrow as pa

from dq_assets.db.spool import Spool
from dq_assets.model.ledger import Entry, Total
from dq_assets.model.outcomes import Changes
from dq_assets.warehouse import dead_letters
from dq_assets.warehouse.row_letters import ROW_LETTERS, row_letters
from dq_assets.warehouse.store import quote
from dq_assets.warehouse.tables import ElementTables, Patch, Slots

_IS_CHANGED = "slot IN (SELECT slot FROM dq_changed)"


class Draft:
    def __init__(self, tables: ElementTables, patch: Patch, base: Entry | None) -> None:
        """With no `base` to build on, the tables are built anew from the patch."""
        self._tables = tables
        self._session = tables.session
        self._element = tables.element
        self._patch = patch
        self._base = base
        self._in_patch = tables.stage(patch)
        if base is None:
            self._session.run("CREATE TEMP VIEW dq_staged AS SELECT * FROM dq_incoming")
        else:
            self.find_changed()
            self._session.run(
                f"CREATE TEMP TABLE dq_staged AS SELECT * FROM dq_incoming WHERE {_IS_CHANGED}"
            )
        self._find_suspects()

    def find_changed(self) -> int:
        """Makes `dq_changed`, and tells in how many slots the source's rows changed."""
        tables, in_patch = self._tables, self._in_patch
        self._session.run(
            f"""
            CREATE TEMP TABLE dq_changed AS SELECT slot, max(n) > 0 AS gained FROM (
                SELECT slot, sum(n) AS n FROM (
                    SELECT slot, digest, 1 AS n FROM dq_incoming
                    UNION ALL SELECT slot, digest, -1 FROM {tables.digests} WHERE {in_patch}
                ) AS both_sides GROUP BY slot, digest HAVING sum(n) <> 0
            ) AS moved GROUP BY slot
            """
        )
        [(changed,)] = self._session.rows("SELECT count(*) FROM dq_changed")
        if self._element.cardinality == "1:1":
            # Here a row can turn valid or invalid because of another key's row.
            self._session.run(
                f"""
                INSERT INTO dq_changed SELECT slot, FALSE FROM (
                    SELECT slot FROM _dq.dead_rows WHERE element = $1 AND {in_patch}
                    UNION {self._sharing_second_id("dq_incoming")}
                ) AS entangled WHERE NOT ({_IS_CHANGED})
                """,
                self._element.name,
            )
        return int(changed)

    def _find_suspects(self) -> None:
        element, values = self._element, self._tables.values
        identity = "slot" if element.unique else "slot, c1"
        crowded = f"SELECT slot FROM dq_staged GROUP BY {identity} HAVING count(*) > 1"
        if element.cardinality == "1:1":
            crowded += f" UNION {self._sharing_second_id('dq_staged')}"
        clashes = ", ".join(
            f"{ref} IS NOT NULL AND count(*) OVER (PARTITION BY {ref}) > 1 AS clash{position}"
            if position in element.unique
            else f"FALSE AS clash{position}"
            for position, ref in enumerate(("c0", "c1"))
        )
        self._session.run(
            f"""
            CREATE TEMP TABLE dq_crowded AS {crowded};
            CREATE TEMP TABLE dq_suspects AS
            SELECT *, flaw IS NOT NULL OR clash0 OR clash1 AS dead FROM (
                SELECT *, {clashes} FROM (
                    SELECT DISTINCT slot, {values}, flaw FROM dq_staged
                    WHERE flaw IS NOT NULL OR slot IN (SELECT slot FROM dq_crowded)
                ) AS distinct_rows
            ) AS compared;
            CREATE TEMP VIEW dq_good AS
            SELECT {values} FROM dq_staged
            WHERE flaw IS NULL AND slot NOT IN (SELECT slot FROM dq_crowded)
            UNION ALL SELECT {values} FROM dq_suspects WHERE NOT dead
            """
        )

    @staticmethod
    def _sharing_second_id(rows: str) -> str:
        repeated = f"SELECT c1 FROM {rows} GROUP BY c1 HAVING count(*) > 1"
        return f"SELECT slot FROM {rows} WHERE c1 IN ({repeated})"

    def leave_doubtful(self) -> None:
        """Drops the slots that would halt the element or break a uniqueness rule."""
        doubt = "dead" if self._element.on_invalid == "halt" else "clash0 OR clash1"
        doubtful = f"SELECT slot FROM dq_suspects WHERE {doubt}"
        if self._element.cardinality == "1:1":
            doubtful += (
                f" UNION SELECT slot FROM dq_staged new JOIN {self._tables.held} AS old"
                " ON new.c1 = old.c1 AND new.c0 IS DISTINCT FROM old.c0"
            )
        self._session.run(
            f"""
            DELETE FROM dq_changed WHERE slot IN ({doubtful});
            DELETE FROM dq_staged WHERE NOT ({_IS_CHANGED});
            DELETE FROM dq_suspects WHERE NOT ({_IS_CHANGED})
            """
        )

    def count(self, previous: Entry | None) -> tuple[Changes, int, int]:
        """The changes to the table, and how many valid and invalid rows there would then be."""
        tables = self._tables
        [(dead,)] = self._session.rows("SELECT count(*) FROM dq_suspects WHERE dead")
        if self._base is not None:
            self._session.run(
                f"""
                CREATE TEMP TABLE dq_replaced AS SELECT * FROM {tables.digests} WHERE {_IS_CHANGED};
                CREATE TEMP TABLE dq_old AS SELECT * FROM {tables.held} AS held
                WHERE {tables.key} IN (SELECT key FROM dq_replaced)
                """
            )
            changes = self._compare("dq_old")
            [(kept,)] = self._session.rows(f"SELECT count(*) FROM ({self._still_dead()}) AS kept")
            return changes, self._base.held.rows + changes.inserted - changes.deleted, dead + kept
        [(rows,)] = self._session.rows("SELECT count(*) FROM dq_good")
        is_there = self._session.has_table(self._element.name)
        if is_there and self._types(tables.table) == self._types("dq_good"):
            return self._compare(tables.held), rows, dead
        return Changes(inserted=rows, deleted=previous.held.rows if previous else 0), rows, dead

    def _types(self, table: str) -> list[str]:
        return [type_ for _, type_ in self._session.columns_of(table) or []]

    def _compare(self, old: str) -> Changes:
        refs, key = self._tables.refs, self._tables.key
        identity = [key] if self._element.unique else refs
        [counts] = self._session.rows(
            f"""
            SELECT count(*) FILTER (WHERE old.{key} IS NULL),
                   count(*) FILTER (WHERE {" OR ".join(f"new.{r} <> old.{r}" for r in refs)}),
                   count(*) FILTER (WHERE new.{key} IS NULL)
            FROM dq_good AS new FULL JOIN {old} AS old
            ON {" AND ".join(f"new.{ref} = old.{ref}" for ref in identity)}
            """
        )
        return Changes(*counts)

    def gained_outside(self, slots: Slots) -> int:
        """How many keys got a new row although they are not among `slots`."""
        self._session.stage("dq_stamped", pa.table({"slot": slots}))
        [(keys,)] = self._session.rows(
            "SELECT count(*) FROM dq_changed "
            "WHERE gained AND slot NOT IN (SELECT slot FROM dq_stamped)"
        )
        return int(keys)

    def example_error(self) -> str | None:
        for batch in self._letters("LIMIT 1"):
            return f"{batch['raw'][0].as_py()[:200]}: {batch['errors'][0][0].as_py()}"
        return None

    def write_rows(self) -> tuple[Total, Total]:
        """Writes both tables, and gives the new totals: of the rows read, and of those held."""
        tables, base = self._tables, self._base
        if base is None:
            tables.create()
        else:
            key = quote(tables.columns[self._element.key].name)
            self._session.run(
                f"""
                DELETE FROM {tables.table} WHERE {key} IN (SELECT key FROM dq_replaced);
                DELETE FROM {tables.digests} WHERE {_IS_CHANGED}
                """
            )
        self._session.run(
            f"""
            INSERT INTO {tables.table} SELECT * FROM dq_good;
            INSERT INTO {tables.digests} SELECT slot, digest, {tables.key} FROM dq_staged
            """
        )
        read = tables.total("digest", "dq_staged")
        if base is None:
            return read, tables.seal(tables.held)
        return (
            base.read + read - tables.total("digest", "dq_replaced"),
            base.held + tables.seal("dq_good") - tables.seal("dq_old"),
        )

    def write_letters(self, day: date, now: datetime, rows_written: bool) -> None:
        """Opens a letter for each invalid row, and resolves those of rows that are gone."""
        name, session = self._element.name, self._session
        with Spool(ROW_LETTERS, self._patch.rows.folder) as letters:
            for batch in self._letters():
                letters.add(batch)
            session.stage("dq_letters", letters)
            if letters.rows:
                dead_letters.post(session, name, "dq_letters", day, now)
            live = f"{self._still_dead()} UNION ALL SELECT id FROM dq_letters"
            dead_letters.resolve_all_but(session, name, live)
            if rows_written:
                replaced = _IS_CHANGED if self._base else "TRUE"
                session.run(f"DELETE FROM _dq.dead_rows WHERE element = $1 AND {replaced}", name)
                session.run("INSERT INTO _dq.dead_rows SELECT $1, slot, id FROM dq_letters", name)

    def _still_dead(self) -> str:
        kept = f"NOT ({_IS_CHANGED})" if self._base else "FALSE"
        return f"SELECT id FROM _dq.dead_rows WHERE element = '{self._element.name}' AND {kept}"

    def _letters(self, limit: str = "") -> Iterator[pa.RecordBatch]:
        for batch in self._session.batches(f"SELECT * FROM dq_suspects WHERE dead {limit}", 4096):
            yield row_letters(self._element, self._tables.columns, batch)
