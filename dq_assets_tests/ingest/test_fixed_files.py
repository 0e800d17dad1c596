"""With a key, a file that comes again fixed overwrites nothing that has arrived since."""

import json

import pytest

from dq_assets_tests.support.faults import back_up, full_disk
from dq_assets_tests.support.feeds import DAMAGED
from dq_assets_tests.support.manifests import declare_parts, landed, part
from dq_assets_tests.support.stock import STOCK, csv_of, stored

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def stock(lab):
    lab.feed(STOCK, key="sku")


def deliver(lab, day, name, rows):
    """`rows` are separated by spaces. The file stays in the inbox until its name comes again."""
    lab.drop(f"{name}.csv", csv_of(rows))
    return lab.ingest(day)[-1]


def replay(lab, bad, good):
    letters = [letter for letter in lab.project().dead_letters().export() if bad in letter["raw"]]
    lab.project().replay(letters, lambda raw: raw.replace(bad, good))


@pytest.mark.parametrize("spec", [{}, {"on_invalid": "halt"}], ids=str)
@pytest.mark.parametrize(
    ("monday", "fixed", "table"),
    [
        ("A,1 B,x C,1", "C,1 B,2 A,1", "A,9 B,2 C,1"),
        ("A,1 B,x C,1", "A,1 C,1", "A,9 C,1"),
        ("A,x B,1", "A,2 B,1", "A,9 B,1"),
        ("A,1 B,1 B,x", "A,1 B,1 B,2", "A,9 B,2"),
    ],
    ids=["reordered", "deleted", "changed since", "repeated key"],
)
def test_tuesdays_value_stays(lab, spec, monday, fixed, table):
    lab.feed(STOCK, key="sku", **spec)
    deliver(lab, 1, "monday", monday)
    deliver(lab, 2, "tuesday", "A,9")
    result = deliver(lab, 3, "monday", fixed)
    assert stored(lab) == table
    assert "Records that arrived after the original file stay as they are." in str(result)


@pytest.mark.parametrize("monday", [DAMAGED, "sku,qty\nA,1\nB,2"], ids=["damaged", "cut off"])
def test_a_file_that_comes_again_whole_keeps_its_place(lab, monday):
    deliver(lab, 0, "sunday", "A,0")
    lab.drop("monday.csv", monday)
    deliver(lab, 2, "tuesday", "A,9 B,9 C,9")
    deliver(lab, 3, "monday", "A,1 B,22 C,3 D,4")
    assert (stored(lab), lab.project(3).problems()) == ("A,9 B,9 C,9 D,4", [])


@pytest.mark.parametrize(
    ("files", "table"),
    [
        (["A,1 B,x", "A,9", "A,1 B,2"], "A,9 B,2"),  # only this one is Monday's, fixed
        (["A,1 B,x", "A,9", "A,1"], "A,1"),
        (["A,1 B,x", "A,9", "A,2 B,2"], "A,2 B,2"),
        (["A,1 B,x", "A,9 B,x", "A,1 B,2"], "A,1 B,2"),
        (["A,1 B,x", "A,9 B,3", "A,1 B,2"], "A,1 B,2"),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("replays", [False, True])
def test_a_daily_file_of_one_name_brings_its_new_values(lab, files, table, replays):
    for day, rows in enumerate(files):
        deliver(lab, day, "stock", rows)
        if replays and not day:
            replay(lab, '"x"', "2")
    assert stored(lab) == (f"{table} B,2" if replays and "B" not in table else table)


@pytest.mark.both_warehouses
def test_fixes_in_steps_and_replays_all_keep_their_places(lab):
    deliver(lab, 1, "monday", "A,1 B,x C,y D,z E,w")
    replay(lab, '"x"', "2")
    replay(lab, '"w"', "5")
    deliver(lab, 2, "tuesday", "A,9 C,t D,9")
    deliver(lab, 3, "monday", "E,6 C,y B,x D,z A,1")
    assert stored(lab) == "A,9 B,2 D,9 E,6"
    replay(lab, '"z"', "4")
    deliver(lab, 4, "monday", "E,6 B,7 C,3 D,4 A,1")
    assert stored(lab) == "A,9 B,7 C,3 D,9 E,6"
    replay(lab, '"t"', "9")
    assert (stored(lab), lab.letters()) == ("A,9 B,7 C,9 D,9 E,6", [])


def test_it_stays_behind_a_file_that_has_yet_to_land(lab):
    deliver(lab, 1, "monday", "A,1 B,x")
    lab.drop("tuesday.csv", "sku,qty\nA,9\n")
    lab.drop("monday.csv", "sku,qty\nA,1\nB,2\n")
    with full_disk("tuesday"):
        lab.project(3).ingest()
    lab.ingest(3)
    assert stored(lab) == "A,9 B,2"


@pytest.mark.both_warehouses
@pytest.mark.parametrize("backed_up", [0, 1, 2, None])
def test_after_a_restore_or_a_dropped_table_it_has_the_same_place(lab, backed_up):
    files = [("sunday", "Z,1"), ("monday", "A,1 B,x"), ("tuesday", "A,9"), ("monday", "A,1 B,2")]
    for day, file in enumerate(files):
        deliver(lab, day, *file)
        if day == backed_up:
            restore = back_up(lab)
    lab.sql("DROP TABLE orders", write=True) if backed_up is None else restore()
    lab.ingest(4)
    assert (stored(lab), lab.project(4).problems()) == ("A,9 B,2 Z,1", [])


@pytest.mark.parametrize(("resent", "newest"), [("monday", "tuesday"), ("wednesday", "wednesday")])
def test_a_fixed_manifest_keeps_its_place(lab, resent, newest):
    declare_parts(lab)
    for name, records in [
        ("monday", [part("a", name="monday"), part("b", name=5)]),
        ("tuesday", [part("a", name="tuesday")]),
        ("monday", [part("a", name=resent), part("b")]),
    ]:
        lab.drop(f"{name}.json", json.dumps({"MasterData": records}), "wells")
        lab.ingest()
    assert {id_: body["name"] for id_, (_, body) in landed(lab).items()} == {
        "a": newest,
        "b": "bolt",
    }
