"""An element's query in a snapshot: its columns and their types, and SQL that selects from it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from dq_assets import queries
from dq_assets.batches.columns import OPEN_DECIMAL, decimal_type_for
from dq_assets.engines.base import RowVersions
from dq_assets.errors import (
    GONE_REMEDY,
    ConfigError,
    DqError,
    QueryError,
    SetupError,
    SourceChangedError,
)
from dq_assets.extract.snapshot import Snapshot, seen_by_probe
from dq_assets.model.column_names import landed_columns
from dq_assets.model.elements import Column, Element
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failure

_SAMPLE = 100_000  # values
_SHAPES = {
    "anchor": "one column: the id",
    "attribute": "two columns: the id, then the value",
    "link": "two columns: the ids of its anchors, in the order of `between`",
}


class Query:
    """Asks the source to describe an element's query, which reads no rows.

    In the SQL that is built here, the query's columns go by position: `c0`, `c1` and so on. The
    query of a table's anchor also selects the values of its members.
    """

    def __init__(self, snapshot: Snapshot, element: Element, home: Path) -> None:
        self.snapshot = snapshot
        self.element = element
        self.text = self._text()
        self.refs = [f"c{n}" for n in range(element.width + len(element.value_members))]
        self.changed_at_failure: Failure | None = None  # why `changed_at` cannot be used
        tables = queries.tables_read(element.query, element.source.address.dialect)
        unqualified = [parts[0] for parts in tables if len(parts) == 1]
        with seen_by_probe(element.source), _advising_update(element):
            if element.table and element.table.refusal:
                raise SetupError(*element.table.refusal)
            found = snapshot.call(lambda: snapshot.reader.inspect(self.text, unqualified))
            described = self._usable(found.columns)
            self._names_in_source = [column.name for column in described]
            named = element.table.named if element.table else ()
            self.declared_columns = landed_columns(described, element.reserved_names, named)
            self._require_one_value_per_row()
            try:
                self._change_timestamps = self._describe_change_timestamps()
            except (ConfigError, QueryError) as error:
                self.changed_at_failure = _changed_at_failure(error)
        self.source = snapshot.identity(home, found.schemas)
        # The barrier has the source compute the query's expressions once, and before our filters.
        # Without it, a filter of ours could run a cast on rows that its own filter excludes.
        digester = snapshot.digester
        self._barrier = digester.optimization_barrier if digester and found.repeats_work else ""

    @cached_property
    def versions(self) -> RowVersions | None:
        """The versions of a table's rows, if its source has any.

        The rows of one transaction share a version, so it takes a key to tell them apart.
        """
        element, digester = self.element, self.snapshot.digester
        if not (digester and element.table and element.is_table) or element.is_keyless:
            return None
        relation, has_where = element.table.relation, bool(element.table.where)
        key, columns = element.table.key_in_source, (m.column for m in element.value_members)
        names = [*key, *(column.name_in_source or column.name for column in columns if column)]
        return self.snapshot.call(lambda: digester.row_versions(relation, names, key, has_where))

    @cached_property
    def hashed_positions(self) -> list[int]:
        """The positions of the values that go into a row's digest. A version covers the others."""
        element, covered = self.element, self.versions.covered if self.versions else ()
        if not element.is_table:
            return [position for position in range(element.width) if position not in element.key]
        columns = (member.column for member in element.value_members)
        return [
            position
            for position, column in enumerate(columns, element.key_width)
            if column and column.name_in_source not in covered
        ]

    @property
    def digest_version(self) -> str:
        """Names how the rows' digests are computed."""
        version = self.snapshot.reader.digest_version
        return f"{version}, by version and {self.hashed_positions}" if self.versions else version

    def require_same_source(self, entry: Entry | None) -> None:
        """Raises if this is another database than the one that the element was last read from."""
        before, now = entry and entry.source, self.source
        if before and now and not before.is_same(now):
            name = self.element.source.name
            raise SourceChangedError(
                name, before.describe_against(now), now.describe_against(before)
            )

    def columns(self, known: Sequence[Column] = (), by_sample: bool = False) -> tuple[Column, ...]:
        """The columns with their warehouse types, which may take a scan of their values.

        A decimal that declares no scale keeps the one that it has in `known`, if it is there.
        Otherwise its scale is measured, on all rows or `by_sample`.
        """
        declared, reader = list(self.declared_columns), self.snapshot.reader
        is_table = self.element.table is not None
        columns = self.snapshot.call(
            lambda: reader.infer_types(self.text, declared, is_table, known)
        )
        known_types = {column.name: column.type for column in known if column.is_scale_open}
        for position, column in enumerate(columns):
            if column.type == OPEN_DECIMAL:
                type_ = known_types.get(column.name) or self._decimal_type(position, by_sample)
                columns[position] = replace(column, type=type_, is_scale_open=True)
        return tuple(columns)

    def columns_of(self, part: Element) -> tuple[Column, ...]:
        """The `declared_columns` of the element alone, or of one of its members."""
        element, columns = self.element, self.declared_columns
        values = zip(element.value_members, columns[element.width :], strict=True)
        return (*columns[: element.width], *(c for member, c in values if member.name == part.name))

    def still_declares(self, columns: Sequence[Column]) -> bool:
        """Whether the source declares the same names and types as when it gave these columns."""
        declared = [(c.name, c.source_type, c.type == OPEN_DECIMAL) for c in self.declared_columns]
        return declared == [(c.name, c.source_type, c.is_scale_open) for c in columns]

    def select(self, expressions: str, condition: str = "TRUE") -> str:
        """SQL that selects from the query's rows, and from their versions."""
        rows = f"_dq_query WHERE {condition}"
        if self._barrier:
            rows = f"(SELECT * FROM {rows} {self._barrier}) AS computed"
        return (
            f"WITH _dq_query({', '.join(self.refs)}) AS (\n{self._text_with_versions}\n) "
            f"SELECT {expressions} FROM {rows}"
        )

    def select_changed(self, expression: str, start: datetime, end: datetime | None) -> str:
        """SQL that selects from the keys, `k0` and on, whose `changed_at` is in the interval."""
        assert self._change_timestamps
        sql, _ = self._change_timestamps
        return f"SELECT {expression} FROM ({sql}) AS dq_changed WHERE {self.is_stamped(start, end)}"

    def is_stamped(self, start: datetime, end: datetime | None) -> str:
        """SQL for whether `changed_at` is in the interval. In `select`, it needs versions."""
        assert self._change_timestamps
        _, column = self._change_timestamps
        return self.snapshot.reader.changed_between(column, start, end)

    @cached_property
    def _text_with_versions(self) -> str:
        element, dialect = self.element, self.element.source.address.dialect
        if not self.versions:
            return self.text
        if not element.changed_at or self.changed_at_failure:
            return self._text(*self.versions.selected)
        stamp = queries.change_timestamp_column(element.query, dialect, element.changed_at)
        return self._text(*self.versions.selected, stamp)

    def _text(self, *extra_columns: str) -> str:
        element, query = self.element, self.element.query
        if element.table and element.is_table:
            values = (member.column.sql for member in element.value_members if member.column)
            query = element.table.query(*values, *extra_columns)
        return self.snapshot.reader.prepare_query(query)

    def _usable(self, columns: list[Column]) -> tuple[Column, ...]:
        """The described columns with their types. Raises unless they fit the element."""
        reader = self.snapshot.reader
        names, kind = [column.name for column in columns], self.element.kind
        if len(columns) != len(self.refs):
            noun, shape = "column" if len(columns) == 1 else "columns", _SHAPES[kind]
            if self.element.key_width > 1:
                shape = f"the {self.element.key_width} columns of its anchor's key, then the value"
            raise QueryError(
                f"the query returns {len(columns)} {noun} ({', '.join(names)}).",
                f"The query of this {kind} needs {shape}.",
            )
        folded = [name.lower() for name in names]
        if repeated := [name for name in names if folded.count(name.lower()) > 1]:
            raise QueryError(f"both columns are named {repeated[0]!r}.", "Rename one with AS.")
        if self.element.table:
            columns = self.snapshot.call(lambda: reader.table_types(self.text, columns))
        _require_atomic_ids(self.element, columns)
        return tuple(columns)

    def _require_one_value_per_row(self) -> None:
        """Refuses a column's `sql` that would add or remove rows of the whole table.

        Aggregates and functions that return rows do that, and no database allows those in a WHERE.
        """
        element, reader = self.element, self.snapshot.reader
        columns = (part.column for part in element.with_members)
        tests = [
            f"{column.expression} IS NULL"
            for column in columns
            if column and column.name_in_source is None
        ]
        if not (element.table and tests):
            return
        sql = reader.prepare_query(replace(element.table, where=" OR ".join(tests)).query())
        try:
            self.snapshot.call(lambda: reader.describe(sql))
        except QueryError:
            raise QueryError(
                "its `sql` does not compute one value from each row alone.",
                "Do not use an aggregate, a window function, or a function that returns rows, "
                "such as unnest or regexp_matches. If you need one, declare an attribute with a "
                "query of its own.",
            ) from None

    def _describe_change_timestamps(self) -> tuple[str, Column] | None:
        """Returns SQL for each key with its `changed_at`, and the type of that column."""
        element, reader = self.element, self.snapshot.reader
        if element.changed_at is None:
            return None
        dialect = element.source.address.dialect
        key = {position: self._names_in_source[position] for position in element.key}
        sql = reader.prepare_query(
            queries.change_timestamps_query(element.query, dialect, element.changed_at, key)
        )
        *_, column = self.snapshot.call(lambda: reader.describe(sql))
        reader.changed_between(column, datetime.now(UTC), None)  # raises if it is not a time
        return sql, column

    def _decimal_type(self, position: int, by_sample: bool) -> str:
        """Counts a column's values by their digits, and returns the type that holds most."""
        ref = self.refs[position]
        before = f"CHAR_LENGTH(CONCAT(FLOOR(ABS({ref}))))"
        fraction = f"TRIM(TRAILING '0' FROM CONCAT(MOD(ABS({ref}), 1)))"
        after = f"GREATEST(CHAR_LENGTH({fraction}) - 2, 0)"
        values = self.select(ref, f"{ref} IS NOT NULL")
        if by_sample:
            values += f" LIMIT {_SAMPLE}"
        sql = f"SELECT {before}, {after}, count({ref}) FROM ({values}) AS decimals GROUP BY 1, 2"
        counts: dict[tuple[int, int], int] = {}
        for batch in self.snapshot.read(sql, ["BIGINT"] * 3):
            rows = zip(*(column.values.to_pylist() for column in batch), strict=True)
            counts |= {(whole, places): count for whole, places, count in rows if count}
        return decimal_type_for(counts)


@contextmanager
def _advising_update(element: Element) -> Iterator[None]:
    """Gives the error of a `tables:` entry whose table or column is gone its remedy."""
    try:
        yield
    except QueryError as error:
        is_listed = element.table and not (element.table.is_followed or element.source.is_warehouse)
        if error.is_unknown_name and is_listed:
            error.remedy = GONE_REMEDY
        raise


def _require_atomic_ids(element: Element, columns: Sequence[Column]) -> None:
    """Raises if a key or a link's end is a document: equal documents can differ in their text."""
    owners = [*([element] if element.has_value else []), *element.value_members]
    values = zip(owners, columns[element.key_width :], strict=True)
    ends = [column for owner, column in values if owner.kind == "link"]
    for column in (*columns[: element.key_width], *ends):
        if column.type == "JSON":
            raise QueryError(
                f"the column {column.name!r} has type {column.source_type}, and an id must be "
                "one atomic value.",
                "Use another column, select one field or item of this column, or cast it to text.",
            )


def _changed_at_failure(error: DqError) -> Failure:
    unusable = QueryError(
        f"changed_at does not work: {error.cause}",
        "Name a time column of the query's FROM table, or remove changed_at. Until then the table "
        "stays right, but each sync covers all pending periods at once.",
    )
    unusable.seen_by_probe, unusable.quotes_rows = True, getattr(error, "quotes_rows", False)
    return Failure.of(unusable)
