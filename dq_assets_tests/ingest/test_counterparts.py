"""A later file of the same name loses, overwrites and doubles no record of an earlier one."""

import pytest

from dq_assets_tests.support.faults import back_up
from dq_assets_tests.support.stock import STOCK, csv_of, stored

pytestmark = [pytest.mark.both_warehouses, pytest.mark.slow]


def deliver(lab, day, rows, name="a.csv"):
    """`rows` are separated by spaces. The file leaves the inbox once it is ingested."""
    path = lab.drop(name, csv_of(rows))
    [ingested] = lab.ingest(day)
    path.unlink()
    return ingested


def open_lines(lab):
    rows = lab.sql("SELECT origin FROM dead_letters WHERE status = 'open' ORDER BY 1")
    return [int(origin.split(":")[1]) for (origin,) in rows]


def replay(lab, bad='"x"', good="2"):
    letters = lab.project().dead_letters().export()
    lab.project().replay(letters, lambda raw: raw.replace(bad, good))


@pytest.mark.parametrize("spec", [{"on_invalid": "halt"}, {}], ids=str)
@pytest.mark.parametrize("first", ["A,5 B,1 C,x", "A,x"])
def test_a_file_with_new_values_wins_a_key_whatever_it_corrects(lab, first, spec):
    lab.feed(STOCK, key="sku", **spec)
    deliver(lab, 1, first, "full.csv")
    deliver(lab, 2, "A,0", "delta.csv")
    deliver(lab, 8, "A,9 B,1 C,2", "full.csv")
    assert stored(lab) == "A,9 B,1 C,2"


def test_a_new_value_is_the_days_delivery(lab):
    lab.feed(STOCK, key="sku")
    deliver(lab, 1, "A,5 Z,1 C,x")
    deliver(lab, 2, "A,0", "delta.csv")
    assert deliver(lab, 3, "A,9 Z,1").notes == ()
    assert (stored(lab), open_lines(lab)) == ("A,9 Z,1", [4])


def test_a_keyed_letter_resolves_when_its_key_comes(lab):
    lab.feed(STOCK, key="sku")
    deliver(lab, 1, "A,5 C,x ,7")
    deliver(lab, 2, "B,7 A,5")
    assert open_lines(lab) == [3, 4]
    assert "It resolves 1 dead letter of" in str(deliver(lab, 3, "C,1"))
    deliver(lab, 4, "A,5 C,1 D,7")
    assert (stored(lab), open_lines(lab)) == ("A,5 B,7 C,1 D,7", [])


@pytest.mark.parametrize("spec", [{"key": "sku"}, {}], ids=str)
def test_what_a_later_file_lacks_stays_until_it_comes(lab, spec):
    lab.feed(STOCK, **spec)
    deliver(lab, 1, "A,1 B,x D,y")
    replay(lab)
    deliver(lab, 3, "A,1 E,3 F,3")
    assert (stored(lab), open_lines(lab)) == ("A,1 B,2 E,3 F,3", [4])
    deliver(lab, 4, "F,3 E,3 D,4 B,5 A,1")
    assert (stored(lab), open_lines(lab)) == ("A,1 B,5 D,4 E,3 F,3", [])


def test_a_letter_that_stays_open_is_announced_and_measured_against_its_whole_file(lab):
    lab.feed(STOCK, min_valid=0.7)
    deliver(lab, 1, "X,x A,1 B,1 C,1")
    assert "It leaves 1 dead letter of" in str(deliver(lab, 2, "A,1 B,1 C,1"))
    assert lab.status("orders", 2).state == "ok"
    replay(lab)
    assert stored(lab) == "A,1 B,1 C,1 X,2"


@pytest.mark.parametrize(
    ("first", "second", "still_open"),
    [
        ("A,x A,1", "A,1 C,3", [2]),
        ("A,1 B,x B,x", "A,1 B,2", [4]),
        ("A,1 B,2,extra", "A,1 B,2", []),
        ("A,1 B", "A,1 B,2", []),
        ("A,1 B,2,extra", "A,1 C,3", [3]),
    ],
)
def test_each_letter_needs_a_counterpart_of_its_own(lab, first, second, still_open):
    lab.feed(STOCK)
    deliver(lab, 1, first)
    deliver(lab, 2, second)
    assert (stored(lab), open_lines(lab)) == (second, still_open)


def test_a_replayed_record_that_comes_again_invalid_lands_once(lab):
    lab.feed(STOCK)
    deliver(lab, 1, "A,1 B,x C,y")
    replay(lab)
    deliver(lab, 2, "A,1 B,x C,3")
    assert (stored(lab), open_lines(lab)) == ("A,1 B,2 C,3", [])


def test_a_halted_letter_stays_open_if_other_records_come_instead(lab):
    lab.feed(STOCK, on_invalid="halt")
    deliver(lab, 1, "A,1 X,x")
    deliver(lab, 2, "A,1 C,3")
    deliver(lab, 2, "A,1 C,3 D,4")
    assert open_lines(lab) == [3]
    deliver(lab, 3, "X,2 A,1 C,3 D,4")
    assert (stored(lab), open_lines(lab)) == ("A,1 C,3 D,4 X,2", [])


@pytest.mark.parametrize("added", ["B,2 C,x", "C,x"])
def test_the_lines_that_a_file_grew_by_can_be_corrected(lab, added):
    lab.feed(STOCK)
    for day, rows in enumerate(["A,1", f"A,1 {added}", "A,1 B,2 C,3"]):
        deliver(lab, day, rows)
    assert (stored(lab), open_lines(lab)) == ("A,1 B,2 C,3", [])


@pytest.mark.parametrize(("day", "rows"), [(1, "A,1 B,2"), (2, "A,1 A,1 B,2")])
def test_a_clean_file_is_corrected_only_on_its_day(lab, day, rows):
    lab.feed(STOCK)
    deliver(lab, 1, "A,1")
    deliver(lab, day, "B,2 A,1")
    assert stored(lab) == rows


def test_a_lost_correction_corrects_again_under_any_name(lab):
    lab.feed(STOCK)
    deliver(lab, 1, "A,1 B,x C,x")
    restore = back_up(lab)
    deliver(lab, 2, "A,1 B,2 C,x")
    restore()
    deliver(lab, 4, "A,1 B,2 C,x", "again.csv")
    assert (stored(lab), open_lines(lab)) == ("A,1 B,2", [4])
    deliver(lab, 5, "A,1 B,2 C,3")
    assert (stored(lab), open_lines(lab)) == ("A,1 B,2 C,3", [])


def test_a_lost_file_corrects_none_that_came_after_it(lab):
    lab.feed(STOCK)
    deliver(lab, 0, "Z,1", "z.csv")
    restore = back_up(lab)
    deliver(lab, 1, "B,2 A,1")
    restore()
    deliver(lab, 2, "A,1 C,x")
    deliver(lab, 3, "B,2 A,1")
    assert (stored(lab), open_lines(lab)) == ("A,1 A,1 B,2 Z,1", [3])


def test_a_file_that_was_corrected_is_not_asked_for_after_a_restore(lab):
    lab.feed(STOCK)
    deliver(lab, 0, "Z,1", "z.csv")
    restore = back_up(lab)
    deliver(lab, 1, "X,x A,1")
    deliver(lab, 2, "A,1 B,2")
    restore()
    deliver(lab, 3, "A,1 B,2")
    assert (stored(lab), lab.status("orders", 3).state) == ("A,1 B,2 Z,1", "ok")
