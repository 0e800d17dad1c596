"""The elements of a `tables:` entry as Dagster assets."""

import dagster as dg
import pytest

from dq_assets import build_definitions
from dq_assets_tests.support.lab import label
from dq_assets_tests.support.orders import orders
from dq_assets_tests.support.runs import YESTERDAY as Y
from dq_assets_tests.support.runs import Sensors, materialize, outcomes
from dq_assets_tests.support.screen import Screen

pytestmark = pytest.mark.slow

NAMES = ["orders", "orders__sku", "orders__qty", "orders__net"]


@pytest.fixture
def screen(lab):
    """On orders that owe two days, and whose `qty` halts above 99."""
    orders(lab, 30, qty={"schema": {"maximum": 99}, "on_invalid": "halt", "owner": "stock"})
    lab.sync("orders", Y - 2)
    with dg.instance_for_test() as instance:
        yield Screen(Sensors(build_definitions(lab.folder), instance))


def test_materializing_one_element_syncs_its_table_and_the_sensor_shows_the_rest(lab, screen):
    lab.db.run("UPDATE orders SET qty = 100 WHERE id = 1")
    result = materialize(lab, ["orders__sku"], Y, instance=screen.instance)
    assert result.success  # though an element that was not selected has failed
    assert outcomes(result, "orders__sku") == [(label(Y - 1), "applied"), (label(Y), "applied")]
    screen.sensors.tick("dq_watch")
    latest = {name: screen.partitions(name).get(label(Y)) for name in NAMES}
    assert latest == {**dict.fromkeys(NAMES, "MATERIALIZED"), "orders__qty": "FAILED"}
    assert [screen.check(name, "schema") for name in NAMES[1:3]] == ["SUCCEEDED", "ERROR"]
    assert screen.node("orders__qty").parent_keys == {dg.AssetKey("orders")}
    assert screen.node("orders__qty").owners == ["team:stock"]
    assert screen.check("orders__wide", "lag") == "ERROR"

    lab.db.run("UPDATE orders SET qty = 1 WHERE id = 1")
    assert materialize(lab, ["orders"], Y, instance=screen.instance).success
    screen.sensors.tick("dq_watch")
    assert set(screen.partitions("orders__qty").values()) == {"MATERIALIZED"}
    assert {screen.check(name, "lag") for name in [*NAMES, "orders__wide"]} == {"SUCCEEDED"}


@pytest.mark.both_warehouses
def test_the_daemon_catches_a_table_up_in_one_run(lab, screen):
    [run] = screen.sensors.tick_and_run("dq_catch_up")
    assert run.success
    assert {outcomes(run, name)[-1] for name in NAMES} == {(label(Y), "applied")}
    assert len({entry.token for entry in lab.project().ledger().values()}) == 1


def test_no_element_of_a_table_is_started_while_another_is_being_synced(lab, screen):
    assert lab.project().claim_due(busy={"orders__sku"}).syncs == []
    assert [element.name for element in lab.project().claim_due(busy=()).syncs] == NAMES
