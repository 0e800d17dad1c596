"""Of records that share a key the last to arrive wins, whatever fails or repeats in between."""

import io
import json
import shutil

import pytest

from dq_assets_tests.support.faults import full_disk
from dq_assets_tests.support.feeds import order, outcomes
from dq_assets_tests.support.manifests import declare_parts, landed, part, send

pytestmark = [pytest.mark.both_warehouses, pytest.mark.slow]


def deliver(lab, name, price, day=None):
    path = lab.drop(f"{name}.jsonl", [order(1, price)])
    return path if day is None else outcomes(lab.ingest(day))


@pytest.mark.parametrize("loses_journal", [False, True])
def test_a_file_that_failed_keeps_its_place(lab, loses_journal):
    lab.feed(key="num")
    lab.drop("monday.jsonl", [order(1, 1), order(2, 1), order(3, 1)])
    lab.drop("monday-late.jsonl", [order(1, 2), order(2, 2)])
    deliver(lab, "tuesday", 3)
    with full_disk("monday"):
        assert outcomes(lab.project(1).ingest()) == ["failed", "failed", "landed"]
    if loses_journal:
        shutil.rmtree(lab.folder / ".dq")
    lab.ingest(2)
    assert lab.records() == [(1, 3), (2, 2), (3, 1)]


@pytest.mark.parametrize("folder", ["inbox/orders", "elsewhere"])
@pytest.mark.parametrize("is_stream", [False, True])
def test_a_file_that_failed_keeps_its_place_across_runs(lab, folder, is_stream):
    lab.feed(key="num")
    (lab.folder / "elsewhere").mkdir()
    monday = deliver(lab, "monday", 1).rename(lab.folder / folder / "monday.jsonl")
    with full_disk():
        lab.project(0).ingest("orders", monday)
    tuesday = (
        io.BytesIO(json.dumps(order(1, 2)).encode()) if is_stream else deliver(lab, "tuesday", 2)
    )
    lab.project(1).ingest("orders", tuesday)
    assert outcomes(lab.project(2).ingest("orders", monday)) == ["landed"]
    assert lab.records() == [(1, 2)]


def test_a_manifest_that_failed_keeps_its_place(lab):
    declare_parts(lab)
    for name in ("monday", "tuesday"):
        lab.drop(f"{name}.json", json.dumps({"MasterData": [part("a", name=name)]}), "wells")
    with full_disk("monday"):
        lab.project(1).ingest()
    lab.ingest(2)
    assert landed(lab)["a"][1]["name"] == "tuesday"


def test_a_repeat_is_not_skipped_while_a_file_between_has_yet_to_land(lab):
    lab.feed(key="num")
    for name, price in [("monday", 5), ("tuesday", 0), ("wednesday", 5)]:
        deliver(lab, name, price)
    with full_disk("tuesday"):
        lab.project().ingest()
    lab.ingest()
    assert lab.records() == [(1, 5)]


@pytest.mark.parametrize(
    ("names", "rest"), [("abc", []), ("aaa", []), ("aba", []), ("abc", [order(2)])], ids=str
)
def test_a_keyed_feed_returns_to_an_earlier_value(lab, names, rest):
    lab.feed(key="num")
    for day, records in enumerate([[order(1, 5)], [order(1, 0)], [order(1, 5), *rest]]):
        path = lab.drop(f"{names[day]}.jsonl", records)
        lab.ingest(day)
        path.unlink()
    assert lab.records()[0] == (1, 5)


def test_files_that_are_still_there_never_land_again(lab):
    lab.feed(key="num")
    results = [
        deliver(lab, name, price, 0) for name, price in zip("abcde", (5, 0, 5, 5, 7), strict=True)
    ]
    assert results == [["landed"], ["landed"], ["landed"], ["known"], ["landed"]]
    assert deliver(lab, "a", 5, 1) == ["known"]  # touched
    (lab.folder / "inbox/orders/b.jsonl").rename(lab.folder / "inbox/orders/done-b.jsonl")
    assert outcomes(lab.ingest(1)) == ["known"]
    moved = lab.folder / "moved"
    shutil.copytree(
        lab.folder, moved, copy_function=shutil.copy, ignore=lambda *_: ["done-b.jsonl", "moved"]
    )
    lab.folder = moved
    assert set(outcomes(lab.ingest(2))) == {"known"}
    assert lab.records() == [(1, 7)]


def test_a_copy_that_release_0_4_skipped_stays_skipped(lab):
    lab.feed(key="num")
    for name, price in [("a", 5), ("copy", 5), ("b", 0)]:
        deliver(lab, name, price)
    lab.project().ingest()
    lab.sql("DELETE FROM _dq.deliveries WHERE file LIKE '%copy%'", write=True)
    lab.sql("UPDATE _dq.deliveries SET detail = '{}'", write=True)
    lab.sql("UPDATE _dq.format SET version = 3", write=True)
    lab.project().journal.seen_files.replace({})
    shutil.rmtree(lab.folder / ".dq")
    assert (set(outcomes(lab.project().ingest())), lab.records()) == ({"known"}, [(1, 0)])


def test_each_return_has_letters_of_its_own(lab):
    lab.feed(key="num")
    for day, (name, price) in enumerate([("a", -5), ("b", 0), ("c", -5)]):
        deliver(lab, name, price, day)
    lab.project().replay(lab.project().dead_letters().export(), lambda _: order(1, 5))
    assert (lab.records(), lab.letters()) == ([(1, 5)], [])


def test_a_stream_and_a_file_may_each_undo_the_other(lab):
    lab.feed(key="num")
    for name in "ab":
        lab.project().ingest("orders", io.BytesIO(json.dumps(order(1, 5)).encode()))
        assert lab.records() == [(1, 5)]
        deliver(lab, name, 0, 0)
        assert lab.records() == [(1, 0)]


def test_a_manifest_returns_to_an_earlier_version(lab):
    declare_parts(lab)
    for name in ("bolt", "nut", "bolt"):
        send(lab, {"MasterData": [part("a", name=name)]})
    assert landed(lab) == {"a": (3, part("a"))}
