"""Workbooks of several sheets: the origins and order of their rows, and the sheets left out."""

import pytest

from dq_assets_tests.support.feeds import book_of, saved
from dq_assets_tests.support.tables import STOCK, ingest_file, open_origins

HEADER = ["sku", "qty"]


def north_and_south(north, south):
    book = book_of([HEADER, *north], [HEADER, *south])
    book.worksheets[0].title, book.worksheets[1].title = "North", "O'South $1"
    return saved(book)


@pytest.mark.both_warehouses
def test_an_origin_names_the_sheet_and_its_own_row_and_later_sheets_win(lab):
    content = north_and_south([["A", 1], ["B", 1], ["C", "?"]], [["B", 2], ["C", 2], ["D", "?"]])
    ingest_file(lab, "a.xlsx", content, key="sku")
    north, south = "a.xlsx[sheet 1, North]", "a.xlsx[sheet 2, O'South $1]"
    assert open_origins(lab) == [f"{north}:4", f"{south}:4"]
    lab.project().replay(lab.project().dead_letters().export(), lambda raw: raw.replace("?", "9"))
    assert lab.sql("SELECT sku, qty, _dq_origin FROM orders ORDER BY 1") == [
        ("A", 1, f"inbox/orders/{north}:2"),
        ("B", 2, f"inbox/orders/{south}:2"),
        ("C", 2, f"inbox/orders/{south}:3"),
        ("D", 9, f"inbox/orders/{south}:4"),
    ]


def test_a_fixed_workbook_resolves_the_letter_of_its_second_sheet(lab):
    schema = {**STOCK, "required": HEADER}
    for qty in ("?", 4):
        content = north_and_south([["A", 1]], [["B", 2], ["D", qty]])
        ingest_file(lab, "a.xlsx", content, schema)
    assert ([sku for sku, *_ in lab.records()], open_origins(lab)) == (["A", "B", "D"], [])


def test_other_sheets_are_accounted_for_and_the_feed_may_choose(lab):
    book = book_of([HEADER, ["A", 1]], [HEADER, ["B", 2]], [["Read me"], ["Hi"]], [HEADER])
    book.worksheets[3].sheet_state = "hidden"
    content = saved(book)
    assert (
        "Left out: line 1 of the sheet 'Sheet3' (it is hidden); "
        "lines 1-2 of the sheet 'Sheet2' (it lacks the schema's header)."
    ) in str(ingest_file(lab, "a.xlsx", content))
    lab.feed(STOCK, "chosen", sheet="May")
    lab.drop("a.xlsx", content, "chosen")
    assert "no sheet 'May', only 'Sheet', 'Sheet1', 'Sheet2'" in str(lab.ingest())
    lab.feed(STOCK, "chosen", sheet="sheet1")
    assert "lines 1-2 of the sheet 'Sheet' (not in `sheet`)" in str(lab.ingest()[0])
    assert lab.records("chosen") == [("B", 2, None)]
