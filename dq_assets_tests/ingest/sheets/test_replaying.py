"""A mended sheet comes back by `dq replay` or through the inbox, whatever was done to its rows."""

from datetime import date

import pytest

from dq_assets_tests.support.feeds import order, outcomes, workbook_of
from dq_assets_tests.support.lab import ORDER
from dq_assets_tests.support.sheets import (
    as_csv,
    as_workbook,
    exported,
    replayed,
    rows_in,
    table_of,
)

pytestmark = pytest.mark.slow


def with_letters(lab, name="orders", path="inbox/orders/*.jsonl", **spec):
    lab.declare("feeds", name, path=path, schema=ORDER, **spec)
    folder, _, pattern = path.removeprefix("inbox/").rpartition("/")
    records = [order(1), order(2, "$2"), order(3, "$3"), order(4, "$4")]
    lab.drop(pattern.replace("*", "monday"), records, folder)
    lab.ingest()
    return rows_in(exported(lab, name))


def open_letters(lab):
    return lab.sql("SELECT origin, errors[1] FROM dead_letters WHERE status = 'open' ORDER BY 1")


@pytest.mark.both_warehouses
def test_a_sheet_is_sent_half_done_and_then_sorted_and_finished(lab):
    with_letters(lab)
    done = lab.dq("dead-letters", "export", "--output", path := lab.folder / "out.csv")
    assert done.stdout == f"Wrote 3 dead letters to {path}.\n"
    two, three, four = rows_in(path)
    path.write_text(as_csv([two | {"price": 2}, three | {"price": -3}, order(5, 5), order(6, "?")]))
    tried = lab.dq("replay", path, "--dry-run").stdout
    assert tried.startswith("1 would be replayed, 1 added, 2 still invalid")
    assert (lab.records(), len(open_letters(lab))) == ([(1, 1)], 3)
    assert [lab.dq("replay", path, day=1).exit_code for _ in range(2)] == [1, 1]
    assert (lab.records(), len(open_letters(lab))) == ([(1, 1), (2, 2), (5, 5)], 3)

    finished = [two | {"price": 2.0}, three | {"price": 3}, four | {"price": 4}]
    header, *rows = table_of([*finished, order(5, 5.0), order(5, 5), order(6, 6)])
    mixed = [["Mended on Tuesday"], [], rows[5], rows[2], header, *rows[:2], [], *rows[3:5]]
    lab.drop("any name.xlsx", workbook_of([row[::-1] for row in mixed], [["my notes"]]))
    [ingested] = lab.ingest(2)
    assert str(ingested).endswith(
        "2 replayed, 2 added, 0 still invalid, 0 cannot be replayed, 2 skipped."
    )
    assert lab.records() == [(1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (5, 5), (6, 6)]
    assert lab.sql("SELECT max(_dq_day) FROM orders WHERE num < 5") == [(date(2026, 4, 27),)]
    assert (open_letters(lab), lab.ingest(3)) == ([], [])
    assert lab.status("orders", 3).last_period == "2026-04-27"


def test_a_sheet_is_never_a_snapshot(lab):
    rows = with_letters(lab, path="inbox/orders/*", mode="snapshot", key="num")
    mended = [rows[0] | {"price": 2}, order(9, 9)]
    lab.drop("a.jsonl", as_csv(mended).replace("_dq_letter", "_DQ_LETTER ").replace(",", ", "))
    lab.drop("b.csv", as_csv([{k: v for k, v in mended[0].items() if k != "_dq_letter"}]))
    assert outcomes(lab.ingest(1)) == ["replayed", "refused"]
    assert lab.records() == [(1, 1), (2, 2), (9, 9)]
    lab.drop("b.csv", as_csv([rows[1] | {"price": 3}]))
    lab.ingest(1)
    assert [origin for origin, _ in open_letters(lab)] == ["inbox/orders/monday:4"]
    lab.drop("tuesday.csv", "num,price,note\n7,7,_dq_letter\n8,num,_dq_errors\n")
    lab.ingest(2)
    lab.drop("late.csv", as_csv([*mended, rows[2] | {"price": 4}]))
    lab.ingest(2)
    assert lab.records() == [(7, 7)]


def test_in_an_inbox_a_sheet_closes_only_that_feeds_letters(lab):
    own, other = with_letters(lab), with_letters(lab, "refunds", "inbox/refunds/*", sensitive=True)
    neighbour = with_letters(lab, "returns", "inbox/orders/*.csv.json")
    lab.drop("1.csv", as_csv([other[0] | {"price": 12345}, order(8)]))
    lab.drop("2.csv", as_csv([own[0] | {"price": 2}, other[0] | {"price": 12345}]))
    lab.drop("3.csv", as_csv([neighbour[0] | {"price": 2}, order(9)]))
    lab.drop("no sheet.csv", "num,price\n7,7\n")
    assert [(i.name, i.outcome) for i in lab.ingest(1)] == [
        *(("orders", outcome) for outcome in ("refused", "replayed", "known")),
        *(("returns", outcome) for outcome in ("refused", "known", "replayed")),
        ("(inbox)", "no_schema"),
    ]
    assert [lab.records(name) for name in ("orders", "refunds", "returns")] == [
        [(1, 1), (2, 2)],
        [(1, 1)],
        [(1, 1), (2, 2), (9, 1)],
    ]
    assert "12345" not in str(lab.sql("SELECT raw, errors FROM dead_letters"))
    assert lab.ingest(1) == []


def test_rows_that_fit_no_letter_land_nowhere_and_are_not_lost(lab):
    two, three, four = (row | {"price": 1} for row in with_letters(lab))
    rows = [two, two | {"num": 20}, three | {"_dq_letter": "typo"}, four, four]
    lab.drop("a.csv", as_csv(rows) + "7,7\r\n8,12")
    lab.ingest(1)
    assert lab.records() == [(1, 1), (4, 1), (7, 7)]
    assert [(origin.removeprefix("inbox/orders/"), e[:21]) for origin, e in open_letters(lab)] == [
        ("a.csv:4", "there is no dead lett"),
        ("a.csv:8", "the file ends in this"),
        ("monday.jsonl:2", "two different rows ha"),
        ("monday.jsonl:3", 'price: "$3" is not of'),
    ]


@pytest.mark.both_warehouses
def test_an_edit_that_comes_too_late_is_not_passed_over(lab):
    two, three, four = with_letters(lab)
    replayed(lab, as_csv([row | {"price": 1} for row in (two, three, four)]))
    late = as_csv([two | {"price": 20}, three | {"price": "1.0"}, four])
    *skipped, (outcome, why) = replayed(lab, late)
    assert (skipped, outcome) == ([("skipped", "it is replayed.")] * 2, "refused")
    assert "with other values" in why
    for name in ("late.csv", "again.csv"):
        lab.drop(name, late)
        lab.ingest(1)
    assert open_letters(lab) == [("inbox/orders/late.csv:2", why.rstrip("."))]
    assert lab.records() == [(1, 1), (2, 1), (3, 1), (4, 1)]


def test_a_row_that_may_be_there_already_is_not_added(lab):
    with_letters(lab)
    lab.drop("tuesday.jsonl", [order(5, "?")])
    lab.ingest(1)
    two, three, _, five = (row | {"price": 1} for row in rows_in(exported(lab)))
    lost = three | {"_dq_letter": ""}
    lab.drop("half.csv", as_csv([two, order(9), lost]))
    lab.drop("rest.csv", as_csv([five, order(9)]))
    lab.ingest(2)
    assert lab.records() == [(1, 1), (2, 1), (5, 1), (9, 1)]
    errors = dict(open_letters(lab))
    assert "has lost its _dq_letter" in errors["inbox/orders/half.csv:4"]
    assert "another sheet has added" in errors["inbox/orders/rest.csv:3"]
    lab.drop("half.csv", as_csv([two, order(9), lost | {"_dq_errors": ""}]))
    lab.ingest(2)
    assert lab.records() == [(1, 1), (2, 1), (3, 1), (5, 1), (9, 1)]
    assert "inbox/orders/half.csv:4" not in dict(open_letters(lab))


def test_an_old_sheet_brings_back_no_forgotten_key(lab):
    two, *_ = with_letters(lab, key="num")
    lab.project().forget("orders", 2, 9)
    results = replayed(lab, as_workbook([two | {"price": 2}, order(9)]))
    assert [outcome for outcome, _ in results] == ["refused", "refused"]
    assert lab.records() == [(1, 1)]


def test_what_cannot_be_done_is_explained(lab):
    with_letters(lab)
    with_letters(lab, "refunds", "inbox/refunds/*")
    (lab.folder / "fix.py").write_text("mend = str")
    (plain := lab.folder / "plain.xlsx").write_bytes(as_workbook([order(1)]))
    book = workbook_of(table_of(rows_in(lab.folder / "letters.xlsx")), table_of([order(1)]))
    (mixed := lab.folder / "mixed.xlsx").write_bytes(book)
    export = ("dead-letters", "export")
    for arguments, said in [
        ((*export, "--output", lab.folder / "a.xlsx"), "letters of exactly one feed"),
        ((*export, "orders", "--output", lab.folder / "a.pdf"), ".xlsx, .csv or .jsonl"),
        (("replay", lab.folder / "letters.xlsx", "--fix", "fix.py:mend"), "not to a sheet"),
        (("replay", plain), "no column _dq_letter"),
        (("replay", mixed), "as a file of its own"),
    ]:
        done = lab.dq(*arguments)
        assert (done.exit_code, said in done.stderr) == (2, True), done.stderr
