"""Finds a table's header row, and matches its columns to the schema's fields."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from dq_assets.config.fields import ANY
from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.records import ReadOptions
from dq_assets.model.feeds import Field

HEADER_WITHIN = 50  # rows

Row = Sequence[Any]


def header_score(row: Row, options: ReadOptions) -> int:
    """Counts the schema's field names in a row, or all its names if there is no schema."""
    names = names_in(row)
    field_names = {_folded(field.name) for field in options.fields}
    return len(names & field_names if field_names else names)


def header_among(rows: Sequence[Row], options: ReadOptions, best: int) -> int | None:
    """Returns the position of the first row that will do as a header, given the `best` score.

    A fuller header further down must not make the records above it pass for titles.
    """
    enough = max(min(best, 2), (best + 1) // 2)
    for position, row in enumerate(rows):
        score = header_score(row, options)
        if score == best or (options.fields and score >= enough and _has_required(row, options)):
            _refuse_table_in(rows[:position], options)
            return position
    return None


def is_short_header(row: Row, options: ReadOptions) -> bool:
    """Whether a row has only names of fields. It may head records as well as a summary."""
    is_all_names = header_score(row, options) == len(names_in(row)) > 1
    return bool(options.fields) and is_all_names and _has_required(row, options)


def _has_required(row: Row, options: ReadOptions) -> bool:
    return {_folded(field.name) for field in options.fields if field.required} <= names_in(row)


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


def no_header_error(options: ReadOptions) -> UnreadableError:
    names = ", ".join(field.name for field in options.fields[:8])
    return UnreadableError(
        f"none of its first {HEADER_WITHIN} rows is a header with a field of the schema ({names}).",
        "Add the header, or set `csv: {delimiter: ...}` or `csv: {encoding: ...}` on the feed.",
    )


def names_in(row: Row) -> set[str]:
    return {_folded(str(cell)) for cell in {*row}} - {""}


def without_repeats(names: Sequence[str]) -> list[str]:
    """Returns the names, with each repeat of an earlier name blanked."""
    first_at = {_folded(name): at for at, name in reversed([*enumerate(names)])}
    return [name if first_at[_folded(name)] == at else "" for at, name in enumerate(names)]


def fields_named(names: Sequence[str], options: ReadOptions) -> list[Field]:
    """Returns each column's field, matched exactly, or else ignoring case, then punctuation."""
    matched: dict[int, Field] = {}
    normalizers: list[Callable[[str], str]] = [str, str.casefold, _folded]
    for normalize in normalizers:
        taken = {field.name for field in matched.values()} if normalize is _folded else set()
        free = {normalize(f.name): f for f in reversed(options.fields) if f.name not in taken}
        keys = map(normalize, names)
        matched = {n: free[key] for n, key in enumerate(keys) if key in free} | matched
    fields = [matched.get(n) or _extra_field(name, n + 1) for n, name in enumerate(names)]
    if repeated := [name for name, times in Counter(f.name for f in fields).items() if times > 1]:
        raise UnreadableError(f"two columns are named {repeated[0]!r}.", "Rename one of them.")
    return fields


def _extra_field(name: str, number: int) -> Field:
    """Returns a field for a column outside the schema. A nameless one counts only if filled."""
    types = ANY if name else frozenset(["string"])
    return Field(name or f"column_{number}", types, None, False, False, "JSON")


def _folded(name: str) -> str:
    """Drops a name's case and punctuation. NULs stay, since they reveal a wrong encoding."""
    return re.sub(r"[^\w\0]+|_+", "", name.casefold()) or name.strip()
