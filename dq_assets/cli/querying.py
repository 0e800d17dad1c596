"""`dq sql`."""

import csv
import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING

import click

from dq_assets.cli.render import show_table
from dq_assets.cli.shell import Shell, complain, json_option, pass_shell

if TYPE_CHECKING:
    import pyarrow as pa

_SHOWN = 1000


@click.command()
@click.argument("query")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Write CSV.")
@pass_shell
def sql(shell: Shell, query: str, as_json: bool, as_csv: bool) -> None:
    """Run one SELECT on the warehouse.

    \b
    Example: dq sql "SELECT * FROM _dq.ledger"
    """
    with shell.project.select(query) as reader:
        names, rows = reader.schema.names, _rows(reader)
        if as_json:
            _write_json(names, rows)
        elif as_csv:
            csv.writer(sys.stdout, lineterminator="\n").writerows(chain([names], rows))
        else:
            shown = islice(rows, _SHOWN if sys.stdout.isatty() else None)
            show_table(names, (["NULL" if v is None else v for v in row] for row in shown))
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


def _write_json(names: list[str], rows: Iterator[tuple[object, ...]]) -> None:
    from dq_assets.db.cells import json_text

    names = [f"{n}_{names[:i].count(n)}" if n in names[:i] else n for i, n in enumerate(names)]
    sys.stdout.write("[")
    for number, row in enumerate(rows):
        sys.stdout.write(f"{',' * bool(number)}\n  {json_text(dict(zip(names, row, strict=True)))}")
    sys.stdout.write("\n]\n")
