"""Says what an inferred schema assumes, and why a column that looks typed has stayed text."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from dq_assets.ingest.formats import Batch
from dq_assets.ingest.formats.row_patterns import row_text
from dq_assets.ingest.formats.shapes import kind_of
from dq_assets.scaffold.files.column_types import TEXT, Reading, Rules, table_candidates
from dq_assets.scaffold.files.profiles import ColumnProfile, Profile
from dq_assets.scaffold.project_file import flow

_SHORT_YEAR = re.compile(r" *\d\d?([/.-])(\d\d?|[A-Za-z]{3})\1\d\d(?: .*)?")


Read = Callable[[Reading], Iterable[Batch]]  # reads the sample without a schema


def notes_on_types(
    profile: Profile, types: Mapping[str, Rules], reading: Reading, read: Read
) -> Iterator[str]:
    if not types:
        yield "The records are not all objects, so each is loaded whole into the column _dq_extra."
    if not profile.is_table:
        return
    if reading.csv.get("header") is None and all(rules == TEXT for rules in types.values()):
        yield (
            'The first row is taken as the header. If it is a record, add --set "csv: {header: '
            'false}".'
        )
    if reading.csv.get("short_rows"):
        yield "Some rows have fewer cells than the header. The missing cells are taken as empty."
    for name, column in profile.columns.items():
        if types[name] == TEXT and column.values:
            yield from _why_text(name, column, reading, read)
        elif reading.delimiter == "," and types[name].get("type") in ("integer", "number"):
            for text in [value for value in column.values if "," in str(value)][:1]:
                [number] = reading.parse(types[name], [text])
                yield (
                    f"{name}: {text!r} is read as {number}. If it is a list, change the field's "
                    "type to string."
                )


def notes_on_skip_rows(drafted: Sequence[str], in_doubt: Sequence[str]) -> Iterator[str]:
    """Offers the other answer for the rows that were left out, and for those that nearly were."""
    if drafted:
        yield (
            "The rows in `skip_rows` do not look like records. If they are records, "
            'add --set "skip_rows: []".'
        )
    if others := [pattern for pattern in in_doubt if pattern not in drafted]:
        option = _option("skip_rows", [*dict.fromkeys([*drafted, *others])])
        yield f"If rows like {others[0][:40]!r} are not records, add {option}."


def _why_text(name: str, column: ColumnProfile, reading: Reading, read: Read) -> Iterator[str]:
    years = [_SHORT_YEAR.fullmatch(str(value)) for value in column.values]
    odd = [value for value in column.values if kind_of(value) not in ("number", "date")]
    if all(years) and (first := years[0]):
        parts = ["%m", "%d"] if first[1] == "/" else ["%d", "%m" if first[2].isdecimal() else "%b"]
        yield (
            f"{name} stays text, since {first[0]!r} has a short year. For dates, add a format, "
            f"""as in --set "csv: {{date_format: '{first[1].join([*parts, "%y"])}'}}"."""
        )
    elif column.nulls and table_candidates(replace(column, nulls=set()), reading) != [TEXT]:
        nulls = flow(sorted(column.nulls))
        yield (
            f"{name} stays text. If {nulls} means no value in every column, "
            f'add --set "csv: {{nulls: {nulls}}}".'
        )
    elif odd and 2 * len(odd) <= len(column.values) and not column.is_code:
        yield f"{name} stays text because of {str(odd[0])[:40]!r}." + _answers(
            name, odd[0], reading, read
        )


def _answers(name: str, value: object, reading: Reading, read: Read) -> str:
    """Offers the settings under which an odd value would not decide its column's type."""
    for batch in read(reading):
        records = zip(batch.lines, batch.records, strict=True)
        lines = {line for line, record in records if record.get(name) == value}
        for row in (row for row in batch.rows if row[0] in lines):
            skip_rows = [*reading.settings.get("skip_rows", ()), row_text(row)]
            nulls = [*reading.csv.get("nulls", ()), str(value).strip()]
            return (
                f" If that means no value, add {_option('csv', {'nulls': nulls})}."
                f" If its row is not a record, add {_option('skip_rows', skip_rows)}."
            )
    return ""


def _option(key: str, value: object) -> str:
    """Returns a setting as an option that can be pasted into a shell, whatever text it quotes."""
    setting = f"{key}: {flow(value)}"
    return f"--set {shlex.quote(setting)}" if {*setting} & {*'"$`\\!'} else f'--set "{setting}"'
