"""Guesses which rows of a sample table are not records, to draft `skip_rows` and `total`.

Those are rows of units or metadata under the header, and notes or a total under the records.
`dq init --feed` writes the guess down and shows it. Ingesting only obeys the settings.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, pairwise, takewhile

from dq_assets.ingest.formats import Batch
from dq_assets.ingest.formats.records import Parsed
from dq_assets.ingest.formats.row_patterns import DATE, NUMBER, row_text
from dq_assets.ingest.formats.shapes import filled, kind_of
from dq_assets.ingest.formats.totals import FOOTER, has_total_word
from dq_assets.scaffold.files.profiles import NULLS

_SAMPLED = 200  # rows at each end of a table
_MOST_METADATA = 50  # rows
_COLUMNS = 100  # that are looked at
_SENTENCE = 5  # words
# How a note begins, and a record does not.
_LABEL = re.compile(
    r"(?:data )?(?:source|note|footnote)s?:|[\w ]{1,30}:(?: \||$)|copyright (?:©|\(c\))"
    r"|(?:report )?(?:generated|exported|printed|created)(?: (?:on|at))?:? \{date\}"
    r"|(?:report )?(?:generated|exported|prepared) by\b|end of (?:file|report|data)\b"
    r"|[*†‡©]+(?: \w|\w+(?: \w+){3})|\(\{number\} rows?\b|page \{number\} of",
    re.IGNORECASE,
)
_REMARK = re.compile(r"# |[\w ]{1,30}: ")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.{0,6}[%°²³$€£].{0,6}|\w{1,4}/\w{1,4}|[kcmµ]?[gmlsvw]|kwh|[hk]?pa|ppm|pcs|units?"
    r"|eur|usd|gbp|chf|int(?:eger)?|float|number|date|y{4}.*",
    re.IGNORECASE,
)
_RULE = re.compile(r"[-=+| ]*[-=]{3}[-=+| ]*")  # under the header, from SQL clients
_VARYING = re.compile(rf"(?<!\w)(?:(?P<date>{DATE})|(?P<number>{NUMBER}))(?!\w)")


@dataclass
class NonRecords:
    """What was guessed of a file's tables. The trial of a total decides whether it is one."""

    skip_rows: list[str] = field(default_factory=list)
    total_lines: set[int] = field(default_factory=set)  # the rows that may be totals
    total_labels: set[str] = field(default_factory=set)  # their patterns; "" for no label
    under_total: list[str] = field(default_factory=list)  # patterns of the rows under them
    in_doubt: list[str] = field(default_factory=list)  # patterns of rows to ask the user about


class _Row:
    def __init__(self, parsed: Parsed) -> None:
        self.line, cells, text = parsed
        self.cells = [text] if isinstance(cells, str) else cells
        self.is_broken = isinstance(cells, str)
        self.last_line = self.line + text.rstrip("\r\n").count("\n")
        self.text = row_text(parsed)
        self.filled = len(filled(self.cells))
        self.is_one_text = " | " not in self.text
        self.kinds = ["" if str(c).strip() in NULLS else kind_of(c) for c in self.cells[:_COLUMNS]]


class _Columns:
    """What the columns of some records hold."""

    def __init__(self, rows: Sequence[_Row], width: int) -> None:
        """Rows of one text at the end may be notes, and do not count."""
        records = [*dropwhile(lambda row: row.is_one_text, reversed(rows))] or rows
        counts = [Counter[str]() for _ in range(min(width, _COLUMNS))]
        for row in records:
            for counter, kind in zip(counts, row.kinds, strict=False):
                counter.update([kind] if kind else [])
        usual = ((n, kind) for n, c in enumerate(counts) for kind in c if 2 * c[kind] > c.total())
        self.typed = {n: kind for n, kind in usual if kind != "text"}
        self._always_filled = {n for n, c in enumerate(counts) if c.total() == len(records)}
        self.short_rows = sum(len(row.cells) < width for row in records)

    def fits(self, row: _Row) -> list[int]:
        """Returns the columns of numbers, dates and the like in which the row has such a value."""
        return [n for n, kind in enumerate(row.kinds) if kind == self.typed.get(n)]

    def misfits(self, row: _Row) -> list[int]:
        """Returns those in which it has something else."""
        return [n for n, kind in enumerate(row.kinds) if kind and self.typed.get(n, kind) != kind]

    def gaps(self, row: _Row) -> set[int]:
        """Returns the columns that every record fills, and the row does not."""
        return self._always_filled - {n for n, c in enumerate(row.cells) if str(c).strip()}

    def is_lone_text(self, row: _Row) -> bool:
        """Whether a row is one text, and lacks a number or date that every record has."""
        return row.is_one_text and not self.fits(row) and bool(self.gaps(row) & self.typed.keys())


def find_non_records(batches: Iterable[Batch]) -> NonRecords:
    """Looks at both ends of a CSV file, or of each sheet, as it was read without a schema."""
    ends: dict[str, tuple[list[Parsed], deque[Parsed], int]] = {}
    for batch in (batch for batch in batches if batch.rows):
        width = len(filled(batch.layout["header"]))
        empty = (list[Parsed](), deque[Parsed](maxlen=_SAMPLED), width)
        first, last, _ = ends.setdefault(batch.layout.get("sheet", ""), empty)
        first += batch.rows[: _SAMPLED - len(first)]
        last.extend(batch.rows)
    found = NonRecords()
    for first, last, width in ends.values():
        top = [*map(_Row, first)]
        metadata = _metadata(top, width)
        found.skip_rows += [pattern_of(row.text) for row in metadata]
        lines = {row.line for row in metadata}
        among = (row for row in top if row.line < max(lines, default=0) and row.line not in lines)
        found.in_doubt += [row.text for row in among]
        _add_footer(found, [_Row(parsed) for parsed in last if parsed[0] not in lines], width)
    return found


def pattern_of(text: str) -> str:
    """Returns a row's pattern, which leaves its dates and numbers open if it has words too.

    A number in the first of several cells stays, since `SKU-{number}` would match other records.
    """
    if not re.search(r"[^\W\d_]", _VARYING.sub("", text)):
        return text

    def placeholder(match: re.Match[str]) -> str:
        if match["date"]:
            return "{date}"
        return match[0] if match.start() < text.find(" | ") else "{number}"

    return _VARYING.sub(placeholder, text)


def _metadata(rows: list[_Row], width: int) -> list[_Row]:
    """Returns the first rows, if they have words where the rows below have numbers or dates."""
    rules = [row for row in rows[:1] if width > 1 and _RULE.fullmatch(row.text)]
    rows = rows[len(rules) :]
    for count in range(min(len(rows) - 2, _MOST_METADATA) or 1, 0, -1):
        columns = _Columns(rows[count:], width)
        odd = [r for r in rows[:count] if not columns.fits(r) or 0 in columns.misfits(r)]
        is_block = 2 * len(odd) >= count and odd[0] is rows[0] and odd[-1] is rows[count - 1]
        if is_block and _are_metadata(odd, columns):
            return [*rules, *odd]
    return rules


def _are_metadata(rows: list[_Row], columns: _Columns) -> bool:
    """Whether rows are more than a record or two with one odd value, such as `pending`."""

    def words(row: _Row) -> list[str]:
        return (
            [] if columns.fits(row) else [str(row.cells[n]).strip() for n in columns.misfits(row)]
        )

    last = rows[-1]
    if columns.is_lone_text(last) and _REMARK.match(last.text):
        return True
    if len(rows) > 2:
        return bool(columns.misfits(last)) and any(map(words, rows))
    odd = words(last)
    return bool(
        odd and (odd[1:] or columns.gaps(last) - {*columns.typed} or _UNIT.fullmatch(odd[0]))
    )


def _add_footer(found: NonRecords, rows: list[_Row], width: int) -> None:
    """Adds the notes at the end of a table, and the last row with numbers if it may be a total."""
    if width < 2:
        return
    columns = _Columns(rows, width)
    sparse = takewhile(lambda row: _is_sparse(row, columns, width), reversed(rows[1:]))
    starts = range(len(rows) - len([*sparse]), len(rows))
    end = next((n for n in starts if _begins_notes(rows[n:], rows[:n], columns, width)), len(rows))
    found.skip_rows += [_note_pattern(row, columns) for row in rows[end:]]
    found.in_doubt += [
        pattern_of(row.text) for row in rows[starts.start : end] if columns.is_lone_text(row)
    ]
    _add_total(found, rows[:end], width)


def _add_total(found: NonRecords, rows: list[_Row], width: int) -> None:
    """Adds the last row with numbers if it may be a total, and the incomplete rows under it.

    It is passed over for a labelled row above it if it and all between are incomplete, like `VAT`.
    """
    fullest = max((row.filled for row in rows), default=0)
    incomplete = takewhile(lambda row: row.filled < fullest, reversed(rows[1:][-FOOTER:]))
    tail = range(max(len(rows) - len([*incomplete]) - 1, 1), len(rows))
    numbered = [n for n in tail if "number" in rows[n].kinds]
    labelled = [n for n in numbered if any(has_total_word(str(cell)) for cell in rows[n].cells)]
    for last in (labelled or numbered)[-1:]:
        if (label := _total_label(rows[last], rows[:last], width)) is not None:
            found.total_lines.add(rows[last].line)
            found.total_labels.add(pattern_of(label))
            above = _Columns(rows[:last], width)
            below = (row for row in rows[last + 1 :] if above.gaps(row) or above.misfits(row))
            found.under_total += [_note_pattern(row, above) for row in below]


def _is_sparse(row: _Row, columns: _Columns, width: int) -> bool:
    """Whether a row may be a note. One that fills each column as a record does is never a note."""
    if row.is_one_text and not columns.fits(row):
        return True
    if row.filled >= width and not columns.misfits(row):
        return False
    return _has_label(row, columns, width) or (len(row.cells) < width and not columns.fits(row))


def _has_label(row: _Row, columns: _Columns, width: int) -> bool:
    is_alone_short = len(row.cells) < width and columns.short_rows < 2
    is_short_total = is_alone_short and has_total_word(str(row.cells[0]))
    return is_short_total or _LABEL.match(pattern_of(row.text)) is not None


def _begins_notes(rows: list[_Row], above: list[_Row], columns: _Columns, width: int) -> bool:
    """Whether sparse rows cannot be records of the table above them. In doubt they are records.

    After a label, anything is a note. So are words in a column of numbers or dates, and a sentence
    that lacks them. After a blank line, so are a short row and any sentence.
    """
    row = rows[0]
    if _has_label(row, columns, width):
        return True
    if row.is_broken or next(filter(None, row.kinds), "") != "text":
        return False
    words = len(row.text.split()) + 2 * (len(row.cells) < width and not columns.short_rows)
    if columns.is_lone_text(row) and (words >= _SENTENCE or _REMARK.match(row.text)):
        return True
    *gaps, is_apart = (b.line > a.last_line + 1 for a, b in pairwise([*above, row]))
    if not is_apart or (gaps and all(gaps)):
        return bool(columns.misfits(row)) and " " in row.text and row.is_one_text
    has_sentence = max(len(other.text.split()) for other in rows) >= _SENTENCE
    return bool(columns.misfits(row)) or has_sentence or len(row.cells) < width


def _note_pattern(row: _Row, columns: _Columns) -> str:
    """Returns a note's pattern. It leaves a name open only where no valid record could match."""
    pattern = pattern_of(row.text).replace("{number} rows)", "{number} row{text})")
    if columns.is_lone_text(row):
        return re.sub(r"(?i)(?<=ed by)(:? ).+", r"\1{text}", pattern)
    return pattern


def _total_label(row: _Row, above: list[_Row], width: int) -> str | None:
    """Returns the label of a row that may be a total, "" if it has none, or None for a record."""
    cells = zip(row.cells, row.kinds, strict=False)
    texts = [" ".join(str(cell).split()) for cell, kind in cells if kind == "text"]
    if labels := [*filter(has_total_word, texts)]:
        return labels[0]
    columns = _Columns(above, width)
    has_gaps = bool(columns.gaps(row)) and (len(above) > 2 or not texts)
    return "".join(texts) if len(texts) < 2 and (has_gaps or columns.misfits(row)) else None
