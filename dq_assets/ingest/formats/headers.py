"""The schema tells which row of a table is its header, and which field each column is."""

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


def header_score(row: Row, guide: ReadOptions) -> int:
    """How much a row looks like the header."""
    names = names_in(row)
    return len(names & {_folded(field.name) for field in guide.fields} if guide.fields else names)


def header_among(rows: Sequence[Row], guide: ReadOptions, best: int) -> int | None:
    """The first row that will do as a header. A fuller one further down must not hide the rest."""
    enough = max(min(best, 2), (best + 1) // 2)
    for position, row in enumerate(rows):
        score = header_score(row, guide)
        if score == best or (guide.fields and score >= enough and _has_required(row, guide)):
            _refuse_table_in(rows[:position], guide)
            return position
    return None


def is_short_header(row: Row, guide: ReadOptions) -> bool:
    """Whether a row has only names of fields. It may head records as well as a summary."""
    is_all_names = header_score(row, guide) == len(names_in(row)) > 1
    return bool(guide.fields) and is_all_names and _has_required(row, guide)


def _has_required(row: Row, guide: ReadOptions) -> bool:
    return {_folded(field.name) for field in guide.fields if field.required} <= names_in(row)


def _refuse_table_in(titles: Sequence[Row], guide: ReadOptions) -> None:
    """Names over one row of values, and then a gap, are a caption, as on a bank statement."""
    for position, row in enumerate(titles):
        filled = [bool(names_in(below)) for below in titles[position + 1 : position + 3]]
        if is_short_header(row, guide) and any(filled) and filled != [True, False]:
            raise two_headers(row)


def two_headers(row: Row) -> UnreadableError:
    return UnreadableError(
        f"it has two headers that differ. One is: {', '.join(map(str, row))[:200]}.",
        "Save each table as a file of its own.",
    )


def no_header(guide: ReadOptions) -> UnreadableError:
    names = ", ".join(field.name for field in guide.fields[:8])
    return UnreadableError(
        f"none of its first {HEADER_WITHIN} rows is a header with a field of the schema ({names}).",
        "Add the header, or set `csv: {delimiter: ...}` or `csv: {encoding: ...}` on the feed.",
    )


def names_in(row: Row) -> set[str]:
    return {_folded(str(cell)) for cell in {*row}} - {""}


def without_repeats(names: Sequence[str]) -> list[str]:
    """Each name once, and then blank."""
    first_attempts = {_folded(name): position for position, name in reversed([*enumerate(names)])}
    return [name if first_attempts[_folded(name)] == at else "" for at, name in enumerate(names)]


def fields_named(names: Sequence[str], guide: ReadOptions) -> list[Field]:
    """A field for each column. A name's case and marks count only where another name is closer."""
    found: dict[int, Field] = {}
    spellings: list[Callable[[str], str]] = [str, str.casefold, _folded]
    for spelled in spellings:
        taken = {field.name for field in found.values()} if spelled is _folded else set()
        free = {spelled(f.name): f for f in reversed(guide.fields) if f.name not in taken}
        found = {n: free[spelled(s)] for n, s in enumerate(names) if spelled(s) in free} | found
    fields = [found.get(n) or _unnamed(name, n + 1) for n, name in enumerate(names)]
    if repeated := [name for name, times in Counter(f.name for f in fields).items() if times > 1]:
        raise UnreadableError(f"two columns are named {repeated[0]!r}.", "Rename one of them.")
    return fields


def _unnamed(name: str, number: int) -> Field:
    """One that the schema does not name. With no name at all, it counts only where it is filled."""
    types = ANY if name else frozenset(["string"])
    return Field(name or f"column_{number}", types, None, False, False, "JSON")


def _folded(name: str) -> str:
    """NULs stay, since they tell of a wrong encoding."""
    return re.sub(r"[^\w\0]+|_+", "", name.casefold()) or name.strip()
