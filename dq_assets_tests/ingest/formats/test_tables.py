"""Which rows of a table are records, and what a workbook's cells really hold."""

import io
import json
import resource
import zipfile

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference

from dq_assets.ingest.formats import delimited, headers
from dq_assets_tests.support.feeds import book_of, order, outcomes, saved
from dq_assets_tests.support.tables import (
    INTEGER,
    NUMBER,
    STOCK,
    TEXT,
    as_file,
    ingest_file,
    open_origins,
)


@pytest.mark.parametrize(("schema", "kind"), [(INTEGER, int), (TEXT, str), (NUMBER, float)])
def test_sixteen_digit_keys_in_a_workbook_stay_exact(lab, schema, kind):
    keys = [4000123456789011, 4000123456789012, 4000123456789013]
    content = as_file([["id"], *([key] for key in keys)], "xlsx")
    ingest_file(lab, "a.xlsx", content, {"properties": {"id": schema}}, key="id")
    assert lab.records() == [(kind(key),) for key in keys]


@pytest.mark.parametrize("schema", [INTEGER, TEXT, NUMBER])
def test_a_number_too_long_for_a_cell_is_a_letter(lab, schema):
    content = as_file([["id"], [123456789012345678]], "xlsx")
    ingest_file(lab, "a.xlsx", content, {"properties": {"id": schema}})
    assert (lab.records(), open_origins(lab)) == ([], ["a.xlsx:2"])


def test_a_large_quantity_and_a_computed_fraction_land_as_shown(lab):
    ingest_file(lab, "a.xlsx", as_file([["price"], [6.02e23], [0.1 + 0.2]], "xlsx"))
    assert [row[2] for row in lab.records()] == [0.3, 6.02e23]


def test_an_integer_that_a_spreadsheet_abbreviated_is_a_letter(lab):
    ingest_file(lab, "a.csv", "qty,price\n4.00012E+15,1\n1e+03,4.00012E+15\n")
    assert (lab.records(), open_origins(lab)) == ([(None, 1000, 4.00012e15)], ["a.csv:2"])


def test_a_chart_sheet_and_an_error_cell_make_one_letter(lab):
    book, chart = book_of([["sku", "qty"], ["A", 1], ["B", "#DIV/0!"]]), BarChart()
    chart.add_data(Reference(book.worksheets[0], min_col=2, min_row=1, max_row=3))
    book.create_chartsheet().add_chart(chart)
    ingest_file(lab, "a.xlsx", saved(book))
    assert (lab.records(), open_origins(lab)) == ([("A", 1, None)], ["a.xlsx[sheet 1, Sheet]:3"])


def test_an_unexpected_error_in_one_file_stops_no_other(lab, monkeypatch):
    monkeypatch.setattr(delimited, "read", lambda *_: 1 / 0)
    lab.feed()
    lab.drop("a.csv", "num,price\n1,1\n")
    lab.drop("b.jsonl", [order(2)])
    assert (outcomes(lab.project().ingest()), lab.records()) == (["failed", "landed"], [(2, 1)])
    [problem] = lab.project().problems()
    assert "may quote data (ZeroDivisionError)" in problem.detail


def with_stray_cell(declared_size):
    book = book_of([["sku", "qty"], ["A", 1]])
    book.worksheets[0]["CQ1048576"] = "x"
    original, content = zipfile.ZipFile(io.BytesIO(saved(book))), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name in original.namelist():
            archive.writestr(name, original.read(name).replace(b"A1:CQ1048576", declared_size))
    return content.getvalue()


@pytest.mark.parametrize("declared_size", [b"A1:CQ1048576", b"A1:B2"])
def test_a_stray_cell_far_away_refuses_its_workbook_and_is_named(lab, declared_size):
    lab.feed(STOCK)
    lab.drop("a.xlsx", with_stray_cell(declared_size))
    with lab.spawn(
        "ingest", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
    ) as process:
        output, _ = process.communicate()
    assert (process.returncode, "reaches to CQ1048576" in output) == (1, True)


def test_an_empty_cell_that_is_formatted_is_no_stray(lab):
    book = book_of([["sku", "qty"], ["A", 1]])
    book.worksheets[0]["CQ1048576"].number_format = "0.00"
    assert ingest_file(lab, "a.xlsx", saved(book)).validity.valid == 1


def test_empty_cells_are_not_looked_at_one_by_one(lab, monkeypatch):
    looks, folded = [], headers.plain_name
    monkeypatch.setattr(headers, "plain_name", lambda name: looks.append(name) or folded(name))
    ingest_file(lab, "a.csv", "sku,qty\n" + ("," * 20_000 + "\n") * 150 + "A,1\n")
    assert lab.sql("SELECT sku, _dq_origin FROM orders") == [("A", "inbox/orders/a.csv:152")]
    assert len(looks) < 10_000


def test_a_header_past_the_limit_is_refused(lab):
    refused = ingest_file(lab, "a.csv", "sku,qty" + "," * 30_000 + "\nA,1\n")
    assert (refused.outcome, "20,000 columns" in str(refused)) == ("refused", True)


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_in_one_column_of_text_the_headers_word_is_a_value(lab, ending):
    content = as_file([["word"], ["alpha"], ["word"], ["beta"]], ending)
    ingest_file(lab, f"a.{ending}", content, {"properties": {"word": TEXT}})
    assert lab.records() == [("alpha",), ("beta",), ("word",)]


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_records_that_were_sorted_above_their_header_are_letters(lab, ending):
    rows = [["Stock", "April"], ["A", 1], ["sku", "qty"], ["z", 2]]
    ingest_file(lab, f"a.{ending}", as_file(rows, ending))
    assert open_origins(lab) == [f"a.{ending}:2"]
    lab.project().replay(lab.project().dead_letters().export())
    assert lab.records() == [("A", 1, None), ("z", 2, None)]


@pytest.mark.both_warehouses
@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_folders_give_their_values_to_equal_files(lab, ending):
    qty = {**INTEGER, "minimum": 0}
    schema = {"required": ["store"], "properties": {"store": TEXT, "year": INTEGER, "qty": qty}}
    lab.declare("feeds", "orders", path="inbox/orders/**", schema=schema)
    for store in ("a", "b%2Fc"):
        lab.drop(f"store={store}/year=2026/run=1/0.{ending}", as_file([["qty"], [1], [-2]], ending))
    assert (outcomes(lab.ingest()), lab.ingest()) == (["landed", "landed"], [])
    lab.project().replay(lab.project().dead_letters().export(), lambda _: {"qty": 2})
    assert lab.records() == [(store, 2026, qty) for store in ("a", "b/c") for qty in (1, 2)]


def test_a_files_own_value_wins_over_its_folders(lab):
    lab.declare("feeds", "orders", path="inbox/orders/**", schema=STOCK)
    lab.drop("sku=A/qty=__HIVE_DEFAULT_PARTITION__/0.jsonl", [{"sku": "B"}, {"price": 1}])
    lab.ingest()
    assert lab.records() == [("A", None, 1), ("B", None, None)]


def test_a_schema_is_inferred_around_an_error_cell(lab):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2], [2, "#DIV/0!"]):
        book.active.append(row)
    book.save(path := lab.folder / "sample.xlsx")
    assert (
        json.loads(lab.dq("schema", "infer", path).stdout)["properties"]["b"]["type"] == "integer"
    )


@pytest.mark.parametrize(
    ("line", "setting", "record"),
    [
        ("A,1", {"short_rows": True}, ("A", 1, None)),
        (r'"5\" C:\new",1,2', {"escape": "\\"}, ('5" C:\\new', 1, 2)),
    ],
)
def test_a_letter_names_the_setting_under_which_it_replays(lab, line, setting, record):
    ingest_file(lab, "a.csv", f"sku,qty,price\n{line}\nZ,9,9\n")
    [([error],)] = lab.sql("SELECT errors FROM dead_letters")
    assert f"`csv: {{{next(iter(setting))}: " in error
    lab.feed(STOCK, csv=setting)
    lab.project().replay(lab.project().dead_letters().export())
    assert set(lab.records()) == {record, ("Z", 9, 9)}


def test_a_number_shown_with_zeros_is_text_or_a_number_as_its_field_asks(lab):
    book = book_of([["sku", "qty"], [2134, 7], [21340001, 8]])
    formats = {"A2": "00000", "A3": "00000\\-0000", "B2": "000"}
    for cell, number_format in formats.items():
        book.worksheets[0][cell].number_format = number_format
    ingest_file(lab, "a.xlsx", saved(book))
    assert lab.records() == [("02134", 7, None), ("02134-0001", 8, None)]


def test_a_merged_cell_gives_its_value_to_each_row_and_makes_no_row(lab):
    book = book_of([["Stock"], ["sku", "qty"], ["A", 1], [None, 2], ["B", 3], [], ["C", 4]])
    for cells in ("A1:B1", "A3:A4", "A5:A6", "B5:B6"):
        book.worksheets[0].merge_cells(cells)
    ingest_file(lab, "a.xlsx", saved(book))
    assert [row[:2] for row in lab.records()] == [("A", 1), ("A", 2), ("B", 3), ("C", 4)]


def test_a_formula_without_a_saved_value_is_a_letter(lab):
    rows = [["sku", "qty"], ["A", 1], ["B", "=B2*2"], ['="C"', "=B2*3"]]
    ingest_file(lab, "a.xlsx", saved(book_of(rows)))
    assert (lab.records(), open_origins(lab)) == ([("A", 1, None)], ["a.xlsx:3", "a.xlsx:4"])


@pytest.mark.both_warehouses
def test_every_property_gets_a_column_and_may_be_the_key(lab):
    long = "How many days a week do you usually travel to your main place of work, é"
    names = [f"{long} 1?", f"{long} 2?", "qty", "QTY", "_dq_day", "two\nlines"]
    schema = {"properties": dict.fromkeys(names, INTEGER)}
    ingest_file(lab, "a.jsonl", [dict.fromkeys(names, 1)] * 2, schema, key=names[1])
    columns = [long[:63], f"{long[:61]}_2", "qty", "QTY_2", "dq_day", "two lines"]
    assert (lab.columns("orders")[:6], lab.records()) == (columns, [(1,) * 6])
