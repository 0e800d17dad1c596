"""`dq drop --history`."""

import dagster as dg
import pytest

from dq_assets import build_definitions
from dq_assets_tests.support.runs import Sensors

pytestmark = pytest.mark.slow

MARKER = "zq7xk9w"  # in each address


def traces(lab):
    """The files that we wrote, and that have an address among their bytes."""
    files = (p for p in lab.folder.rglob("*") if p.is_file() and str(p) not in lab.db.url)
    return sorted(path.name for path in files if MARKER.encode() in path.read_bytes())


@pytest.fixture
def shop(lab):
    """The column `ip` has versions, a dead letter of its own, and one of a whole row."""
    lab.db.run("CREATE TABLE users (id INTEGER, ip TEXT, age INTEGER)")
    rows = ", ".join(f"({n}, '{MARKER}.{n}', {n})" for n in (1, 2, 3, "NULL"))
    lab.db.run(f"INSERT INTO users VALUES {rows}, (4, '{MARKER}', 4)")
    ip = {"schema": {"pattern": "[.]"}, "history": True}
    lab.declare_table("users", columns={"ip": ip, "age": None}, history=True, min_valid=0)
    lab.save(publish="copy.duckdb")
    lab.sync("*", 0)
    return lab


def remove_column(lab):
    lab.db.run("ALTER TABLE users DROP COLUMN ip")
    lab.declare_table("users", columns=["age"], history=True, min_valid=0)


@pytest.mark.both_warehouses
def test_a_columns_past_leaves_every_copy_and_the_other_columns_stay(shop):
    shop.db.run(f"UPDATE users SET ip = x'{MARKER.encode().hex()}', age = 9 WHERE id = 1")
    shop.config["tables"]["users"]["columns"] = {"ip": {"sql": "CAST(ip AS BLOB)"}, "age": None}
    shop.save(lake="lake")
    shop.sync("*", 1)
    assert "ip_before_1" in shop.columns("users__history")
    ages = "SELECT DISTINCT id, age FROM users__history ORDER BY 1, 2"
    before = shop.sql(ages)
    remove_column(shop)
    assert "copy.duckdb" in traces(shop)
    done = shop.dq("drop", "users__ip", "--history", day=2)
    assert (done.exit_code, traces(shop)) == (0, []), done.output
    assert shop.columns("users__history") == ["id", "age", "valid_from", "valid_to"]
    assert (shop.sql(ages), shop.project().leftovers()) == (before, [])
    assert MARKER not in str(shop.table("dead_letters"))
    assert [outcome.resync for outcome in shop.sync("*", 3)] == [None, None]
    assert [(one.faults, one.history_edit) for one in shop.project(3).diff()] == [(0, "")] * 2


def test_it_follows_a_plain_drop_and_can_be_run_again_until_all_is_reached(shop):
    assert "still declared" in shop.dq("drop", "users__ip", "--history").stderr
    remove_column(shop)
    shop.project().sync()
    assert "`dq drop users__ip --history` erases it" in shop.dq("drop", "users__ip").stdout
    (shop.folder / "file").touch()
    shop.save(publish="file/copy.duckdb")
    done = shop.dq("drop", "users__ip", "--history")
    assert (done.exit_code, traces(shop)) == (3, ["copy.duckdb"]), done.output
    shop.save(publish="copy.duckdb")
    (home := shop.folder / "home").mkdir()
    with dg.instance_for_test(temp_dir=str(home)) as instance:
        sensors = Sensors(build_definitions(shop.folder), instance)
        assert sensors.launch("dq_drop_history", names=["users__ip"]).success
    assert traces(shop) == []
    assert shop.dq("drop", "users__ip", "--history").exit_code == 2


def test_a_column_that_became_the_key_stays(shop):
    shop.declare_table("users", key="age", columns=["ip"], history=True, min_valid=0)
    assert shop.project(1).drop_history("users__age").columns == []
    assert shop.sql("SELECT count(age) FROM users__history") == [(8,)]
