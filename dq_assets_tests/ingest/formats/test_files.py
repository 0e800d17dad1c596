"""Files as people really save them."""

import bz2
import gzip
import io
import json
import lzma
import random
import subprocess
import sys
import tarfile
import zipfile
from datetime import UTC, date, datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dq_assets.ingest.formats import csv_rows, json_scanner, records
from dq_assets_tests.support.feeds import CLEAN, SALE, one_column
from dq_assets_tests.support.lab import ordered, shared_data

pytestmark = pytest.mark.slow

SALES = ordered(
    [("00123", "Café Zoë", 1234.5, date(2026, 4, 27), True), ("770", "B", 2.0, None, False)]
)
AS_JSON = [
    {
        "id": "00123",
        "shop_name": "Café Zoë",
        "amount": 1234.5,
        "sold_on": "2026-04-27",
        "paid": True,
    },
    {"id": "770", "shop_name": "B", "amount": 2, "paid": False},
]


def workbook():
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Sales")
    for row in (["Sales, April"], [], ["ID", "Shop Name", "Amount", "Sold on", "Paid"]):
        sheet.append(row)
    sheet.append(["00123", "Café Zoë", 1234.5, date(2026, 4, 27), True])
    sheet.append([770, "B", 2, None, False])
    book.save(saved)
    return saved.getvalue()


def parquet():
    saved = io.BytesIO()
    pq.write_table(pa.table(list(zip(*SALES, strict=True)), names=list(SALE["properties"])), saved)
    return saved.getvalue()


def zipped(text):
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", text)
    return saved.getvalue()


SAVED = {
    "clean.csv": CLEAN,
    "title.csv": "Sales, April\n,,,,\n\n" + CLEAN.replace("\n770", "\n,,,,\n\n770") + "\n\n",
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "sep.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "german.csv": CLEAN.replace(",", ";")
    .replace("1234.5", "1.234,50")
    .replace("2026-04-27", "27.04.2026"),
    "american.csv": CLEAN.replace("1234.5", '"1,234.50"').replace("2026-04-27", "4/27/2026"),
    "spaced.csv": CLEAN.replace(",", ", "),
    "header.csv": CLEAN.replace("id,shop_name,amount", "ID, Shop Name ,AMOUNT").replace(
        "true", "Yes"
    ),
    "trailing.csv": CLEAN.replace("\n", ",,\n"),
    "joined.csv": CLEAN.replace("770", CLEAN.split()[0] + "\n770"),
    "joined marks.csv": "\ufeff" + CLEAN.replace("770", f"\ufeff{CLEAN.splitlines()[0]}\n770"),
    "joined ends.csv": "\ufeff" + CLEAN.replace("770", f"\ufeff{CLEAN.splitlines()[0]}\r\n770"),
    "caption.csv": "Id,Amount\nS-1,13\n\n" + CLEAN,
    "near names.csv": "_id,amount %," + CLEAN.replace("\n", "\n,,", 2),
    "windows.csv": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "no mark.csv": CLEAN.encode("utf-16-le"),
    "twice.csv": CLEAN.replace("paid", "paid,paid").replace("e\n", "e,\n"),
    "array.jsonl": json.dumps(AS_JSON),
    "page.json": json.dumps({"count": 2, "links": [{"next": None}], "result": {"data": AS_JSON}}),
    "16.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl": AS_JSON,
    "lines.json": AS_JSON,
    "array.json": json.dumps(AS_JSON, indent=2, ensure_ascii=False).encode("utf-16"),
    "pretty.json": "\n".join(json.dumps(record, indent=2) for record in AS_JSON),
    "book.xlsx": workbook(),
    "table.parquet": parquet(),
    "table.parquet.gz": gzip.compress(parquet()),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(lab, name):
    lab.feed(SALE)
    lab.drop(name, SAVED[name])
    lab.ingest()
    assert (lab.records(), lab.sql("SELECT errors FROM dead_letters")) == (SALES, [])


def test_the_csv_spectrum_is_read_as_published(lab):
    folder = shared_data("csv-spectrum")
    expected = {path.stem: json.loads(path.read_text()) for path in folder.glob("json/*.json")}
    for name, rows in expected.items():
        lab.feed({"properties": {key: {"type": "string"} for key in rows[0]}}, name)
        lab.drop("it.csv", (folder / "csvs" / f"{name}.csv").read_bytes(), name)
    assert len(lab.ingest()) == 11
    for name, rows in expected.items():
        assert lab.records(name) == ordered(row.values() for row in rows), name


def test_a_semicolon_in_a_one_column_file_is_text(lab):
    one_column(lab, {"type": "string"}, "v\nplain\nthis; that\n")
    assert lab.records() == [("plain",), ("this; that",)]


def test_a_tsv_without_quoting_keeps_its_quotes(lab):
    lab.feed(SALE)
    lab.drop("a.tsv", 'amount\tid\n1\t"Big pipe\n2\tb\n3\tpipe 5"\n4\t"Big" one\n')
    lab.ingest()
    assert {row[0] for row in lab.records()} == {'"Big pipe', "b", 'pipe 5"', '"Big" one'}


def test_a_stray_byte_is_one_letter_where_utf8_is_stated(lab):
    content = b"v\ncaf\xe9\n" + "Zoë\nZoë\n".encode()
    one_column(lab, {"type": "string"}, content, csv={"encoding": "utf-8"})
    assert (lab.records(), lab.sql("SELECT reason FROM dead_letters")) == (
        [("Zoë",)] * 2,
        [("unreadable",)],
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("Muñoz", "cp1252"), ("Dvořák", "cp1250"), ("Москва", "cp1251"), ("東京", "cp932")],
)
@pytest.mark.parametrize("above", [0, 25_000])
def test_a_code_page_is_never_guessed_and_lands_once_it_is_stated(lab, text, encoding, above):
    content = ("v\n" + f"{'a' * 99}\n" * above + text).encode(encoding)
    refused = one_column(lab, {"type": "string"}, content)
    assert f"line {above + 2:,} is not UTF-8" in refused.failure.cause
    assert f"{text} in {encoding}" in refused.failure.cause
    assert "`csv.encoding`" in refused.failure.remedy
    lab.feed({"properties": {"v": {"type": "string"}}}, csv={"encoding": encoding})
    lab.ingest()
    assert lab.sql("SELECT v FROM orders WHERE v NOT LIKE 'a%'") == [(text,)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "v\nMüller".encode("utf-8-sig")),
        ("a.csv", "v\nMüller".encode("utf-16")),
        ("a.csv", "v\nMüller".encode("cp850")),
        ("a.jsonl", '{"v": "Müller"}'.encode()),
    ],
    ids=range(4),
)
def test_a_stated_encoding_gives_way_to_a_file_that_tells_its_own(lab, name, content):
    one_column(lab, {"type": "string"}, content, name, csv={"encoding": "cp850"})
    assert lab.records() == [("Müller",)]


NOON, TEXT = datetime(2026, 4, 27, 12), {"type": "string"}  # noqa: DTZ001


@pytest.mark.parametrize(
    ("schema", "column", "first"),
    [
        (TEXT, pa.array([b"abc", b"\xff"], pa.large_binary()), "abc"),
        (TEXT, pa.array([b"abc", b"\xff"]).dictionary_encode(), "abc"),
        (TEXT, pa.array([b"abc", b"\xff"]).view(pa.string()), "abc"),
        ({**TEXT, "contentEncoding": "base64", "maxLength": 4}, pa.array([b"ab", b"abcd"]), "YWI="),
        (TEXT, pa.array([None, float("nan")]), None),
        ({**TEXT, "format": "date"}, pa.array([NOON.replace(hour=0), NOON]), NOON.date()),
        ({**TEXT, "format": "date"}, pa.array([0, 2**31 - 1], pa.date32()), date(1970, 1, 1)),
        (
            {**TEXT, "format": "date-time"},
            pa.array([NOON, NOON.replace(month=10, day=25, hour=2)]),
            NOON.replace(hour=10, tzinfo=UTC),
        ),
        ({}, pa.array([[0], [2**31 - 1]], pa.list_(pa.date32())), '["1970-01-01"]'),
    ],
    ids=range(9),
)
def test_an_odd_parquet_value_is_a_letter_and_changes_no_other(lab, schema, column, first):
    pq.write_table(pa.table({"v": column}), saved := io.BytesIO())
    lab.save(timezone="Europe/Berlin")
    one_column(lab, schema, saved.getvalue(), "a.parquet")
    assert (lab.records(), lab.sql("SELECT origin FROM dead_letters")) == (
        [(first,)],
        [("inbox/orders/a.parquet:2",)],
    )


def test_joined_json_lines_may_keep_their_marks(lab):
    lines = '\ufeff{"v": 1}\n\ufeff{"v": 2}\n\ufeff{"v": 0.30000000000000004}\n'
    one_column(lab, {"type": "number"}, lines, "a.jsonl")
    assert lab.records() == [(0.30000000000000004,), (1,), (2,)]


def test_half_a_surrogate_pair_in_a_document_is_a_letter(lab):
    texts = ["🙂" * 30_000, "cut \ud83d", "x\ud83déy", "\\ud83d"]
    one_column(lab, TEXT, json.dumps([{"v": text} for text in texts]), "a.json")
    assert lab.records() == [(texts[3],), (texts[0],)]
    assert lab.sql("SELECT raw FROM dead_letters ORDER BY origin") == [
        (r'{"v": "cut \ud83d"}',),
        (r'{"v": "x\ud83d\u00e9y"}',),
    ]


def test_stray_quotes_are_not_followed_to_the_end_again_and_again(lab, monkeypatch):
    read, next_row = [], csv_rows._next_row
    monkeypatch.setattr(csv_rows, "_next_row", lambda *a: read.append(r := next_row(*a)) or r)
    lab.feed()
    lab.drop("a.csv", "num,price\n" + '1,12","x\n' * 2000 + "2,2\n")
    [ingested] = lab.ingest()
    assert (lab.records(), ingested.validity.invalid) == ([(2, 2)], 2000)
    assert sum(lines for *_, lines in read) < 20_000


@pytest.mark.parametrize("chunk", [1, 2, 3, 7])
def test_a_document_is_read_the_same_wherever_its_chunks_end(lab, monkeypatch, chunk):
    monkeypatch.setattr(json_scanner, "CHUNK", chunk)
    text = '{"n": -1.5e+10, "data": [{"v": 12.25}, {"v": "a\\"]"}, {"v": [1e3]}], "end": true}'
    one_column(lab, {}, text, "a.json", records="data")
    assert lab.records() == [('"a\\"]"',), ("12.25",), ("[1000]",)]


def test_a_record_with_a_list_of_its_like_stays_one_record(lab):
    lab.feed()
    lab.drop("a.json", '{"related": [{"num": 2, "price": 2}], "num": 1, "price": 1}')
    lab.drop("b.json", '{"count": 0, "data": []}')
    lab.ingest()
    assert (lab.records(), lab.letters()) == ([(1, 1)], [])


def test_each_page_of_an_api_gives_its_list(lab):
    lab.feed(records="page.items")
    lab.drop("a.jsonl", [{"page": {"items": [{"num": n, "price": n}]}} for n in (1, 2)])
    lab.drop("b.jsonl", [{"page": {"rows": []}}])
    assert "no list named page.items. Its lists are: page.rows" in str(lab.ingest()[1])
    assert lab.records() == [(1, 1), (2, 2)]


@pytest.mark.parametrize(
    "broken",
    [
        b'{"num": 2, "pri',
        b'{"num": 2, "price": NaN}',
        b'{"num": 2, "price": 1e999999999}',
        b'{"num": 2, "price": 1, "note": "\xff"}',
        b'{"num": 2, "price": 1, "note": "\\ud800"}',
        b"[" * 101 + b"]" * 101,
        b"[" * 100_000,
        b"\0\0\0",
    ],
    ids=range(8),
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_a_broken_line_is_one_dead_letter_and_the_rest_land(lab, broken, name):
    lab.feed()
    lab.drop(name, b'{"num": 1, "price": 1}\n' + broken + b'\n\n{"num": 3, "price": 3}')
    lab.ingest()
    assert lab.records() == [(1, 1), (3, 3)]
    assert lab.sql("SELECT reason, origin FROM dead_letters") == [
        ("unreadable", f"inbox/orders/{name}:2")
    ]


@pytest.mark.parametrize("broken", ["2", "2,2,2", '2,"2', '"2"x,2'])
def test_a_broken_row_is_one_dead_letter_and_the_rest_land(lab, broken):
    lab.feed()
    lab.drop("a.csv", f'num,price\n1,1\n{broken}\n3,3\n4,"4"\n')
    lab.ingest()
    assert lab.records() == [(1, 1), (3, 3), (4, 4)]
    assert lab.sql("SELECT reason, raw FROM dead_letters") == [("unreadable", broken)]


HOST = """
import csv, sys
csv.field_size_limit(10)
import dq_assets
[ingested] = dq_assets.Project(sys.argv[1]).ingest()
print(ingested.validity.valid, csv.field_size_limit())
"""


def test_a_long_cell_lands_and_the_hosts_field_size_limit_stays(lab):
    lab.feed({"properties": {"v": {"type": "string"}}})
    lab.drop("a.csv", f"v\n{'x' * 200_000}\n")
    host = subprocess.run([sys.executable, "-c", HOST, lab.folder], capture_output=True, text=True)
    assert host.stdout.split() == ["1", "10"], host.stderr
    assert lab.sql("SELECT length(v) FROM orders") == [(200_000,)]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_record_past_the_limit_is_refused_by_itself(lab, name):
    small = '{"v": "small"}' if name == "a.jsonl" else "v\nsmall"
    one_column(lab, {}, f"{small}\n{'x' * (records.MAX_RECORD + 3 * records.CHUNK)}\n", name)
    assert lab.sql("SELECT errors FROM dead_letters") == [([records.TOO_LONG],)]
    assert len(lab.records()) == 1


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("cut.csv.gz", gzip.compress(b"num,price\n" + b"1,1\n" * 9999)[:-9], "cannot be read"),
        ("cut.xlsx", workbook()[:900], "cannot be read as xlsx"),
        ("cut.parquet", parquet()[:-9], "cannot be read as Parquet"),
        ("cut.json", '[{"num": 1, "price": 1}, {"nu', "cannot be read as JSON"),
        ("russian.csv", "num,price,city\n1,1,Москва\n".encode("cp1251"), "encoding"),
        ("mixed.csv", 'num,price\n1,1.234\n2,"12,5"\n', "decimal"),
        ("bare.csv", "1,1\n2,2\n", "is a header"),
        ("twice.csv", "num,price $,price €\n1,1,2\n", "two columns could be the field 'price'"),
        ("statement.csv", "1,price\n2,2\n", "header: false"),
        ("two.json", '{"new": [{"num": 1}], "old": [{"num": 2}]}', "`records: '*'`"),
        ("error.json", '{"data": null, "message": "Slow down", "errors": []}', "an error message"),
        ("random.xlsx", random.Random(0).randbytes(500), "not a workbook"),
        ("page.xls", "<html><table><tr><td>num</td></tr></table>", "a web page"),
        ("more.json", '[{"num": 1, "price": 1}]\n{"num": 2}\n[]', "follows an array"),
        ("a.csv.xz", lzma.compress(b"num,price\n1,1\n"), "Unpack it"),
        ("a.csv.bz2", bz2.compress(b"num,price\n1,1\n"), "Unpack it"),
        ("a.tar.gz", gzip.compress(tarfile.TarInfo("a.csv").tobuf()), "Unpack it"),
        ("a.zip", zipped("num,price\n1,1\n"), "Unpack it"),
    ],
    ids=range(18),
)
def test_a_file_that_cannot_be_trusted_lands_nothing(lab, name, content, cause):
    lab.feed()
    lab.drop(name, content)
    result = lab.dq("ingest")
    assert (result.exit_code, cause in result.stdout) == (1, True)
    assert lab.sql("SELECT reason, origin FROM dead_letters") == [
        ("unreadable", f"inbox/orders/{name}")
    ]
    assert "orders" not in [table for (table,) in lab.sql("SHOW TABLES")]


@pytest.mark.parametrize(
    "name", ["clean.csv", "german.csv", "lines.jsonl", "book.xlsx", "table.parquet"]
)
def test_an_inferred_schema_takes_its_own_file(lab, name):
    schema = json.loads(lab.dq("schema", "infer", lab.drop(name, SAVED[name])).stdout)
    kinds = [inner.get("format", inner["type"]) for inner in schema["properties"].values()]
    assert kinds == ["string", "string", "number", "date", "boolean"]
    lab.feed(schema)
    lab.ingest()
    assert lab.records() == SALES
