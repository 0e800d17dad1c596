"""An anchor on a large PostgreSQL table finds the ids that came and went by a roll call."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dq_assets.db import pgpack
from dq_assets.model.outcomes import Changes
from dq_assets.sources import Snapshot, open_snapshot
from dq_assets.sync.roll import Roll
from dq_assets_tests.support.lab import ordered, stamp
from dq_assets_tests.test_digests import fill, rows_read

on_postgres = pytest.mark.on("postgres")


@pytest.fixture(autouse=True)
def narrowings(monkeypatch):
    """One for each time that buckets had to be added up."""
    calls, add_up = [], Snapshot.bucket_totals
    monkeypatch.setattr(pgpack, "PAGES", 2)
    monkeypatch.setattr(
        Snapshot, "bucket_totals", lambda *a, **k: calls.append(1) or add_up(*a, **k)
    )
    return calls


@given(
    st.integers(-(2**61), 2**61),
    st.sets(st.integers(0, 299)),
    st.sets(st.integers(300, 400) | st.integers(-20, -1)),
)
def test_a_roll_tells_just_what_came_and_went(first, went, came):
    known = np.arange(first, first + 300)
    roll = Roll.around(first, first + 299, 300)
    roll.expect([(known, np.full(300, 2)), (known, np.full(300, -1))])
    roll.hear(np.array([first + n for n in {*range(300)} - went | came], np.int64) & roll.mask)
    assert [{int(id_) - first for id_ in ids} for ids in roll.came_and_went()] == [came, went]


@on_postgres
def test_a_roll_call_can_be_the_first_thing_asked_of_a_snapshot(lab):
    fill(lab, "BIGINT", range(2000))
    lab.save(sources={"shop": {"url": lab.db.url, "timeout": "20s"}})
    with open_snapshot(*lab.project().elements("things"), None) as snapshot:
        heard = np.concatenate([places for _, places in snapshot.roll_call(4095)])
    assert sorted(heard) == [*range(2000)]


@on_postgres
@pytest.mark.both_warehouses
@pytest.mark.parametrize(("id_type", "first"), [("SMALLINT", -1000), ("BIGINT", 10**15)])
def test_only_new_ids_are_read_whether_or_not_they_are_stamped(lab, narrowings, id_type, first):
    fill(lab, id_type, range(first, first + 2000))
    lab.db.run(
        "DELETE FROM items WHERE id % 10 = 0",
        f"UPDATE items SET at_ = {stamp(1)} WHERE id % 10 = 1",
        f"INSERT INTO items VALUES ({first + 2000}, 'A', {stamp(1)}), ({first - 3}, 'B', NULL)",
    )
    read = []
    [done] = lab.project(1).iter_sync("things", on_rows=lambda _, rows: read.append(rows))
    assert (done.changes, sum(read)) == (Changes(inserted=2, deleted=200, unstamped=1), 2)
    assert (lab.table("things"), narrowings) == (ordered(lab.db.rows("SELECT id FROM items")), [])


@on_postgres
@pytest.mark.parametrize(
    "change",
    [
        "UPDATE items SET id = id + (1 << 20) WHERE id = 7",  # which takes the place of 7
        "INSERT INTO items VALUES (-9000000000, 'FAR', NULL)",
        "DELETE FROM items WHERE ctid = (SELECT min(ctid) FROM items WHERE id = 5)",
    ],
)
def test_what_a_roll_call_mishears_is_found_by_narrowing_down(lab, narrowings, change):
    fill(lab, "BIGINT", [*range(2000), 5])
    lab.db.run(change)
    lab.sync("things", 1)
    assert lab.table("things") == ordered(lab.db.rows("SELECT DISTINCT id FROM items"))
    assert narrowings == [1]


@on_postgres
def test_ids_that_lie_far_apart_are_not_called(lab, narrowings):
    fill(lab, "BIGINT", range(0, 2000 * 1000, 1000))
    lab.db.run("DELETE FROM items WHERE id = 7000")
    assert (rows_read(lab, 1, "things"), narrowings) == (0, [1])
