"""A table's commit is whole or absent, also while it holds a member back or lets one rejoin."""

import pytest

from dq_assets import Failed
from dq_assets.errors import StorageError
from dq_assets.warehouse.elements import storage
from dq_assets_tests.support.chaos import Lines
from dq_assets_tests.support.orders import stored_tables

pytestmark = [pytest.mark.on("postgres"), pytest.mark.both_warehouses, pytest.mark.slow]


def test_a_commit_that_fails_at_its_very_end_leaves_nothing_behind(lab, monkeypatch):
    repoint = storage.repoint_views

    def repoint_and_fail(*arguments):
        repoint(*arguments)
        raise StorageError("the disk is full.")

    def state():
        return lab.table("lines__wide"), sorted(stored_tables(lab)), lab.letters()

    lines = Lines(lab, 0)
    lab.sync("lines", 0)
    for day in range(1, len(Lines.TURNS) + 1):
        lines.take_turn(day)
        lines.trade(day)
        before = state()
        with monkeypatch.context() as patch:
            patch.setattr(storage, "repoint_views", repoint_and_fail)
            assert {type(outcome) for outcome in lab.attempt("lines", day)} == {Failed}
        assert state() == before
        failed = [o.element for o in lab.attempt("lines", day) if isinstance(o, Failed)]
        assert failed == ([lines.held] if lines.held else [])
        lines.assert_whole(day)
