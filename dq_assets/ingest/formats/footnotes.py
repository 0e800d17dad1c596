"""Tells the notes under a table, such as its source or a disclaimer, from its last records."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile

from dq_assets.ingest.formats.records import Parsed, lines_named
from dq_assets.ingest.formats.shapes import filled, kind_of

_LONGEST = 100  # rows of notes, and of the records that they are compared with
_SENTENCE = 5  # words
# How a note begins, and a record does not.
_LABEL = re.compile(
    r"(?:data )?(?:source|note|footnote)s?:|(?:generated|exported|printed) (?:on|by|at)\b"
    r"|[*†‡©]+ ?\w+ \w|\* \w|\(\d+ rows?\b|copyright (?:©|\(c\))",
    re.IGNORECASE,
)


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
    """Whether a row may be a note: it is short, has one text, or begins with a label."""
    _, row, _ = parsed
    if isinstance(row, str) or width < 2:
        return False
    texts = [str(cell) for cell in filled(row)]
    is_one_text = all(text.startswith(" ") for text in texts[1:])  # a sentence, cut at its commas
    return len(row) < width or is_one_text or _LABEL.match(texts[0]) is not None


def _are_notes(rows: Sequence[Parsed], above: Sequence[Parsed], width: int) -> bool:
    """Whether sparse rows cannot be records of the table above them. In doubt they are records.

    After a label, anything is a note. So are words in a column of numbers or dates. After a blank
    line, so are a short row and a sentence.
    """
    _, row, _ = rows[0]
    first = filled(row)[0]
    if _LABEL.match(text := str(first).strip()):
        return True
    if kind_of(first) != "text" or not above:
        return False
    column = [*row].index(first)
    kinds = {kind_of(other[column]) for _, other, _ in above if column < len(other)} - {""}
    is_misplaced = bool(kinds) and "text" not in kinds
    *gaps, is_apart = (_has_gap(*pair) for pair in pairwise([*above, rows[0]]))
    if not is_apart or (gaps and all(gaps)):
        return is_misplaced and " " in text and len(filled(row)) == 1
    words = max(len(" ".join(map(str, other)).split()) for _, other, _ in rows)
    return is_misplaced or words >= _SENTENCE or (len(row) < width and len(filled(row)) == 1)


def _has_gap(upper: Parsed, lower: Parsed) -> bool:
    return lower[0] > upper[0] + 1 + upper[2].rstrip("\r\n").count("\n")
