"""Generated tables, in every format and dialect, land whole and unaltered as `infer` says."""

import csv
import gzip
import io
import json
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dq_assets.outputs.schemas import schema_text
from dq_assets.scaffold.files.inference import infer
from dq_assets_tests.support.feeds import workbook_of

pytestmark = pytest.mark.slow

NAMES = ["id", "Name", "name", "Change", "Change %", "Größe (m²)", "a, b", "x; y", "Q" * 73, "東京"]
WORDS = [
    "bolt",
    "Zoë",
    'say "hi"',
    "a, b",
    "c; d",
    "two\nlines",
    "C:\\new",
    "NO",
    "x|y",
    " pad",
    "東京",
]
VALUES = {
    "integer": lambda r: r.randint(-(10 ** r.randint(1, 9)), 10 ** r.randint(1, 9)),
    "number": lambda r: r.randint(-(10**8), 10**8) / 100,
    "code": lambda r: r.choice(
        [f"0{r.randint(10, 9999)}", f"{r.randint(1, 99)}E{r.randint(1, 9)}"]
    ),
    "text": lambda r: f"{r.choice(WORDS)}{r.randint(0, 10**6)}x",
    "boolean": lambda r: r.random() < 0.5,
    "date": lambda r: date(2026, 1, 1) + timedelta(r.randint(0, 400)),
    "instant": lambda r: (
        datetime(2026, 1, 1, tzinfo=UTC) + timedelta(0, 2 * r.randint(0, 10**7) + 1)
    ),
}


@dataclass
class Table:
    names: list
    rows: list

    @classmethod
    def random(cls, r):
        names = r.sample(NAMES, r.randint(2, 6))
        kinds = ["integer", *r.choices(list(VALUES), k=len(names) - 1)]
        gaps = [0, *r.choices([0, 0.3], k=len(names) - 1)]
        cells = list(zip(kinds, gaps, strict=True))
        rows = [[VALUES[kind](r) for kind in kinds]]
        rows += [
            [None if r.random() < gap else VALUES[k](r) for k, gap in cells]
            for _ in range(r.randint(1, 30))
        ]
        return cls(names, rows)

    def records(self):
        return [dict(zip(self.names, row, strict=True)) for row in self.rows]

    def framed(self, r, rows):
        """The rows under a header, perhaps with titles and notes."""
        header = ["", *self.names[1:]] if r.random() < 0.2 else self.names
        titles = r.choice([[], [], [["Stock report"]], [["Stock, April"], [], ["Made by: Jo"], []]])
        notes = r.choice([[], [], [[], ["Source: our tills"]], [["* Figures are provisional."]]])
        return [*titles, header, *rows, *notes]


def as_csv(r, table):
    """Returns the name, the content, and how a date is written."""
    delimiter, null = r.choice(",;\t|"), r.choice(["", "", "NULL", "\\N"])
    marks = r.choice([",.", ".,"] if delimiter == ";" else [",."])
    group, negative = r.choice(["", ","]), r.choice(["-{}", "-{}", "({})", "{}-"])
    dates = r.choice(["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"])

    def written(value):
        match value:
            case None:
                return null
            case float():
                text = f"{abs(value):{group}.2f}".translate(str.maketrans(",.", marks))
                return negative.format(text) if value < 0 else text
            case datetime():
                return f"{value:%Y-%m-%d %H:%M:%S}"
            case date():
                return value.strftime(dates)
        return str(value)

    rows = table.framed(r, [list(map(written, row)) for row in table.rows])
    if r.random() < 0.3:
        rows = [[*row, *[""] * (len(table.names) - len(row))] for row in rows]
    quoting, ending = r.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), r.choice(["\n", "\r\n"])
    text = io.StringIO(newline="")
    text.write(f"sep={delimiter}{ending}" if r.random() < 0.1 else "")
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(rows)
    return "a.csv", text.getvalue().encode(r.choice(["utf-8", "utf-8-sig", "utf-16"])), dates


def as_json(r, table):
    records, shape = table.records(), r.choice(["lines", "array", "envelope"])
    options = {"default": lambda value: value.isoformat(), "ensure_ascii": r.random() < 0.5}
    if shape == "lines":
        text = "".join(json.dumps(record, **options) + "\r\n" for record in records)
    else:
        document = records if shape == "array" else {"n": 1, "page": {"data": records}}
        text = json.dumps(document, indent=r.choice([None, 2]), **options)
    return r.choice(["a.json", "a.jsonl"] if shape != "envelope" else ["a.json"]), text.encode(), ""


def as_workbook(r, table):
    rows = [
        [v.replace(tzinfo=None) if type(v) is datetime else v for v in row] for row in table.rows
    ]
    return "a.xlsx", workbook_of([["Read me"]], table.framed(r, rows)), ""


def as_parquet(r, table):
    pq.write_table(pa.Table.from_pylist(table.records()), saved := io.BytesIO())
    return "a.parquet", saved.getvalue(), ""


@pytest.mark.parametrize("seed", range(12))
def test_a_generated_table_lands_whole_and_unaltered(lab, seed):
    r, expected = random.Random(seed), {}
    for number, write in enumerate([as_csv] * 5 + [as_json, as_workbook, as_parquet]):
        table, feed = Table.random(r), f"feed{number}"
        name, content, dates = write(r, table)
        if r.random() < 0.1:
            name, content = f"{name}.gz", gzip.compress(content)
        inferred = infer(lab.drop(name, content, feed), {}, ZoneInfo("UTC"))
        lab.feed(json.loads(schema_text(inferred.schema)), feed, **inferred.settings)
        if any("may be 202" in note for note in inferred.notes):  # no date shows the order
            table.rows = [
                [v.strftime(dates) if type(v) is date else v for v in row] for row in table.rows
            ]
        expected[feed] = table.rows
    lab.ingest()
    assert lab.sql("SELECT name, errors FROM dead_letters") == []
    line = "CAST(split_part(_dq_origin, ':', -1) AS INTEGER)"
    for feed, rows in expected.items():
        landed = lab.sql(
            f"SELECT COLUMNS(lambda c: NOT starts_with(c, '_dq_')) FROM {feed} ORDER BY {line}"
        )
        assert [[None if v == "" else v for v in row] for row in landed] == rows, feed
