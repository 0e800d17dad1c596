"""Finds a table's header row, and matches its columns to the schema's fields."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count

from dq_assets.config.fields import ANY
from dq_assets.errors import NoHeaderError, UnreadableError
from dq_assets.ingest.formats.records import ReadOptions, Row
from dq_assets.ingest.formats.shapes import kind_of
from dq_assets.model.feeds import Field, plain_name

HEADER_WITHIN = 50  # rows

_NAMELESS = re.compile(r"column_\d+")


def header_score(row: Row, options: ReadOptions) -> int:
    """Counts the schema's field names in a row. One alone, beside numbers, is a record's value."""
    score = len(names_in(row) & {plain_name(field.name) for field in options.fields})
    is_chance = score == 1 < len(options.fields) and {*map(kind_of, {*row})} & {"number", "date"}
    return 0 if is_chance and not _has_one_name(options) else score


def _has_one_name(options: ReadOptions) -> bool:
    """Whether a header can show only one name, since the others are blank or fold to the same."""
    named = (field.name for field in options.fields if not _NAMELESS.fullmatch(field.name))
    return len({*map(plain_name, named)}) < 2


def header_among(rows: Sequence[Row], options: ReadOptions, best: int) -> int | None:
    """Returns the position of the first row that will do as a header, given the `best` score.

    A fuller header further down must not make the records above it pass for titles.
    """
    enough = max(min(best, 2), (best + 1) // 2)
    for position, row in enumerate(rows):
        score = header_score(row, options)
        if score == best or (score >= enough and _has_required(row, options)):
            _refuse_table_in(rows[:position], options)
            return position
    return None


def is_short_header(row: Row, options: ReadOptions) -> bool:
    """Whether a row has only names of fields. It may head records as well as a summary."""
    is_all_names = header_score(row, options) == len(names_in(row)) > 1
    return is_all_names and _has_required(row, options)


def _has_required(row: Row, options: ReadOptions) -> bool:
    return {plain_name(field.name) for field in options.fields if field.required} <= names_in(row)


def _refuse_table_in(titles: Sequence[Row], options: ReadOptions) -> None:
    """Raises if there is a table above the header, other than a caption with one row of values."""
    for position, row in enumerate(titles):
        filled = [bool(names_in(below)) for below in titles[position + 1 : position + 3]]
        if is_short_header(row, options) and any(filled) and filled != [True, False]:
            raise two_headers_error(row)


def two_headers_error(row: Row) -> UnreadableError:
    return UnreadableError(
        f"it has two headers that differ. One is: {', '.join(map(str, row))[:200]}.",
        "Save each table as a file of its own.",
    )


def no_header_error(options: ReadOptions) -> NoHeaderError:
    names = ", ".join(field.name for field in options.fields[:8])
    with_field = f" with a field of the schema ({names})" if names else ""
    return NoHeaderError(
        f"none of its first {HEADER_WITHIN} rows is a header{with_field}.",
        "If the file has no header, set `csv: {header: false}` on the feed to take the columns in "
        "the schema's order. If the file has a header, check the schema, or set `csv: {delimiter: "
        "...}`.",
    )


def names_in(row: Row) -> set[str]:
    return {plain_name(str(cell)) for cell in {*row}} - {""}


def column_names(header: Sequence[str]) -> list[str]:
    """Returns a name for each column: a blank becomes `column_3`, and a second `qty` `qty_2`."""
    names = [" ".join(cell.split()) or f"column_{n}" for n, cell in enumerate(header, 1)]
    taken, times = set(names), Counter[str]()
    for position, name in enumerate(names):
        if name in times:
            suffixed = (f"{name}_{n}" for n in count(times[name] + 1))
            names[position] = next(other for other in suffixed if other not in taken)
            taken.add(names[position])
        times[name] += 1
    return names


def fields_named(header: Sequence[str], options: ReadOptions) -> list[Field]:
    """Returns each column's field, matched exactly, or else ignoring case, then punctuation."""
    names, matched = column_names(header), dict[int, Field]()
    normalizers: list[Callable[[str], str]] = [str, str.casefold, plain_name]
    for normalize in normalizers:
        taken = {field.name for field in matched.values()}
        free = {normalize(f.name): f for f in reversed(options.fields) if f.name not in taken}
        keys = map(normalize, names)
        matched = {n: free[key] for n, key in enumerate(keys) if key in free} | matched
    fields = [matched.get(n) or untyped_field(name) for n, name in enumerate(names)]
    if repeated := [name for name, times in Counter(f.name for f in fields).items() if times > 1]:
        raise UnreadableError(
            f"two columns could be the field {repeated[0]!r}.",
            "Spell the field in the schema exactly as its column is spelled.",
        )
    return fields


def untyped_field(name: str, required: bool = False) -> Field:
    """Returns a field for a column outside the schema."""
    types = frozenset(["string"]) if _NAMELESS.fullmatch(name) else ANY  # absent where it is empty
    return Field(name, types, None, required, False, "JSON")
