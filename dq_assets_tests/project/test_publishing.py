import json

import duckdb
import pytest

pytestmark = [pytest.mark.both_warehouses, pytest.mark.slow]


@pytest.mark.parametrize("theirs", ["analytics.duckdb", "notes.txt"])
def test_publishing_replaces_nobody_elses_file(lab, theirs):
    lab.items()
    lab.save(publish=theirs)
    (lab.folder / "notes.txt").write_text("mine")
    duckdb.connect(lab.folder / "analytics.duckdb").execute("CREATE TABLE mine (n INT)").close()
    before = (lab.folder / theirs).read_bytes()
    for command in ("check", "sync"):
        result = lab.dq(command, day=0)
        assert (result.exit_code, "is not a copy that dq published" in result.stderr) == (2, True)
    assert ((lab.folder / theirs).read_bytes(), len(lab.table("sku"))) == (before, 3)


@pytest.mark.parametrize(("theirs", "mode"), [("backup", 0o644), ("backup", 0o444), ("txt", 0o444)])
def test_having_published_one_file_is_no_licence_to_replace_another(lab, theirs, mode):
    lab.items()
    for warehouse in ("backup", lab.config.get("warehouse")):
        lab.save(warehouse=warehouse, publish="copy.duckdb")
        lab.sync("sku", 0)
    (lab.folder / "txt").write_text("mine")
    before = (file := lab.folder / theirs).read_bytes()
    file.chmod(mode)
    lab.save(publish=theirs)
    assert (lab.dq("sync", day=1).exit_code, file.read_bytes() == before) == (2, True)


def test_a_copy_of_ours_that_is_damaged_is_replaced(lab):
    lab.items()
    lab.save(publish="copy.duckdb")
    lab.sync("sku", 0)
    (copy := lab.folder / "copy.duckdb").unlink()
    copy.write_text("cut short")
    copy.chmod(0o444)
    lab.sync("sku", 1)
    with duckdb.connect(copy, read_only=True) as fresh:
        assert fresh.sql("SELECT count(*) FROM sku").fetchall() == [(3,)]


def test_a_failure_to_publish_does_not_hide_an_elements(lab):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.declare("anchors", "lost", query="SELECT id FROM nowhere")
    lab.save(publish="dq.yaml/analytics.duckdb")
    result = lab.dq("sync", "--json", day=0)
    assert len(json.loads(result.stdout)["outcomes"]) == 2
    assert ("nowhere" in result.stderr, "cannot publish" in result.stderr) == (True, True)


def test_analysts_hold_the_published_copy_and_block_nothing(lab):
    lab.items()
    lab.save(publish="out/analytics.duckdb", lock_timeout="1s")
    lab.sync("sku", 0)
    copy = lab.folder / "out/analytics.duckdb"
    with duckdb.connect(copy, read_only=True) as held:
        lab.db.run("DELETE FROM items WHERE id = 1")
        assert lab.spawn("sync", "sku", day=1).wait() == 0
        assert held.sql("SELECT count(*) FROM sku").fetchall() == [(3,)]
    published = copy.stat().st_ino
    lab.sync("sku", 1)
    assert copy.stat().st_ino == published
    with duckdb.connect(copy, read_only=True) as fresh:
        query = "SELECT (SELECT count(*) FROM sku), last_period FROM _dq.ledger"
        assert fresh.sql(query).fetchall() == [(2, "2026-04-27")]


def test_a_copy_that_cannot_be_published_is_alerted(lab, webhook):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.save(publish="dq.yaml/analytics.duckdb")
    assert (lab.dq("sync", day=0).exit_code, lab.table("ids")) == (3, [(1,)])
    lab.project(0).notify()
    assert webhook.titles == ["publish: not working"]
