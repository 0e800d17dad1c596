"""Tells the notes under a table, such as its source or a disclaimer, from its last records."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile

from dq_assets.ingest.formats.records import Parsed, lines_named
from dq_assets.ingest.formats.shapes import filled, kind_of

_LONGEST = 100  # rows of notes, and of the records that they are compared with
_LABELLED = re.compile(r"(?:source|note)s?:", re.IGNORECASE)
# Signs of prose. Each counts only if no record above has it in its first cell.
_SIGNS = [re.compile(sign) for sign in (r"^\W.* ", r"\w:(?: |$)", r"(?:\S+\s+){3}\S", r" .*\.$")]


def split_off_notes(
    chunks: Iterable[list[Parsed]], width: int
) -> Iterator[tuple[list[Parsed], list[str]]]:
    """Yields the rows without the notes at their end, each chunk with a sentence on any notes."""
    above: list[Parsed] = []
    held: list[Parsed] = []  # the sparse rows at the end of what has been read
    for chunk in chunks:
        rows = held + chunk
        sparse = takewhile(lambda parsed: _is_sparse(parsed, width), reversed(rows[-_LONGEST:]))
        end = len(rows) - sum(1 for _ in sparse)
        above = [*above, *rows[max(end - _LONGEST, 0) : end]][-_LONGEST:]
        held = list(filter(_has_cells, rows[end:]))
        yield rows[:end], []
    if held:
        above = list(filter(_has_cells, above))
        starts = (n for n in range(len(held)) if _are_notes(held[n:], above + held[:n], width))
        start = next(starts, len(held))
        yield held[:start], [notes_left_out(held[start][0], held[-1][0])] if held[start:] else []


def notes_left_out(first: int, last: int) -> str:
    return f"The notes under the table, on {lines_named(first, last)}, did not land."


def _has_cells(parsed: Parsed) -> bool:
    return not isinstance(parsed[1], str) and bool(filled(parsed[1]))


def _is_sparse(parsed: Parsed, width: int) -> bool:
    _, row, _ = parsed
    if isinstance(row, str) or width < 2:
        return False
    return len(row) < width or 2 * len(filled(row)) <= width or bool(_LABELLED.match(str(row[0])))


def _are_notes(rows: Sequence[Parsed], above: Sequence[Parsed], width: int) -> bool:
    """Whether `rows` stand apart from the records above them, by a blank line or by their words."""
    cells = [filled(row) for _, row, _ in rows]
    first, is_short = str(cells[0][0]).strip(), len(rows[0][1]) < width
    if not above:
        return is_short and len(cells[0]) == 1 and " " in first and kind_of(first) == "text"
    *gaps, is_apart = (_has_gap(*pair) for pair in pairwise([*above, rows[0]]))
    if is_apart and not all(gaps or [False]):
        has_words = any(
            " " in str(c).strip() and kind_of(c) == "text" for row in cells for c in row
        )
        is_thinner = max(map(len, cells)) < min(len(filled(row)) for _, row, _ in above)
        if (has_words or (is_short and kind_of(first) == "text")) and is_thinner:
            return True
    if kind_of(first) != "text" or not (len(cells[0]) == 1 or _LABELLED.match(first)):
        return False
    column = [*rows[0][1]].index(cells[0][0])
    values = [str(row[column]).strip()[:500] for _, row, _ in above if column < len(row)]
    if " " in first and not {*map(kind_of, values)} & {"text"} and any(values):
        return True
    return any(sign.search(first[:500]) and not any(map(sign.search, values)) for sign in _SIGNS)


def _has_gap(upper: Parsed, lower: Parsed) -> bool:
    return lower[0] > upper[0] + 1 + upper[2].rstrip("\r\n").count("\n")
