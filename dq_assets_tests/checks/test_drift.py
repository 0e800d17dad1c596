"""The check `drift`, and `dq init --update`."""

import json

import pytest
from ruamel.yaml import YAML

pytestmark = pytest.mark.slow


def drift(lab):
    return sorted(new["new"] for new in json.loads(lab.dq("check", "--json").stdout)["drift"])


@pytest.fixture
def shop(lab):
    lab.db.run("CREATE TABLE shops (id INTEGER PRIMARY KEY, name TEXT, motto TEXT)")
    lab.db.run("CREATE TABLE carts (id INTEGER PRIMARY KEY, size INTEGER)")
    lab.db.run("CREATE TABLE tmp_1 (id INTEGER PRIMARY KEY)")
    return lab


@pytest.mark.on("all")
def test_only_what_is_neither_declared_nor_ignored_is_drift(shop):
    shop.save(sources={"shop": {"url": shop.db.url, "ignore": "TMP_*"}})
    shop.declare_table("shops", columns={"upper": {"sql": "upper(name)"}})
    shop.db.run("CREATE VIEW names AS SELECT name FROM shops")
    assert drift(shop) == ["carts", "motto"]
    assert "drift  shops has a new column: motto" in shop.dq("check").stdout
    shop.declare_table("shops", ignore="motto")
    shop.declare("attributes", "name", anchor="shops", query="SELECT id, name FROM shops")
    shop.declare("anchors", "carts", query="SELECT id FROM carts")
    assert drift(shop) == []


def test_each_change_is_alerted_once_and_an_edit_settles_it(shop, webhook):
    shop.save(alerts={"default": webhook.url()})
    shop.save(sources={"shop": {"url": shop.db.url, "ignore": ["tmp_*", "carts"]}})
    shop.declare_table("shops", columns=["name", "motto"])
    changes = ["", "ALTER TABLE shops ADD tier TEXT", "", "ALTER TABLE shops ADD age INT"]
    for day, change in enumerate([*changes, "CREATE TABLE refunds (id INTEGER PRIMARY KEY)"]):
        shop.db.run(change or "SELECT 1")
        shop.project(day).sync()
        shop.project(day).notify()
    column, table = (
        "shops: its source table has a new column",
        "shop: the source has a new table",
    )
    assert webhook.titles == [column, column, table]
    assert "tier" not in webhook.alerts[1]["message"]
    status = shop.dq("status", day=4)
    assert (status.exit_code, "age" in status.stderr, "refunds" in status.stderr) == (0, True, True)
    shop.dq("init", "--update")
    assert shop.project(4).problems() == []


@pytest.mark.on("all")
def test_an_update_adds_what_is_new_and_keeps_what_the_user_wrote(shop):
    (path := shop.folder / "dq.yaml").unlink()
    shop.dq("init", "--from", shop.db.url, "--exclude", "tmp_*")
    assert drift(shop) == []
    carts = "  carts:\n    key: id\n    columns: [size]\n\n"
    edited = path.read_text().replace(carts, "").replace("[name, motto]", "[name]  # no motto")
    path.write_text(edited)
    shop.db.run("ALTER TABLE shops ADD tier TEXT")
    shop.db.run("ALTER TABLE shops ADD password TEXT")
    shop.db.run("CREATE TABLE tmp_2 (id INTEGER PRIMARY KEY)")
    shop.db.run("CREATE TABLE log (line TEXT)")
    shop.db.run(
        "CREATE TABLE refunds (id INTEGER PRIMARY KEY, who INTEGER, "
        "FOREIGN KEY (who) REFERENCES shops (id))"
    )
    assert shop.dq("init", "--update").exit_code == 0
    lines = iter(path.read_text().replace(", tier]", "]").splitlines())
    assert all(line in lines for line in edited.splitlines())  # all are there, and in order
    spec = YAML(typ="safe").load(path)
    assert spec["tables"] == {
        "shops": {"key": "id", "columns": ["name", "tier"], "ignore": ["motto", "password"]},
        "refunds": {"key": "id", "columns": {"who": {"link": "shops"}}},
        "log": {"key": [], "columns": "*"},
    }
    assert [sorted(s["ignore"]) for s in spec["sources"].values()] == [["carts", "tmp_*"]]
    assert (drift(shop), shop.dq("sync").exit_code) == ([], 0)
    assert shop.dq("init", "--update").stdout == "The sources have nothing new.\n"


def test_a_column_that_was_synced_and_then_removed_stays_out_of_a_hand_written_file(shop):
    shop.declare_table("shops", columns=["name", "motto"])
    shop.project(0).sync()
    shop.declare_table("shops", columns={"name": None})
    shop.dq("init", "--update", "--exclude", "tmp_*")
    config = shop.project().config
    assert list(config.elements) == ["shops", "carts", "shops__name", "carts__size"]
    assert (config.sources["shop"].ignore, drift(shop)) == (("tmp_1",), [])


@pytest.mark.parametrize(
    "carts", ["&a {key: id, columns: []}\n  other: {<<: *a, from: carts}", "{<<: *base}"]
)
def test_an_update_refuses_to_edit_what_an_alias_shares(shop, carts):
    text = (
        f"sources: {{shop: '{shop.db.url}'}}\ntables:\n"
        f"  shops: &base {{key: id, columns: [name, motto]}}\n  carts: {carts}\n"
    )
    (shop.folder / "dq.yaml").write_text(text)
    assert "shared through a YAML alias" in shop.dq("init", "--update").stderr
    assert (shop.folder / "dq.yaml").read_text() == text


def test_a_querys_columns_count_for_their_own_table_and_a_source_may_be_renamed(shop):
    shop.declare_table("shops", columns=["name"])
    shop.project(0).sync()
    shop.declare_table("shops")
    query = "SELECT c.id, k.size AS motto FROM shops c JOIN carts k USING (id)"
    shop.declare("attributes", "size", anchor="shops", query=query)
    shop.save(sources={"store": shop.db.url})
    assert drift(shop) == ["motto", "name", "tmp_1"]
    assert "Ignored shops.name: removed" in shop.dq("init", "--update").stdout
