"""Feeds with `mode: snapshot`, whose latest file is the table."""

import io
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dq_assets import DqError
from dq_assets_tests.support.feeds import DAMAGED, order, outcomes, workbook_of

pytestmark = [pytest.mark.slow, pytest.mark.both_warehouses]

FULL = [order(n) for n in range(30)]


def send(lab, name, content, day=0):
    lab.drop(name, content)
    return lab.ingest(day)[-1]


@pytest.mark.parametrize("key", [[], "num"])
def test_the_latest_file_is_the_table(lab, key):
    lab.feed(mode="snapshot", key=key)
    first, second = [order(1), order(2)], [order(1), order(2), order(3, 5)]
    for day, records in enumerate([first, second, first, [order(2, 7)]]):
        assert (
            send(lab, "list.jsonl" if day % 2 else f"{day}.jsonl", records, day).outcome == "landed"
        )
        assert lab.records() == [tuple(record.values()) for record in records]
    assert lab.ingest(4) == []


def test_an_old_letter_resolves_and_cannot_bring_its_record_back(lab):
    lab.feed(mode="snapshot")
    send(lab, "a.jsonl", [order(1), order(2, -1), order(3, -1)])
    replayed, stale = lab.project().dead_letters().export()
    lab.project().replay([replayed], lambda _: order(2))
    send(lab, "b.jsonl", [order(1)], 1)
    lab.project().replay([stale], lambda _: order(3))
    assert (lab.records(), lab.letters(), lab.project(1).problems()) == ([(1, 1)], [], [])


@pytest.mark.parametrize(
    ("key", "records"),
    [([], FULL[:10]), ("num", [order(n + 100) for n in range(30)]), ("num", [order(1, -1)] * 30)],
)
def test_the_shrink_guard_refuses_a_file_until_it_is_forced(lab, key, records):
    lab.feed(mode="snapshot", key=key, min_valid=0)
    send(lab, "a.jsonl", FULL)
    refused = send(lab, "b.jsonl", records, 1)
    assert "run `dq ingest orders inbox/orders/b.jsonl --force`" in refused.failure.remedy
    assert (len(lab.records()), lab.status("orders", 1).state) == (30, "failing")
    assert lab.dq("ingest", "orders", lab.folder / refused.file, "--force", day=1).exit_code == 0
    assert len(lab.records()) == sum(record["price"] > 0 for record in records)
    assert lab.status("orders", 1).state == "ok"


def empty_parquet():
    pq.write_table(pa.Table.from_pylist([order(1)]).slice(0, 0), content := io.BytesIO())
    return content.getvalue()


def test_an_empty_file_of_any_format_is_refused_until_it_is_forced(lab):
    empty = {
        "header.csv": "num,price\n",
        "header.xlsx": workbook_of([["num", "price"]]),
        "blank.xlsx": workbook_of([]),
        "list.json": "[]",
        "envelope.json": '{"data": []}',
        "columns.parquet": empty_parquet(),
        "no-bytes.jsonl": "",
    }
    lab.feed(mode="snapshot")
    send(lab, "a.jsonl", FULL[:19])
    for name, content in empty.items():
        lab.drop(name, content)
    results = lab.ingest(1)
    assert outcomes(results) == ["refused"] * len(empty)
    assert all("--force" in result.failure.remedy for result in results)
    assert (len(lab.records()), lab.status("orders", 1).state) == (19, "failing")
    lab.project(1).ingest("orders", lab.folder / results[-1].file, force=True)
    assert (lab.records(), lab.project(1).problems()) == ([], [])
    assert send(lab, "still-empty.csv", "price,num\n", 2).outcome == "landed"


@pytest.mark.parametrize("content", [b"", DAMAGED, b"not JSON\n"], ids=range(3))
def test_a_file_without_records_never_empties_even_a_small_table(lab, content):
    lab.feed(mode="snapshot")
    send(lab, "a.jsonl", [order(1)])
    send(lab, "b.jsonl", content, 1)
    assert lab.records() == [(1, 1)]
    send(lab, "c.jsonl", [order(2)], 2)
    assert (lab.records(), lab.project(2).problems()) == ([(2, 1)], [])


def test_a_refused_file_never_overwrites_a_later_one(lab):
    lab.feed(mode="snapshot")
    send(lab, "a.jsonl", FULL)
    send(lab, "b.jsonl", FULL[:5], 1)
    send(lab, "c.jsonl", FULL[1:], 2)
    lab.feed(mode="snapshot", max_delete=1)
    assert set(outcomes(lab.ingest(3))) <= {"known"}
    assert len(lab.records()) == 29


def test_a_file_that_failed_does_not_overwrite_the_one_that_overtook_it(lab, monkeypatch):
    lab.feed(mode="snapshot")
    lab.drop("a.csv", "num,price\n1,1\n")
    lab.drop("b.jsonl", [order(2)])
    with monkeypatch.context() as patch:
        patch.setattr("dq_assets.ingest.formats.delimited.read", lambda *_: 1 / 0)
        assert outcomes(lab.project(0).ingest()) == ["failed", "landed"]
    assert "b.jsonl stays in the table" in str(lab.ingest()[0])
    assert (lab.records(), lab.ingest()) == ([(2, 1)], [])


def test_an_unchanged_list_is_the_days_delivery(lab):
    lab.feed(mode="snapshot", expect_by="00:10")
    for day in (0, 1, 2):
        send(lab, "list.jsonl", [order(1)], day)
        assert lab.status("orders", day).state == "ok"
    assert (lab.records(), lab.ingest(3), lab.status("orders", 3).state) == ([(1, 1)], [], "late")


def test_a_dropped_table_asks_only_for_the_latest_file(lab):
    lab.feed(mode="snapshot")
    send(lab, "a.jsonl", [order(1)])
    send(lab, "b.jsonl", [order(2)], 1)
    (lab.folder / "inbox/orders/a.jsonl").unlink()
    lab.sql("DROP TABLE orders", write=True)
    lab.ingest(1)
    assert (lab.records(), lab.project(1).problems()) == ([(2, 1)], [])


def test_a_stream_is_no_snapshot(lab):
    lab.feed(mode="snapshot")
    with pytest.raises(DqError, match="cannot read from stdin"):
        lab.project().ingest("orders", io.BytesIO(b"{}"))


def test_a_list_returns_after_an_empty_one_and_under_a_name_that_is_used_again(lab):
    lab.feed(mode="snapshot")
    first, second = "num,price\n1,1\n", "num,price\n2,2\n"
    send(lab, "mon.csv", first)
    lab.project(0).ingest("orders", lab.drop("none.csv", "num,price\n"), force=True)
    send(lab, "again.csv", first)
    assert lab.records() == [(1, 1)]
    send(lab, "tue.csv", second, 1)
    send(lab, "mon.csv", first, 7)
    assert lab.records() == [(1, 1)]
    lab.project(7).ingest("orders", lab.folder / "inbox/orders/tue.csv", force=True)
    assert lab.records() == [(2, 2)]


def test_a_copy_of_the_whole_inbox_brings_no_old_list_back(lab):
    lab.feed(mode="snapshot")
    for day, name in enumerate("abc"):
        send(lab, f"{name}.jsonl", [order(day)], day)
    for moment, name in enumerate("acb", 1):
        os.utime(lab.folder / f"inbox/orders/{name}.jsonl", (moment, moment))
    lab.ingest(5)
    assert lab.records() == [(2, 1)]


@pytest.mark.parametrize("names", ["aaa", "abc"])
def test_the_list_that_the_table_has_ends_a_refusal_when_it_is_sent_again(lab, names):
    lab.feed(mode="snapshot")
    first, short, again = (f"{name}.jsonl" for name in names)
    send(lab, first, FULL)
    send(lab, short, FULL[:2])
    [letter] = lab.project().dead_letters().export()
    assert (send(lab, again, FULL).outcome, lab.project(0).problems()) == ("landed", [])
    with pytest.raises(DqError, match="a later file has replaced"):
        lab.project(0).accept("orders", letter["origin"], letter["received_at"])
    assert (lab.ingest(), len(lab.records())) == ([], 30)


def test_only_the_bytes_that_were_refused_are_accepted(lab):
    def refuse(name, records):
        assert send(lab, name, records).outcome == "refused"
        *_, letter = lab.project().dead_letters().export()
        return lambda: lab.project(0).accept("orders", letter["origin"], letter["received_at"])

    def fails(accept, why):
        with pytest.raises(DqError, match=why):
            accept()
        assert len(lab.records()) == 30

    lab.feed(mode="snapshot", key="num")
    send(lab, "a.jsonl", FULL)
    accept = refuse("b.jsonl", FULL[:10])
    lab.drop("b.jsonl", FULL[:5])
    fails(accept, "inbox/orders/b.jsonl has been overwritten by another file")
    lab.drop("b.jsonl", "").unlink()
    fails(accept, "has left the inbox")
    assert send(lab, "b.jsonl", FULL[:10]).outcome == "refused"  # so no acceptance was left over
    send(lab, "c.jsonl", FULL[::-1])
    fails(accept, "a later file has replaced")
    fails(refuse("d.csv.gz", DAMAGED), "was not refused for being too small")
    accept = refuse("e.jsonl", FULL[:3])
    lab.project().dead_letters().dismiss()
    fails(accept, "was dismissed")
    lab.project().dead_letters(origin="inbox/orders/e.jsonl").dismiss(undo=True)
    assert "27 of their keys are gone" in str(accept())
    assert (len(lab.records()), lab.project(0).problems()) == (3, [])
