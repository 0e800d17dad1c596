"""A small file that stands for a vast one is refused before its content is in memory."""

import gzip
import io
import resource
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dq_assets.ingest.formats import content
from dq_assets_tests.support.feeds import book_of, saved, workbook_of
from dq_assets_tests.support.tables import STOCK, ingest_file

LONG = "x" * 32_000
REFUSAL = "more than 250 MB, and to more than 200 times the size of the file"


def workbook_sharing(text, rows):
    cell = b'<row r="%d"><c r="A%d" t="s"><v>0</v></c></row>'
    more = b"".join(cell % (n, n) for n in range(2, rows + 2)) + b"</sheetData>"
    original, made = zipfile.ZipFile(io.BytesIO(workbook_of([["sku"]]))), io.BytesIO()
    with zipfile.ZipFile(made, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{text}</t></si></sst>")
        for name in original.namelist():
            archive.writestr(name, original.read(name).replace(b"</sheetData>", more))
    return made.getvalue()


def parquet_of(column, **options):
    pq.write_table(pa.table({"sku": column}), made := io.BytesIO(), store_schema=False, **options)
    return made.getvalue()


def shared(text, rows):
    return pa.DictionaryArray.from_arrays(pa.array([0] * rows, pa.int32()), [text])


@pytest.mark.slow
def test_vast_files_are_refused_in_little_memory_and_the_next_one_lands(lab):
    lab.feed(STOCK)
    lab.drop("a.xlsx", workbook_sharing(LONG, 100_000))
    lab.drop("b.parquet", parquet_of(shared(LONG, 100_000)))
    lab.drop("c.parquet", parquet_of(pa.ListArray.from_arrays([0, 10**5], shared(LONG, 10**5))))
    lab.drop("d.csv.gz", gzip.compress(b"sku\n") + gzip.compress(f"{LONG}\n".encode() * 500) * 200)
    lab.drop("e.csv", "sku\nA\n")
    with lab.spawn(
        "ingest", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    ) as process:
        output, _ = process.communicate()
    assert (output.count(REFUSAL), lab.records()) == (4, [("A", None, None)]), output


def merged_workbook(text, rows):
    book = book_of([["sku", "qty"], [text, 1], *([None, 1] for _ in range(rows - 1))])
    book.worksheets[0].merge_cells(f"A2:A{rows + 1}")
    return saved(book)


def delta_parquet(text, rows):
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    return parquet_of(pa.array([text] * rows), **options)


@pytest.mark.parametrize("write", [workbook_sharing, merged_workbook, delta_parquet])
def test_a_repeated_text_lands_up_to_the_limit(lab, monkeypatch, write):
    monkeypatch.setattr(content, "MAX_EXPANDED", 10**6)
    monkeypatch.setattr(content, "MAX_EXPANSION", 1)
    assert ingest_file(lab, "a", write(LONG, 25)).validity.valid == 25
    assert (
        "its content expands to more than" in ingest_file(lab, "b", write(LONG, 40)).failure.cause
    )
