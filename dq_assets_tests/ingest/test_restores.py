"""A warehouse that has lost a feed's records says which files to send again."""

import io
import json

import pytest

from dq_assets_tests.support.faults import back_up
from dq_assets_tests.support.feeds import order
from dq_assets_tests.support.manifests import declare_parts, landed, part

pytestmark = [pytest.mark.both_warehouses, pytest.mark.slow]

LOST = "the warehouse has lost records"


def deliver(lab, name, content, day, folder="orders"):
    """The file leaves the inbox once it is ingested."""
    path = lab.drop(name, content, folder)
    lab.ingest(day)
    path.unlink()


def losses(lab):
    return " ".join(p.detail for p in lab.project().problems() if p.headline == LOST)


@pytest.fixture(params=["restored", "dropped"])
def lose(request, lab):
    """Monday's file is still in the inbox. Returns the function that loses what lands after it."""
    lab.feed(key="num")
    lab.drop("monday.jsonl", [order(1, 1)])
    lab.ingest(0)
    if request.param == "restored":
        return back_up(lab)
    return lambda: lab.sql("DROP TABLE orders", write=True)


def test_lost_files_are_named_until_they_come_again_into_their_places(lab, webhook, lose):
    deliver(lab, "tuesday.jsonl", tuesday := [order(1, 2), order(2, 2)], 1)
    deliver(lab, "wednesday.jsonl", wednesday := [order(3, 3)], 2)
    lose()
    assert lab.status("orders", 3).state == "failing"
    lab.project(3).notify()
    assert all(f"{day}.jsonl" in webhook.alerts[0]["message"] for day in ("tuesday", "wednesday"))
    deliver(lab, "thursday.jsonl", [order(1, 4)], 3)
    deliver(lab, "again.jsonl", wednesday, 4)
    lab.project(4).notify()
    assert losses(lab).endswith("Missing: inbox/orders/tuesday.jsonl of 2026-04-28.")
    deliver(lab, "tuesday.jsonl", tuesday, 5)
    lab.project(5).notify()
    assert webhook.titles == [f"orders: {LOST}", "orders: recovered"]
    assert (lab.records(), lab.table("dead_letters")) == ([(1, 4), (2, 2), (3, 3)], [])


def test_a_lost_file_can_be_given_up(lab, lose):
    deliver(lab, "tuesday.jsonl", [order(2)], 1)
    lose()
    assert losses(lab)
    lab.dq("dead-letters", "dismiss", "orders")
    lab.ingest(2)
    assert (lab.status("orders", 2).state, lab.records()) == ("ok", [(1, 1)])


def test_files_that_are_still_there_land_again_in_their_order(lab, lose):
    for name, records in [("copy", [order(1, 1)]), ("b", [order(1, 2)]), ("b", [order(1, 2)] * 2)]:
        lab.drop(f"{name}.jsonl", records)
        lab.ingest(1)
    lose()
    lab.ingest(2)
    assert (lab.records(), losses(lab), lab.ingest(2)) == ([(1, 2)], "", [])


def test_a_lost_stream_is_named_until_it_is_sent_again(lab, lose):
    lines = f"{json.dumps(order(2))}\n".encode()
    lab.project(1).ingest("orders", io.BytesIO(lines))
    lose()
    lab.ingest(2)
    assert "the stream of 2026-04-28" in losses(lab)
    lab.project(2).ingest("orders", io.BytesIO(lines))
    assert (losses(lab), len(lab.records())) == ("", 2)


@pytest.mark.parametrize("is_dropped", [False, True])
def test_a_lost_manifest_is_named_until_it_is_sent_again(lab, is_dropped):
    declare_parts(lab)
    first, second = (json.dumps({"MasterData": [part(id_)]}) for id_ in "ab")
    lab.drop("a.json", first, "wells")
    lab.ingest(0)
    restore = back_up(lab)
    deliver(lab, "b.json", second, 1, "wells")
    lab.sql("DROP TABLE wells", write=True) if is_dropped else restore()
    lab.ingest(2)
    assert losses(lab).endswith("Missing: inbox/wells/b.json of 2026-04-28.")
    deliver(lab, "b.json", second, 2, "wells")
    assert (losses(lab), set(landed(lab))) == ("", {"a", "b"})
