"""The one write: make an element's tables match the source for the slots of a patch.

A draft works the change out in temporary tables, so that it can be judged before it is written:

    _dq_moved     the digests that came or went since the source was last read
    _dq_staged    the source's rows in their slots
    _dq_suspects  the distinct ones that have a flaw, or share a key with another
    _dq_good      the rows that belong in the table, if that is not all of them
    _dq_old       the rows that they replace, which `count` may already take out of the table
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime
from functools import cached_property

import pyarrow as pa

from dq_assets.batches.hashes import Numbers, distinct, without
from dq_assets.batches.spool import Spool
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.model.outcomes import Changes
from dq_assets.warehouse import dead_letters
from dq_assets.warehouse.checksums import by_position
from dq_assets.warehouse.digests import Moved
from dq_assets.warehouse.row_letters import ROW_LETTERS, row_letters
from dq_assets.warehouse.tables import ElementTables, Patch, probing

_FEW = 50_000
_SLACK = 1000  # rows that a log of digests may grow by, however small it is
_IS_CHANGED = "slot IN (SELECT slot FROM _dq_moved)"


class ChangeSet:
    def __init__(self, tables: ElementTables, patch: Patch, base: Entry | None) -> None:
        """With no `base` to build on, the tables are built anew from the patch."""
        self._tables = tables
        self._session = tables.session
        self._element = tables.element
        self._patch = patch
        self._base = base
        self._is_plain = False  # whether no row is a suspect, which spares most of the work
        self._is_old_gone = False
        self._in_patch = tables.stage(patch)
        if base is None:
            self._session.run("CREATE TEMP VIEW _dq_staged AS SELECT * FROM _dq_incoming")
        else:
            self.find_changed()
            changed = f"SELECT * FROM _dq_incoming WHERE {probing(_IS_CHANGED)}"
            self._session.run(f"CREATE TEMP TABLE _dq_staged AS {changed}")
        self._find_suspects()

    @property
    def good(self) -> str:
        """The name of a relation with the rows that belong in the table, as `c0` and `c1`."""
        return "_dq_staged" if self._is_plain else "_dq_good"

    def find_changed(self) -> None:
        digests, in_patch, rows = self._tables.digests, self._in_patch, self._patch.rows
        if self._patch.slots is None and rows.rows > _FEW:
            uneven = digests.uneven(rows)
            digests.find_moved(f"_dq_incoming WHERE {probing(uneven)}", uneven)
        else:
            digests.find_moved("_dq_incoming", in_patch)
        if self._element.cardinality == "1:1":
            # Here a row can turn valid or invalid because of another key's row. It moves by 0.
            dead = f"SELECT slot FROM _dq.dead_rows WHERE element = $1 AND {in_patch}"
            entangled = probing(f"slot IN ({dead} UNION {self._sharing_second_id('_dq_incoming')})")
            self._session.run(
                "INSERT INTO _dq_moved SELECT slot, digest, 0, key FROM _dq_incoming "
                f"WHERE {entangled} AND NOT ({_IS_CHANGED})",
                self._element.name,
            )

    @cached_property
    def _moved(self) -> Moved:
        return self._tables.digests.moved()

    def reaches(self, total: Checksum) -> bool:
        """Whether the patch brings the digests to the source's total, and can be judged alone."""
        assert self._base
        tables = self._tables
        if self._base.source_checksum + self._moved.total != total:
            return False
        if self._element.cardinality != "1:1" or self._patch.slots is None:
            return True
        # A 1:1 link's patch may name a second id that a row outside the patch has.
        return not self._session.rows(
            f"""
            SELECT 1 FROM {tables.held} AS held WHERE c1 IN (SELECT c1 FROM _dq_incoming)
            AND c0 NOT IN (
                SELECT key FROM ({tables.digests.net(self._in_patch)}) AS ours WHERE key IS NOT NULL
            ) LIMIT 1
            """
        )

    def _find_suspects(self) -> None:
        element, values = self._element, self._tables.values
        identity = "slot" if element.unique else "slot, c1"
        crowded = f"SELECT slot FROM _dq_staged GROUP BY {identity} HAVING count(*) > 1"
        if element.cardinality == "1:1":
            crowded += f" UNION {self._sharing_second_id('_dq_staged')}"
        is_unique = self._patch.is_unique and element.cardinality != "1:1"
        if self._patch.has_flaws or not is_unique:
            crowded = "SELECT CAST(NULL AS BIGINT) AS slot WHERE FALSE" if is_unique else crowded
            self._session.run(f"CREATE TEMP TABLE _dq_crowded AS {crowded}")
        if not self._patch.has_flaws and (is_unique or not self._number_of("_dq_crowded")):
            self._is_plain = True
            return
        clashes = ", ".join(
            f"{ref} IS NOT NULL AND count(*) OVER (PARTITION BY {ref}) > 1 AS clash{position}"
            if position in element.unique
            else f"FALSE AS clash{position}"
            for position, ref in enumerate(("c0", "c1"))
        )
        self._session.run(
            f"""
            CREATE TEMP TABLE _dq_suspects AS
            SELECT *, flaw IS NOT NULL OR clash0 OR clash1 AS dead FROM (
                SELECT *, {clashes} FROM (
                    SELECT DISTINCT slot, {values}, flaw FROM _dq_staged
                    WHERE flaw IS NOT NULL OR slot IN (SELECT slot FROM _dq_crowded)
                ) AS distinct_rows
            ) AS compared;
            CREATE TEMP VIEW _dq_good AS
            SELECT slot, {values} FROM _dq_staged
            WHERE flaw IS NULL AND slot NOT IN (SELECT slot FROM _dq_crowded)
            UNION ALL SELECT slot, {values} FROM _dq_suspects WHERE NOT dead
            """
        )

    @staticmethod
    def _sharing_second_id(rows: str) -> str:
        repeated = f"SELECT c1 FROM {rows} GROUP BY c1 HAVING count(*) > 1"
        return f"SELECT slot FROM {rows} WHERE {probing(f'c1 IN ({repeated})')}"

    def leave_doubtful(self) -> None:
        """Drops the slots that would halt the element or break a uniqueness rule."""
        doubt = "dead" if self._element.on_invalid == "halt" else "clash0 OR clash1"
        doubtful = [] if self._is_plain else [f"SELECT slot FROM _dq_suspects WHERE {doubt}"]
        if self._element.cardinality == "1:1":
            doubtful.append(
                f"SELECT slot FROM _dq_staged AS new JOIN {self._tables.held} AS old"
                " ON new.c1 = old.c1 AND new.c0 IS DISTINCT FROM old.c0"
            )
        if doubtful:
            self._session.run(f"DELETE FROM _dq_moved WHERE slot IN ({' UNION '.join(doubtful)})")
            for table in ["_dq_staged", *([] if self._is_plain else ["_dq_suspects"])]:
                self._session.run(f"DELETE FROM {table} WHERE NOT ({_IS_CHANGED})")

    def count(self, previous: Entry | None, stamped: Numbers | None) -> tuple[Changes, int, int]:
        """The changes to the table, and how many valid and invalid rows there would then be.

        Keys that get a new row although they are not `stamped` are counted too.
        """
        tables = self._tables
        dead = 0 if self._is_plain else self._number_of("_dq_suspects WHERE dead")
        if self._base is not None:
            keys = "SELECT key FROM _dq_moved WHERE n < 0 UNION ALL SELECT key FROM _dq_staged"
            self._is_old_gone = self._session.pick(
                tables.table,
                f"{tables.key_name} IN ({keys})",
                "_dq_old",
                self._base.table_checksum.rows,
            )
            changes = self._compare(self._old, None)
            if stamped is not None:
                unstamped = distinct(self._moved.gained[without(self._moved.gained, stamped)])
                changes = replace(changes, unstamped=len(unstamped))
            kept = self._number_of(f"({self._still_dead()}) AS kept") if self._base.invalid else 0
            return (
                changes,
                self._base.table_checksum.rows + changes.inserted - changes.deleted,
                dead + kept,
            )
        rows = self._patch.rows.rows if self._is_plain else self._number_of("_dq_good")
        if self._has_same_types():
            return self._compare(tables.held, stamped), rows, dead
        return (
            Changes(inserted=rows, deleted=previous.table_checksum.rows if previous else 0),
            rows,
            dead,
        )

    def give_up(self) -> None:
        """Undoes `count`, for a transaction that commits without the patch."""
        if self._is_old_gone:
            self._session.run(f"INSERT INTO {self._tables.table} SELECT * FROM _dq_old")

    @property
    def _old(self) -> str:
        return by_position("_dq_old", self._element.width)

    def _number_of(self, rows: str) -> int:
        return int(self._session.rows(f"SELECT count(*) FROM {rows}")[0][0])

    def _has_same_types(self) -> bool:
        session, tables = self._session, self._tables
        stored = session.has_table(self._element.name) and session.columns_of(tables.table)
        wanted = [session.stored_type(column) for column in tables.columns]
        return [type_ for _, type_ in stored or []] == wanted

    def _compare(self, old: str, stamped: Numbers | None) -> Changes:
        tables, key = self._tables, self._tables.key
        identity = [key] if self._element.unique else tables.refs
        # A join cannot spill long values, and a hash will do to count with.
        compared = ", ".join(
            ref if ref in identity or column.is_indexable else f"{tables.hash_of(ref)} AS {ref}"
            for ref, column in zip(tables.refs, tables.columns, strict=True)
        )
        differs = " OR ".join(f"new.{ref} IS DISTINCT FROM old.{ref}" for ref in tables.refs)
        unstamped = "0"
        if stamped is not None:
            self._session.stage("_dq_stamped", pa.table({"slot": stamped}))
            outside = "new.slot NOT IN (SELECT slot FROM _dq_stamped)"
            unstamped = f"count(DISTINCT new.slot) FILTER (WHERE {outside})"
        [counts] = self._session.rows(
            f"""
            SELECT count(*) FILTER (WHERE old.{key} IS NULL),
                   count(*) FILTER (WHERE old.{key} IS NOT NULL AND new.{key} IS NOT NULL),
                   count(*) FILTER (WHERE new.{key} IS NULL), {unstamped}
            FROM (SELECT slot, {compared} FROM {self.good}) AS new
            FULL JOIN (SELECT {compared} FROM {old} AS held) AS old
            ON {" AND ".join(f"new.{ref} = old.{ref}" for ref in identity)} WHERE {differs}
            """
        )
        return Changes(*counts)

    def example_error(self) -> str | None:
        for batch in self._letters("LIMIT 1"):
            return f"{batch['raw'][0].as_py()[:200]}: {batch['errors'][0][0].as_py()}"
        return None

    def reshapes(self, before: Entry, after: Entry) -> bool:
        """Whether the table is to have other columns or rules than it has."""
        if self._base is not None:
            return False
        is_there = self._session.has_table(self._element.name) and self._tables.has_columns(after)
        return not is_there or before.unique != after.unique

    def write_rows(self, entry: Entry, keeps_shape: bool) -> Entry:
        """Writes the table and its digests, and gives `entry` with their new totals."""
        tables, digests, base = self._tables, self._tables.digests, self._base
        if base is None:
            tables.replace(self.good, keeps_shape)
            digests.replace("_dq_staged")
            return replace(
                entry,
                source_checksum=self._patch.total,
                table_checksum=tables.seal(tables.held),
                logged=0,
            )
        good, old = tables.seals(self.good, self._old)
        if old.rows and not self._is_old_gone:
            replaced = f"{tables.key_name} IN (SELECT {tables.key_name} FROM _dq_old)"
            self._session.delete(tables.table, replaced, "_dq_old", base.table_checksum.rows)
        self._session.run(f"INSERT INTO {tables.table} SELECT {tables.values} FROM {self.good}")
        digests.add_moved()
        read = base.source_checksum + self._moved.total
        logged = base.logged + self._moved.length
        if logged > read.rows // 4 + _SLACK:
            digests.compact()
            logged = 0
        return replace(
            entry,
            source_checksum=read,
            table_checksum=base.table_checksum + good - old,
            logged=logged,
        )

    def write_letters(self, day: date, now: datetime, rows_written: bool) -> None:
        """Opens a letter for each invalid row, and resolves those of rows that are gone."""
        name, session = self._element.name, self._session
        with Spool(ROW_LETTERS, self._patch.rows.folder) as letters:
            for batch in self._letters():
                letters.add(batch)
            session.stage("_dq_letters", letters)
            if letters.rows:
                dead_letters.post(session, name, "_dq_letters", day, now)
            live = f"{self._still_dead()} UNION ALL SELECT id FROM _dq_letters"
            dead_letters.resolve_all_but(session, name, live)
            if rows_written:
                replaced = _IS_CHANGED if self._base else "TRUE"
                session.run(f"DELETE FROM _dq.dead_rows WHERE element = $1 AND {replaced}", name)
                session.run("INSERT INTO _dq.dead_rows SELECT $1, slot, id FROM _dq_letters", name)

    def _still_dead(self) -> str:
        kept = f"NOT ({_IS_CHANGED})" if self._base else "FALSE"
        return f"SELECT id FROM _dq.dead_rows WHERE element = '{self._element.name}' AND {kept}"

    def _letters(self, limit: str = "") -> Iterator[pa.RecordBatch]:
        dead = f"SELECT * FROM _dq_suspects WHERE dead {limit}"
        for batch in () if self._is_plain else self._session.batches(dead, 4096):
            yield row_letters(self._element, self._tables.columns, batch)
