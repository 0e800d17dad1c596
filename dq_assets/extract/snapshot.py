"""One element's query, as of one moment in its source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from dq_assets import queries
from dq_assets.batches.columns import OPEN_DECIMAL, ColumnBatch, arrow_type, decimal_type_for
from dq_assets.batches.hashes import NULL_KEY_HASH, Numbers, added_up, distinct
from dq_assets.engines.base import DigestingReader, Value
from dq_assets.engines.postgres.packs import unpacked
from dq_assets.errors import ConfigError, DqError, QueryError, SourceChangedError
from dq_assets.extract.digests import digests_of, slots_of
from dq_assets.extract.watchdog import Watchdog
from dq_assets.model.elements import Column, Element
from dq_assets.model.identity import SourceIdentity, identity_of
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.model.outcomes import Failure

_SHAPES = {
    "anchor": "one column: the id",
    "attribute": "two columns: the id, then the value",
    "link": "two columns: the ids of its anchors, in the order of `between`",
}
MOST_LISTED = 300_000
_SUM = "DECIMAL(38,0)"
_BUCKETS = {"bucket": "BIGINT", "n": "BIGINT", "digest": _SUM, "members": "BIGINT"}


@dataclass(frozen=True)
class Rows:
    """A batch of a query's rows. Rows whose value is not set are left out."""

    slots: Numbers
    digests: Numbers
    cells: Sequence[ColumnBatch]


class Snapshot:
    def __init__(self, element: Element, watchdog: Watchdog) -> None:
        reader = watchdog.reader
        self.digest_version = reader.digest_version
        self._element = element
        self._reader = reader
        self._server = reader if isinstance(reader, DigestingReader) else None
        self._watchdog = watchdog
        self._names = ["c0", "c1"][: element.width]
        self._query = reader.own_text(element.query)
        self._scales: dict[str, str] = {}
        self._is_scale_exceeded = False
        self.declared_columns = self._describe()
        self._stamps: tuple[str, Column] | None = None
        self.changed_at_failure: Failure | None = None  # why `changed_at` cannot be used
        try:
            self._stamps = self._describe_stamps()
        except (ConfigError, QueryError) as error:
            self.changed_at_failure = _without_stamps(error)
        self._fence = self._fence_for_query()
        read = queries.tables_read(element.query, element.source.address.dialect)
        unqualified = [parts[0] for parts in read if len(parts) == 1]
        self._schemas = watchdog.call(lambda: reader.schemas_of(unqualified))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        declared = list(self.declared_columns)
        settled = self._watchdog.call(lambda: self._reader.settle(self._query, declared))
        return tuple(map(self._with_scale, settled, self._names))

    def identity(self, home: Path) -> SourceIdentity | None:
        """Of the database that is being read. The warehouse, as a source, needs none."""
        source = self._element.source
        if source.own_tables is not None:
            return None
        known = identity_of(source.address, home)
        return replace(
            known, server=self._reader.server_ids() or known.server, schemas=self._schemas
        )

    def require_same_source(self, entry: Entry | None, home: Path) -> None:
        before, now = entry and entry.source, self.identity(home)
        if before and now and not before.is_same(now):
            raise SourceChangedError(
                self._element.source.name, before.beside(now), now.beside(before)
            )

    def hold_as(self, columns: tuple[Column, ...]) -> bool:
        """Reads the values as these types, unless the source now declares other kinds."""
        kinds = [(c.name, c.source_type, c.is_scale_open) for c in columns]
        declared = [(c.name, c.source_type, c.type == OPEN_DECIMAL) for c in self.declared_columns]
        if kinds == declared:
            self.columns = columns
        return kinds == declared

    def keep_scales(self, known: Sequence[Column]) -> None:
        """Gives open decimals the scales of these columns, which spares a scan to measure them."""
        self._scales = {column.name: column.type for column in known if column.is_scale_open}

    def rescale(self) -> bool:
        """Measures kept scales anew if a value has not fitted one. True if the columns changed."""
        if not (self._scales and self._is_scale_exceeded):
            return False
        before, self._scales = self.columns, {}
        del self.columns
        return self.columns != before

    def _with_scale(self, column: Column, ref: str) -> Column:
        if column.type != OPEN_DECIMAL:
            return column
        type_ = self._scales.get(column.name) or decimal_type_for(self._digit_counts(ref))
        return replace(column, type=type_, is_scale_open=True)

    def _digit_counts(self, ref: str) -> dict[tuple[int, int], int]:
        before = f"CHAR_LENGTH(CONCAT(FLOOR(ABS({ref}))))"
        fraction = f"TRIM(TRAILING '0' FROM CONCAT(MOD(ABS({ref}), 1)))"
        after = f"GREATEST(CHAR_LENGTH({fraction}) - 2, 0)"
        sql = f"{self._select(f'{before}, {after}, count({ref})')} GROUP BY 1, 2"
        batches = [[c.values.to_pylist() for c in b] for b in self._read(sql, ["BIGINT"] * 3)]
        rows = (row for batch in batches for row in zip(*batch, strict=True))
        return {(whole, places): n for whole, places, n in rows if n}

    @property
    def has_totals(self) -> bool:
        return self._server is not None

    def rows(self, are_few: bool = False) -> Iterator[Rows]:
        if are_few:
            return self._rows("TRUE")
        batches = self._reader.all_batches(self._query, self._marked, self._types, self._element)
        return map(self._as_rows, self._watchdog.stream(batches))

    def stamped_rows(self, start: datetime, end: datetime | None) -> Iterator[Rows]:
        """All rows of the keys that were stamped in the interval."""
        assert self._stamps
        stamps, key = self._stamps[0], f"c{self._element.key}"
        is_unique = self._watchdog.call(lambda: self._reader.has_unique_keys(stamps))
        if is_unique and (query := self._bearing_stamps(start, end)):
            return self._rows(f"{key} IS NOT NULL", query)
        return self._rows(f"{key} IN (SELECT k {self._stamped(start, end)})")

    def rows_stamped_since(self, start: datetime) -> Iterator[Rows]:
        """At least the rows that bear a stamp themselves."""
        query = self._bearing_stamps(start, None)
        return self._rows("TRUE", query) if query else self.stamped_rows(start, None)

    def _bearing_stamps(self, start: datetime, end: datetime | None) -> str | None:
        """SQL for the query's rows that were stamped themselves, which spares looking keys up."""
        element, names = self._element, ", ".join(self._names)
        assert element.changed_at
        assert self._stamps
        query = queries.with_stamps(self._query, element.source.address.dialect, element.changed_at)
        stamped = self._reader.stamped(self._stamps[1], start, end)
        picked = f"SELECT {names} FROM _dq_stamped WHERE {stamped}"
        return query and f"WITH _dq_stamped(stamp, {names}) AS (\n{query}\n) {picked}"

    def stamped_slots(self, start: datetime, end: datetime | None) -> Numbers:
        """The slots of those keys, whether or not the query still has rows for them."""
        key, stamped = self.columns[self._element.key], self._stamped(start, end)
        if self._server:
            sql = f"SELECT {self._server.slot(key, 'k')} {stamped}"
            parts = [slots.to_numpy() for slots in self._watchdog.stream(self._server.numbers(sql))]
        else:
            parts = [slots_of(keys) for (keys,) in self._read(f"SELECT k {stamped}", [key.type])]
        return distinct(*parts)

    def total(self) -> Checksum | None:
        """The total of all rows, or None if the source cannot tell without sending them."""
        if not self._server:
            return None
        sql = self._select(self._sums(self._server))
        [sums] = list(self._scan(self._server, sql, ["BIGINT", _SUM]))
        return added_up(*(cells.values for cells in sums))

    def roll_call(self, mask: int) -> Iterator[tuple[Checksum, Numbers]] | None:
        """An anchor's integer ids, cut down to a `mask`, with the total of each lot.

        None if the source has no quick way to list them.
        """
        server = self._server
        assert server
        sums = self._sums(server)  # here, since the watchdog's thread cannot call the watchdog

        def select(listed: str, part: str) -> str:
            return self._select(f"{sums}, {listed}", query=part)

        sql = self._watchdog.call(lambda: server.listing(self._query, select, f"c0 & {mask}"))
        if sql is None:
            return None
        return (
            (added_up(rows.values, digests.values), unpacked(listed.values, "INTEGER").to_numpy())
            for rows, digests, listed in self._scan(server, sql, ["BIGINT", _SUM, "BLOB"])
        )

    def bucket_totals(self, shift: int, most: int) -> pa.Table | None:
        """The totals by `slot >> shift`, or None if there are more than `most`.

        Where a bucket is small enough, `members` has a bit set for each slot in it.
        """
        server = self._server
        assert server
        slot = self._slot(server)
        bit = _if_set(self._element.optional, f"{slot} & 63")
        members = server.bits(bit) if shift <= 6 else "-1"
        sums = f"{self._sums(server)}, coalesce({members}, 0)"
        sql = self._select(f"{server.bucket(slot, shift)}, {sums}")
        sql += f" GROUP BY 1 LIMIT {most + 1}"
        schema = pa.schema({name: arrow_type(type_) for name, type_ in _BUCKETS.items()})
        batches = [
            pa.record_batch([cells.values for cells in batch], schema=schema)
            for batch in self._scan(server, sql, list(_BUCKETS.values()))
        ]
        totals = pa.Table.from_batches(batches, schema)
        return totals if len(totals) <= most else None

    def bucket_rows(self, shift: int, buckets: Numbers) -> Iterator[Rows]:
        assert self._server
        key = self._element.key
        if self._is_own_slot and len(buckets) << shift <= MOST_LISTED:
            ids = (buckets[:, None] << shift) + np.arange(1 << shift)
            if NULL_KEY_HASH not in ids:  # by name, the ids can be found through an index
                return self._rows(self._server.among(f"c{key}", ids.ravel().tolist()))
        bucket = self._server.bucket(self._slot(self._server), shift)
        return self._rows(self._server.among(bucket, buckets.tolist()))

    def _describe(self) -> tuple[Column, ...]:
        columns = self._watchdog.call(lambda: self._reader.describe(self._query))
        names = [column.name for column in columns]
        if len(columns) != self._element.width:
            raise QueryError(
                f"the query returns {len(columns)} column{'s' * (len(columns) != 1)} "
                f"({', '.join(names)}).",
                f"The query of this {self._element.kind} needs {_SHAPES[self._element.kind]}.",
            )
        if len({name.lower() for name in names}) < len(names):
            raise QueryError(f"both columns are named {names[0]!r}.", "Rename one with AS.")
        return tuple(columns)

    def _describe_stamps(self) -> tuple[str, Column] | None:
        element = self._element
        if element.changed_at is None:
            return None
        key_name = self.declared_columns[element.key].name
        engine = element.source.address.dialect
        sql = self._reader.own_text(
            queries.change_timestamps_query(
                element.query, engine, element.changed_at, element.key, key_name
            )
        )
        *_, stamp = self._watchdog.call(lambda: self._reader.describe(sql))
        self._reader.stamped(stamp, datetime.now(UTC), None)  # which refuses a type that is no time
        return sql, stamp

    def _fence_for_query(self) -> str:
        """A fence also keeps our tests from running before the filter that shields a cast."""
        server = self._server
        if server and self._watchdog.call(lambda: server.repeats_work(self._query)):
            return server.fence
        return ""

    def _stamped(self, start: datetime, end: datetime | None) -> str:
        assert self._stamps
        sql, stamp = self._stamps
        return f"FROM ({sql}) AS dq_stamps WHERE {self._reader.stamped(stamp, start, end)}"

    def _rows(self, condition: str, query: str | None = None) -> Iterator[Rows]:
        sql = self._marked(query or self._query, condition)
        return map(self._as_rows, self._read(sql, self._types))

    @property
    def _types(self) -> list[str]:
        """Of what `_marked` selects."""
        marks = 0 if not self._server else 1 if self._is_own_slot else 2
        return [column.type for column in self.columns] + ["BIGINT"] * marks

    def _as_rows(self, batch: list[ColumnBatch]) -> Rows:
        key, width, batch = self._element.key, self._element.width, self._set_only(batch)
        for column, values in zip(self.columns, batch, strict=False):
            self._is_scale_exceeded |= column.is_scale_open and values.unrepresentable is not None
        if not self._server:
            return Rows(slots_of(batch[key]), digests_of(batch), batch)
        cells, (digest, *slot) = batch[:width], batch[width:]
        numbers = slot[0].values if slot else cells[key].values.cast(pa.int64())
        return Rows(numbers.fill_null(NULL_KEY_HASH).to_numpy(), digest.values.to_numpy(), cells)

    def _marked(self, query: str, condition: str = "TRUE") -> str:
        """A query's rows. A server adds digests, and slots unless the keys are those."""
        server, selected, names = self._server, self._selected, self._names
        if server is None:
            return self._select(", ".join(selected), condition, query)
        slot, value = self._slot(server), self._value
        if not server.fence or (self._is_own_slot and selected == names):
            return self._select(self._with_marks(server, selected, slot, value), condition, query)
        # Spelling and hashing are much of the server's work, so each is done just once.
        ref = value.ref if value else "NULL"
        inner = self._select(", ".join([*selected, slot, ref]), condition, query)
        once = f"({inner} {server.fence}) AS once({', '.join(names)}, slot, given)"
        value = value and Value(value.column, "given", ref)
        return f"SELECT {self._with_marks(server, names, 'slot', value)} FROM {once}"

    def _with_marks(
        self, server: DigestingReader, cells: list[str], slot: str, value: Value | None
    ) -> str:
        digest = server.digest(slot, value)
        return ", ".join([*cells, digest] if self._is_own_slot else [*cells, digest, slot])

    @property
    def _is_own_slot(self) -> bool:
        return self.columns[self._element.key].is_integer

    def _set_only(self, batch: list[ColumnBatch]) -> list[ColumnBatch]:
        """Filtered here: in a WHERE, a server may test it before the filter that shields a cast."""
        for position in self._element.optional:
            if (cells := batch[position]).values.null_count:
                is_set = cells.is_set()
                batch = [column.filter(is_set) for column in batch]
        return batch

    def _select(self, expressions: str, condition: str = "TRUE", query: str | None = None) -> str:
        rows = f"_dq_query WHERE {condition}"
        if self._fence:
            rows = f"(SELECT * FROM {rows} {self._fence}) AS fenced"
        return (
            f"WITH _dq_query({', '.join(self._names)}) AS (\n{query or self._query}\n) "
            f"SELECT {expressions} FROM {rows}"
        )

    def _slot(self, server: DigestingReader) -> str:
        return server.slot(self.columns[self._element.key], f"c{self._element.key}")

    @property
    def _selected(self) -> list[str]:
        return list(map(self._reader.select, self.columns, self._names))

    @property
    def _value(self) -> Value | None:
        if self._element.width == 1:
            return None
        at = 1 - self._element.key
        return Value(self.columns[at], self._names[at], self._selected[at])

    def _sums(self, server: DigestingReader) -> str:
        # A NULL value makes a NULL digest, which spares the server a test of each row.
        element, digest = self._element, server.digest(self._slot(server), self._value)
        rows = f"c{1 - element.key}" if element.optional else "*"
        if element.key in element.optional:
            rows, digest = (_if_set([element.key], value) for value in (rows, digest))
        return f"count({rows}), {server.as_text(f'coalesce(sum({digest}), 0)')}"

    def _scan(
        self, server: DigestingReader, sql: str, types: Sequence[str]
    ) -> Iterator[list[ColumnBatch]]:
        self._watchdog.call(lambda: server.expect_scan(self._query))
        return self._read(sql, types)

    def _read(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        return self._watchdog.stream(self._reader.batches(sql, types))


def _if_set(positions: Sequence[int], value: str) -> str:
    is_set = " AND ".join(f"c{position} IS NOT NULL" for position in positions)
    return f"CASE WHEN {is_set} THEN {value} END" if positions else value


def _without_stamps(error: DqError) -> Failure:
    unusable = QueryError(
        f"changed_at does not work: {error.cause}",
        "Name a time column of the query's FROM table, or remove changed_at. Until then the table "
        "stays right, but each sync verifies all owed periods at once.",
    )
    unusable.seen_by_probe, unusable.quotes_rows = True, getattr(error, "quotes_rows", False)
    return Failure.of(unusable)
