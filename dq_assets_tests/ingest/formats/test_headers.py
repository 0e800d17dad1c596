"""Which row is the header, and which sheets hold records."""

import io

import openpyxl
import pytest

from dq_assets_tests.support.feeds import CLEAN, SALE


def test_rows_above_a_fuller_header_are_not_taken_for_titles(lab):
    lab.feed(SALE)
    lab.drop("a.csv", "id,amount\na,1\nid,amount,paid\nb,2,true\n")
    [ingested] = lab.ingest()
    assert (ingested.validity.valid, ingested.validity.invalid) == (1, 2)


@pytest.mark.parametrize(
    "content",
    [
        f"id,amount\na,1\n{CLEAN}",
        f"id,amount\na,1\nb,2\n\n{CLEAN}",
        "id,shop_name\na,b\nshop_name,id\nc,d\n",
        "id,shop_name\na,b\nid,sold_on\nc,2026-04-27\n",
    ],
    ids=range(4),
)
def test_a_file_of_two_unlike_tables_is_refused(lab, content):
    lab.feed(SALE)
    lab.drop("a.csv", content)
    [refused] = lab.ingest()
    assert (refused.outcome, "two headers" in refused.failure.cause) == ("refused", True)


def ingest_sheets(lab, *sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(saved)
    lab.feed(SALE)
    lab.drop("a.xlsx", saved.getvalue())
    lab.ingest()


def test_a_summary_is_a_letter_even_on_a_day_without_records_and_a_glossary_is_not(lab):
    glossary = [["Column", "Meaning", "Example"], ["id", "The sale's number", "00123"]]
    ingest_sheets(lab, [["id", "amount"], ["Total", 0]], [list(SALE["properties"])], glossary)
    assert (lab.records(), lab.sql("SELECT raw FROM dead_letters")) == (
        [],
        [('{"id": "Total", "amount": "0"}',)],
    )


@pytest.mark.parametrize("side", [["id", "amount"], ["id", "%", "paid", "%", "sold_on"]], ids=str)
def test_a_side_sheet_neither_lands_nor_stops_the_records(lab, side):
    ingest_sheets(lab, [list(SALE["properties"]), ["a", "B", 13]], [side, ["Total", 13]])
    assert [row[0] for row in lab.records()] == ["a"]
    assert lab.sql("SELECT count(*) FROM dead_letters WHERE raw LIKE '%Total%'") == [(1,)]


def test_rows_under_a_changed_header_or_past_its_end_are_letters_that_can_be_replayed(lab):
    ingest_sheets(lab, [["id", "amount"], ["a", 1], [7, 2, "x"]], [["id", "sum"], ["c", 3.5]])
    assert lab.sql("SELECT raw FROM dead_letters ORDER BY origin") == [
        ('{"id": "7", "amount": "2", "column_3": "x"}',),
        ('{"id": "c", "sum": "3.5"}',),
    ]
    project = lab.project()
    project.replay(project.dead_letters().export(), lambda raw: raw.replace("sum", "amount"))
    assert lab.sql("SELECT id, amount FROM orders ORDER BY id") == [("7", 2), ("a", 1), ("c", 3.5)]


def test_every_sheet_with_a_header_is_read_and_an_error_cell_is_no_value(lab):
    first = [["id", "amount"], ["a", 1], ["#N/A", 2]]
    ingest_sheets(lab, first, [["id", "amount", "paid"], ["b", 3, True], ["c", 4, "#DIV/0!"]])
    assert ([row[0] for row in lab.records()], len(lab.letters())) == (["a", "b"], 2)
