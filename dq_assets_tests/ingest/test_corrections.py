"""Files that come again corrected, and the next day's files that only share their names."""

import gzip
import json

import pytest

from dq_assets_tests.support.feeds import DAMAGED, order, outcomes
from dq_assets_tests.support.lab import ORDER
from dq_assets_tests.support.manifests import declare_parts, part, send

pytestmark = [pytest.mark.both_warehouses, pytest.mark.slow]


def deliver(lab, content, day, name="a.jsonl"):
    lab.drop(name, content)
    [ingested] = lab.ingest(day)
    lab.project(day).notify()
    return ingested


def exported(lab):
    return list(lab.project().dead_letters().export())


def replay(lab, letters):
    lab.project().replay(letters, lambda raw: raw.replace("-1", "1"))


@pytest.mark.parametrize("replays_first", [False, True])
@pytest.mark.parametrize("every", [2, 1], ids=["half invalid", "all invalid"])
def test_a_corrected_file_and_a_replay_land_each_record_once(lab, webhook, replays_first, every):
    lab.feed()
    deliver(lab, [order(n, 1 if n % every else -1) for n in range(50)], 0)
    letters = exported(lab)
    replay(lab, letters if replays_first else [])
    corrected = deliver(lab, [order(n) for n in range(50)], 1)
    replay(lab, letters)
    assert lab.sql("SELECT count(*), count(DISTINCT num) FROM orders") == [(50, 50)]
    assert (lab.letters(), "It replaces" in str(corrected)) == ([], True)
    assert webhook.titles == ["orders: too many invalid records", "orders: recovered"]


def test_a_correction_covers_all_that_its_file_landed_as_it_grew(lab):
    lab.feed()
    deliver(lab, start := [order(1), order(1), order(2, -1)], 0)
    deliver(lab, [*start, order(3)], 0)
    deliver(lab, [order(3), order(2), order(1), order(1)], 1)
    assert (lab.records(), lab.letters()) == ([(1, 1), (1, 1), (2, 1), (3, 1)], [])
    assert deliver(lab, start, 2).outcome == "known"


def test_rows_from_before_the_schema_had_their_folders_field_are_corrected_too(lab):
    lab.declare("feeds", "orders", path="inbox/orders/**", schema=ORDER)
    deliver(lab, [order(1), order(2, -1)], 0, "store=a/0.jsonl")
    schema = {"properties": {**ORDER["properties"], "store": {"type": "string"}}}
    lab.declare("feeds", "orders", path="inbox/orders/**", schema=schema)
    deliver(lab, [order(1), order(2)], 1, "store=a/0.jsonl")
    assert lab.records() == [(1, 1, "a"), (2, 1, "a")]


def test_a_correction_may_follow_the_next_days_file(lab):
    lab.feed()
    for day, records in enumerate([[order(1), order(2, -1)], [order(3)], [order(1), order(2)]]):
        deliver(lab, records, day)
    assert (lab.records(), lab.letters()) == ([(1, 1), (2, 1), (3, 1)], [])


def test_a_correction_that_leaves_a_record_out_keeps_its_replay(lab):
    lab.feed()
    deliver(lab, [order(2, -1), order(1)], 0)
    replay(lab, exported(lab))
    deliver(lab, [order(1)], 1)
    assert lab.records() == [(1, 1), (2, 1)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([order(1), order(1), order(2, -1)], [order(1), order(3), order(4)]),
        ([order(1, note="a"), order(2, -1)], [order(1, note="b"), order(3)]),
        ([order(2, -1)], [order(3)]),
        ([order(2, -1)], [order(2, -1), order(3)]),
    ],
    ids=range(4),
)
def test_another_file_of_the_name_deletes_nothing(lab, first, second):
    lab.feed()
    valid = sum(deliver(lab, records, 0).validity.valid for records in (first, second))
    assert (len(lab.records()), lab.letters()) == (valid, [(2, -1)])


@pytest.mark.parametrize(
    ("name", "bad", "good"),
    [
        ("a.csv.gz", DAMAGED, gzip.compress(b"num,price\n1,1\n")),
        ("a.jsonl", [order(1), order(2, -1)], [order(1)]),
        ("a.jsonl", [order(1, -1)], [order(1)]),
    ],
    ids=range(3),
)
def test_a_refused_file_that_comes_corrected_days_later_recovers(lab, webhook, name, bad, good):
    lab.feed(on_invalid="halt")
    deliver(lab, bad, 0, name)
    deliver(lab, good, 2, name)
    assert (lab.records(), lab.letters(), lab.status("orders", 2).state) == ([(1, 1)], [], "ok")
    assert webhook.titles == ["orders: a file was refused", "orders: recovered"]


@pytest.mark.parametrize(("day", "state"), [(1, "ok"), (2, "failing")])
def test_a_daily_name_corrects_a_damaged_file_only_on_its_day(lab, day, state):
    lab.feed()
    for content, on in [("num,price\n1,1\n", 0), (DAMAGED, 1), ("num,price\n2,1\n", day)]:
        deliver(lab, content, on, "a.csv")
    assert lab.status("orders", day).state == state


def test_the_next_hours_file_does_not_excuse_a_halted_one(lab):
    lab.feed(on_invalid="halt")
    deliver(lab, [order(1), order(2, -1)], 0)
    deliver(lab, [order(3), order(4)], 0)
    assert lab.letters() == [(2, -1)]


@pytest.mark.parametrize(
    ("bad", "name"),
    [
        ({"MasterData": [part("a"), part("b", name=5)]}, "a.json"),
        ({"MasterData": [part("a"), part("b", name=5)]}, "fixed.json"),
        ({"MasterData": [part("a"), part("surrogate-key:b", name=5)]}, "a.json"),
        ("no manifest", "a.json"),
    ],
    ids=range(4),
)
def test_a_rejected_manifest_that_comes_corrected_recovers(lab, webhook, bad, name):
    declare_parts(lab)
    for day, (file, sent) in enumerate(
        [("a.json", bad), (name, {"MasterData": [*map(part, "ab")]})]
    ):
        lab.drop(file, json.dumps(sent), "wells")
        lab.ingest(day)
        lab.project(day).notify()
    assert webhook.titles == ["wells: a manifest was rejected", "wells: recovered"]
    lab.project().journal.seen_files.replace({})
    assert set(outcomes(lab.ingest(2))) == {"known"}


@pytest.mark.parametrize("id_", ["b", "surrogate-key:b"])
def test_a_manifest_with_other_records_corrects_none(lab, id_):
    declare_parts(lab)
    send(lab, {"MasterData": [part("a"), part(id_, name=5)]})
    send(lab, {"MasterData": [part("a"), part("surrogate-key:b")]})
    assert lab.status("wells", 0).state == "failing"


def test_an_unclaimed_file_recovers_once_it_is_removed_but_not_when_it_is_renamed(lab, webhook):
    lab.feed()
    unclaimed = lab.drop("a.txt", "who,what", folder="unclaimed")
    for change in (lambda: None, lambda: unclaimed.rename(unclaimed.with_stem("b"))):
        change()
        assert outcomes(lab.ingest()) == ["no_schema"]
        lab.project(0).notify()
    lab.drop("b.txt", "other", folder="unclaimed")
    lab.ingest()
    assert lab.sql("SELECT raw FROM dead_letters WHERE status = 'open'") == [("other",)]
    unclaimed.with_stem("b").unlink()
    lab.ingest()
    lab.project(0).notify()
    assert webhook.titles == ["(inbox): no feed claims a file", "(inbox): recovered"]
    assert lab.letters() == []
