"""A file's result accounts for each line, and only the feed's settings leave out notes."""

import json

import pytest

from dq_assets_tests.support.tables import (
    STOCK,
    TEXT,
    as_file,
    counts,
    ingest_each,
    ingest_file,
    open_origins,
)

REPORT = [
    ["Stock report"],
    [],
    ["sku", "qty", "price"],
    [None, "pcs", "EUR"],
    ["A", 1, 10],
    ["B", 2, 4.5],
    ["sku", "qty", "price"],
    ["C", 3, "?"],
    [],
    ["Total", 6, 14.5],
    ["Printed on 4 Jan 2027 16:05 by Jo"],
]
SETTINGS = {"skip_rows": ["pcs | EUR", "Printed on {date} by {text}"]}


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_the_result_accounts_for_every_line(lab, ending):
    lab.feed(STOCK, **SETTINGS)
    lab.drop(f"a.{ending}", as_file(REPORT, ending))
    [result] = json.loads(lab.dq("ingest", "--json").stdout)["files"]
    assert (result["valid"], open_origins(lab)) == (2, [f"a.{ending}:8"])
    assert [(part["reason"], part["count"], part["lines"]) for part in result["left_out"]] == [
        ("above the header", 1, [[1, 1]]),
        ("blank", 2, [[2, 2], [9, 9]]),
        ("the header", 2, [[3, 3], [7, 7]]),
        ("in `skip_rows`", 2, [[4, 4], [11, 11]]),
        ("a total", 1, [[10, 10]]),
    ]


def test_the_text_names_the_first_lines_and_counts_the_rest(lab):
    lab.feed(STOCK)
    lab.drop("a.jsonl", '{"qty": 1}\n\n' * 12)
    said = "All 12 are valid. Left out: lines 2, 4, 6, 8, 10, 12, 14, 16, 18, 20 and 2 more (blank)"
    assert said in lab.dq("ingest").stdout


def test_a_grown_file_accounts_for_the_lines_that_had_landed(lab):
    ingest_file(lab, "a.csv", "sku,qty\n\nA,1\n")
    grown = ingest_file(lab, "a.csv", "sku,qty\n\nA,1\n\nB,2\n")
    assert [str(part) for part in grown.left_out] == [
        "lines 1-3 (landed already)",
        "line 4 (blank)",
    ]


def test_a_last_row_that_reads_like_a_note_is_a_record_or_a_letter(lab):
    lasts = ["Printed on Canvas A2,5,29.99", "*NEW Blue mug,5,29.99", "Source: us,,", "Source: us"]
    results = ingest_each(lab, [f"sku,qty,price\nA,1,2\n{last}\n" for last in lasts])
    assert [counts(result) for result in results] == [(2, 0, 0)] * 2 + [(1, 1, 0)] * 2
    assert (
        "if the row is a note, add it to `skip_rows`" in results[-1].validity.samples[0].errors[0]
    )


def test_reordering_a_snapshot_deletes_no_key(lab):
    rows = ["*NEW Blue mug,5,29.99\n", "A,1,2\n"]
    for name, ordered in (("a.csv", rows), ("b.csv", rows[::-1])):
        ingest_file(lab, name, "".join(["sku,qty,price\n", *ordered]), mode="snapshot", key="sku")
    assert lab.records() == [("*NEW Blue mug", 5, 29.99), ("A", 1, 2)]


def test_a_pattern_matches_a_whole_row_and_no_placeholder_spans_cells(lab):
    rows = [
        "Printed on Monday,,",
        "Printed on Canvas,5,",
        "Page 2",
        "Page 2 print,,",
        "a.c",
        "abc,1,",
    ]
    patterns = ["Printed on {text}", "Page {number}", "a.c"]
    ingest_file(lab, "a.csv", "\n".join(["sku,qty,price", *rows, ""]), skip_rows=patterns)
    assert [sku for sku, *_ in lab.records()] == ["Page 2 print", "Printed on Canvas", "abc"]
    assert open_origins(lab) == []


def test_a_count_of_rows_is_a_mistake_that_says_what_to_write(lab):
    lab.feed(STOCK, skip_rows=1)
    result = lab.dq("ingest")
    assert (result.exit_code, "list the rows by their text" in result.stderr) == (2, True)


def test_records_of_text_that_were_sorted_above_their_header_are_letters(lab):
    schema = {"properties": dict.fromkeys(("name", "city", "land"), TEXT)}
    rows = "Staff\nAl,Bonn,DE\nBo,,NO\nname,city,land\nzoe,Rome,IT\n"
    ingest_file(lab, "a.csv", rows, schema)
    assert open_origins(lab) == ["a.csv:2", "a.csv:3"]


def test_records_below_a_long_run_of_blank_lines_are_not_taken_for_an_empty_file(lab):
    assert ingest_file(lab, "a.csv", "\n" * 300 + "sku,qty\nA,1\n").outcome == "refused"
