"""`dq sql`."""

import csv
import io
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, islice
from typing import TYPE_CHECKING

import click

from dq_assets.cli.render import complain, table_lines
from dq_assets.cli.shell import Shell, command, json_option
from dq_assets.cli.streams import write_result
from dq_assets.errors import UsageError

if TYPE_CHECKING:
    import pyarrow as pa

_SHOWN = 1000
# What a spreadsheet takes for the start of a formula, with the full-width forms of those signs.
_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")


@command
@click.argument("query")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print the result as CSV.")
@click.option(
    "--raw",
    is_flag=True,
    help="With --csv, do not put a ' before text that a spreadsheet would run as a formula.",
)
def sql(shell: Shell, query: str, as_json: bool, as_csv: bool, raw: bool) -> None:
    """Run one SELECT on the warehouse, and print the result.

    The query cannot change anything. A table with all its columns is the view NAME__wide. In a
    terminal, dq prints the first 1,000 rows. It prints all rows to a pipe or a file, and with
    --csv or --json.

    \b
    Example: dq sql "SELECT * FROM items__wide"
    Example: dq sql --csv "SELECT * FROM _dq.ledger" > ledger.csv
    """
    if raw and not as_csv:
        raise UsageError("--raw applies only to CSV.", "Add --csv, or leave --raw out.")
    with suppress(UnicodeError):  # under an ASCII locale, Python leaves other bytes undecoded
        query = query.encode("utf-8", "surrogateescape").decode("utf-8")
    with shell.project.select(query) as reader:
        names, rows = reader.schema.names, _rows(reader)
        if as_json:
            write_result(_json_parts(names, rows))
        elif as_csv:
            write_result(_csv_lines(chain([names], rows), raw))
        else:
            shown = islice(rows, _SHOWN if sys.stdout.isatty() else None)
            lines = table_lines(names, ([_text(value, "NULL") for value in row] for row in shown))
            write_result((f"{line}\n" for line in lines), sys.stdout.encoding)
            if next(rows, None) is not None:
                complain(f"These are the first {_SHOWN:,} rows. --csv and --json write them all.")


def _rows(reader: "pa.RecordBatchReader") -> Iterator[tuple[object, ...]]:
    for batch in reader:
        yield from zip(*map(_values, batch.columns), strict=True)


def _values(column: "pa.Array") -> list[object]:
    try:
        values = list(column.to_pylist())
    except (OverflowError, ValueError):  # a date past what Python can hold
        return list(column.cast("string").to_pylist())
    if str(column.type) == "month_day_nano_interval":
        return [v and f"P{v.months}M{v.days}DT{v.nanoseconds / 1e9:.15g}S" for v in values]
    return values


def _text(value: object, null: str = "") -> str:
    """A value for a table or CSV. Lists and structs are JSON."""
    match value:
        case None:
            return null
        case Decimal():
            return f"{value:f}"
        case list() | dict():
            from dq_assets.project.values import json_text

            return json_text(_with_hex(value))
    return str(_with_hex(value))


def _with_hex(value: object) -> object:
    match value:
        case bytes():
            return f"0x{value.hex()}"  # the prefix keeps a spreadsheet from reading a number
        case list() | tuple():
            return [_with_hex(item) for item in value]
        case dict():
            return {name: _with_hex(item) for name, item in value.items()}
    return value


def _csv_lines(rows: Iterable[Sequence[object]], raw: bool) -> Iterator[str]:
    # The writer quotes only the line breaks that its own line ending has, so it keeps CRLF.
    writer = csv.writer(line := io.StringIO())
    for row in rows:
        writer.writerow(
            f"'{v}" if not raw and isinstance(v, str) and _FORMULA.match(v) else _text(v)
            for v in row
        )
        yield line.getvalue().removesuffix("\r\n") + "\n"
        line.seek(0)
        line.truncate()


def _json_parts(names: list[str], rows: Iterator[tuple[object, ...]]) -> Iterator[str]:
    from dq_assets.project.values import json_text

    names = [f"{n}_{names[:i].count(n)}" if n in names[:i] else n for i, n in enumerate(names)]
    yield "["
    for number, row in enumerate(rows):
        text = json_text(dict(zip(names, row, strict=True)))
        yield f",\n  {text}" if number else f"\n  {text}"
    yield "\n]\n"
