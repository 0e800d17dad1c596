import shutil

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dq_assets.monitor import delivery
from dq_assets_tests.support.faults import analyst
from dq_assets_tests.support.inboxes import mail_server
from dq_assets_tests.support.lab import SKU_QUERY

pytestmark = pytest.mark.slow

TWENTY = ", ".join(f"({n})" for n in range(20))


def test_a_renamed_table_is_one_alert_for_thirty_elements(lab, webhook):
    lab.items()
    for number in range(29):
        lab.attribute(SKU_QUERY, f"copy_{number}")
    lab.sync("*", 0)
    lab.db.run("ALTER TABLE items RENAME TO goods")
    lab.attempt("sku", 1)
    lab.project(1).notify()
    lab.attempt("*", 2)
    lab.project(2).notify()
    [alert] = webhook.alerts
    assert alert["title"].endswith("and 29 more: the source says: no such table: items.")
    assert alert["message"].endswith("Fix the query or the source; the next run catches up.")

    lab.db.run("ALTER TABLE goods RENAME TO items")
    lab.project("2026-04-29T03:00").notify()
    assert len(webhook.alerts) == 1  # the queries work again, but the tables are still late
    lab.sync("*", 2)
    lab.project("2026-04-29T03:01").notify()
    assert [alert["type"] for alert in webhook.alerts] == ["failure", "success"]


def test_a_column_renamed_at_noon_is_reported_at_one(lab, webhook):
    lab.items()
    lab.sync("*", 0)
    lab.project("2026-04-27T12:00").notify()
    lab.db.run("ALTER TABLE items RENAME COLUMN sku TO code")
    lab.project("2026-04-27T12:59").notify()
    assert webhook.titles == []
    assert lab.dq("--now", "2026-04-27T13:00", "status", "--notify").exit_code == 1
    lab.db.run("ALTER TABLE items RENAME COLUMN code TO sku")
    assert lab.dq("--now", "2026-04-27T13:01", "status", "--notify").exit_code == 0
    assert webhook.titles == ["sku: the source says: no such column: sku.", "sku: recovered"]


def test_a_probe_that_passes_does_not_end_a_failure_that_only_rows_show(lab, webhook):
    lab.items(20)
    lab.sync("*", 0)
    lab.db.run("DELETE FROM items")
    lab.fail("sku", 0, verify=True)
    lab.project(0).notify()
    lab.project("2026-04-27T12:00").notify()
    assert [alert["type"] for alert in webhook.alerts] == ["failure"]


def two_tables(lab):
    for name in "ab":
        lab.db.run(f"CREATE TABLE {name} (id INT)", f"INSERT INTO {name} VALUES {TWENTY}")
        lab.declare("anchors", name, query=f"SELECT id FROM {name}")
    lab.sync("*", 0)


def test_each_element_is_alerted_and_recovers_whatever_the_others_do(lab, webhook):
    two_tables(lab)
    for name in "ab":
        lab.db.run(f"DELETE FROM {name}")
        lab.fail(name, 0, verify=True)
        lab.project(0).notify()
    lab.sync("b", 0, resync=True, force=True)
    lab.project(0).notify()
    lab.project("2026-04-28T02:00").notify()
    assert [title[:13] for title in webhook.titles] == [
        "a: the shrink",
        "b: the shrink",
        "b: recovered",
        "b: behind sch",
    ]


def test_an_alert_that_is_too_long_for_its_service_arrives_shorter(lab, webhook, monkeypatch):
    lab.save(alerts={"default": [], "team": [webhook.url()]})
    for number in range(12):
        lab.declare("anchors", f"ids_{number}", query="SELECT 1")
    lab.sync("*", 0)
    webhook.longest = 280
    assert lab.project("2026-04-28T02:00").notify().undelivered == 1
    monkeypatch.setattr(delivery, "PATIENCE", 0)
    assert lab.project("2026-04-28T02:00").notify().undelivered == 0
    assert webhook.titles == ["ids_0 and 11 more: behind schedule"]


def test_alerts_go_to_the_owner_or_else_to_default(lab, webhook):
    lab.save(alerts={"default": webhook.url("default"), "catalog": [webhook.url("catalog")]})
    lab.items(schema={"pattern": "1"}, owner="catalog")
    lab.attribute(SKU_QUERY, schema={"pattern": "[12]"}, owner="nobody_known")
    lab.declare("anchors", "things", query="SELECT id FROM items")
    lab.sync("*", 0)
    lab.project(0).notify()
    assert {alert["path"]: alert["title"] for alert in webhook.alerts} == {
        "/catalog": "[production, rehearsal] sku: too many invalid rows",
        "/default": "[production, rehearsal] value: too many invalid rows",
    }


def late(lab):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.sync("ids", 0)


def test_an_alert_outlasts_its_endpoints_outage_and_arrives_once(lab, webhook):
    lab.save(alerts={"default": [webhook.url("flaky-secret"), webhook.url("steady")]})
    late(lab)
    webhook.is_down = "/flaky-secret"
    for minute in range(0, 11, 5):
        result = lab.dq("--debug", "--now", f"2026-04-28T02:{minute:02}", "status", "--notify")
        assert "1 alert could not be sent" in result.stderr
        assert "flaky-secret" not in result.output
    assert b"flaky-secret" not in (lab.folder / ".dq/journal.sqlite").read_bytes()
    webhook.is_down = False
    lab.project("2026-04-28T02:11").notify()
    lab.project("2026-04-28T02:12").notify()
    assert [alert["path"] for alert in webhook.alerts] == ["/steady", "/flaky-secret"]


def test_an_alert_arrives_by_email(lab):
    late(lab)
    with mail_server() as (port, mails):
        url = f"mailto://127.0.0.1:{port}?from=dq@example.com&to=owner@example.com&format=text"
        lab.save(alerts={"default": [url]})
        lab.project("2026-04-28T02:00").notify()
    [mail] = mails
    assert (mail["To"], mail["Subject"]) == (
        "owner@example.com",
        "[production, rehearsal] ids: behind schedule",
    )
    assert "the lag is 2h 0m" in mail.get_body().get_content()


def test_notify_works_with_the_warehouse_locked_and_pings_the_heartbeat(lab, webhook):
    late(lab)
    lab.save(heartbeat=webhook.url("beat", "http"))
    with analyst(lab, read_only=False):
        lab.project().notify()
        lab.project().notify()
    assert (webhook.titles, webhook.pings) == (["ids: behind schedule"], 1)


def test_a_warehouse_that_cannot_be_read_is_alerted(lab, webhook):
    late(lab)
    shutil.copy(lab.folder / "dq.yaml", lab.folder / "warehouse.duckdb")
    assert lab.dq("status", "--notify", day=0).exit_code == 3
    assert webhook.titles == ["warehouse: not working"]


def test_cron_tells_of_a_typo_even_with_no_default_route(lab, webhook):
    lab.save(alerts={"catalog": webhook.url()}, tpyo=1)
    assert [lab.dq("status", "--notify").exit_code for _ in range(2)] == [2, 2]
    assert webhook.titles == ["dq.yaml: not working"]


def test_check_refuses_an_alert_url_without_showing_it(lab):
    lab.save(alerts={"default": ["slak://hunter2"]})
    result = lab.dq("check")
    assert (result.exit_code, "URL number 1" in result.stderr) == (2, True)
    assert "hunter2" not in result.output


def test_metrics_are_prometheus_text(lab):
    lab.items(4, schema={"pattern": "[123]"})
    lab.sync("*", 0)
    lab.project(0).diff()
    families = text_string_to_metric_families(lab.dq("metrics", day=1).stdout)
    samples = [s for f in families for s in f.samples if s.labels.get("name") == "sku"]
    values = {(s.name, s.labels.get("result") or s.labels.get("state")): s.value for s in samples}
    assert values["dq_lag_seconds", None] == 900
    assert values["dq_valid_ratio", None] == 0.75
    assert values["dq_open_dead_letters", None] == 1
    assert (values["dq_cross_check_rows", "missing"], values["dq_state", "ok"]) == (0, 1)


def test_each_problem_in_one_alert_has_its_own_remedy(lab, webhook):
    lab.feed()
    lab.drop("a.csv", "num\tprice\n1\t1,234\n")
    lab.drop("b.csv", "no,header\nhere,either\n")
    lab.ingest()
    lab.project(0).notify()
    [alert] = webhook.alerts
    lines = alert["message"].splitlines()[1:]
    assert sorted(("a.csv" in line, "decimal" in line) for line in lines) == [
        (False, False),
        (True, True),
    ]
