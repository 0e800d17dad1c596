"""`dq drop` of the columns and tables that a followed source no longer has."""

import pytest

from dq_assets_tests.support.following import follow_shop, source, sync_all, wide


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
def test_a_former_column_goes_at_once_and_stays_away(lab):
    follow_shop(lab)
    sync_all(lab, 0)
    lab.sql("CREATE VIEW mine AS SELECT id, status FROM orders__wide", write=True)
    refused = lab.dq("drop", "orders__status", day=0)
    assert refused.exit_code == 2
    assert "`ignore`" in refused.output
    lab.db.run("ALTER TABLE orders RENAME status TO state", "ALTER TABLE orders DROP note")
    lab.db.run("ALTER TABLE orders RENAME id TO no")
    sync_all(lab, 1)
    listed = lab.dq("check", day=1).output
    assert "orders__wide.status is the old name of state. `dq drop orders__status`" in listed
    assert "customers (id)  '*' takes 1 column\n      not copied: password looks secret" in listed
    assert "orders__wide.note is always NULL. `dq drop orders__note`" in listed

    said = lab.dq("drop", "orders__status", "orders__note", day=1).output
    assert "note" not in lab.columns("orders__wide")
    if lab.warehouse:
        assert "read orders__wide.status. It stays, as NULL" in said
        assert lab.sql("SELECT DISTINCT status FROM mine") == [(None,)]
    else:
        assert "status" not in lab.columns("orders__wide")

    lab.sql("DROP VIEW mine", write=True)
    lab.db.run("ALTER TABLE orders RENAME state TO phase")
    sync_all(lab, 2)
    assert lab.columns("orders__wide") == ["no", "phase", "qty", "id", "state", "_dq_rejected"]
    assert wide(lab, "orders", "id, state") == source(lab, "orders", "no, phase")


@pytest.mark.both_warehouses
def test_a_dropped_table_keeps_its_wide_view_until_it_is_dropped_here(lab):
    follow_shop(lab)
    lab.db.run("CREATE TABLE a (id INTEGER PRIMARY KEY)", "INSERT INTO regions VALUES (4)")
    sync_all(lab, 0)
    lab.db.run("ALTER TABLE orders DROP COLUMN note")
    sync_all(lab, 1)
    assert "still copied" in lab.dq("drop", "orders", day=1).output
    rows = lab.table("orders__wide")
    lab.db.run("DROP TABLE orders", "DROP TABLE regions")
    sync_all(lab, 2)
    assert lab.table("orders__wide") == rows
    assert lab.table("regions__wide") == [(4, None)]

    lab.db.path.unlink()
    assert lab.project(2).drop("orders__note") == ["orders__note"]
    assert lab.columns("orders__wide") == ["id", "status", "qty", "_dq_rejected"]
    assert lab.project(2).drop("orders", "regions") == ["orders", "regions"]
    assert lab.columns("orders__wide") == lab.columns("regions__wide") == []
