"""A check is green only if it has run on the present data, and no check's error stops another."""

from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
import time_machine

from dq_assets import Project, build_definitions
from dq_assets.checks.references import ReferencesCheck
from dq_assets_tests.support.runs import Sensors
from dq_assets_tests.support.screen import Screen

pytestmark = pytest.mark.slow

NO_RESULT = ("SKIPPED", "NOT_EVALUATED")


class Shop(Screen):
    """Two tables on their second day, and a declared check, which have all passed."""

    def __init__(self, lab, clock, instance):
        self.lab, self.clock = lab, clock
        for name in ("sales", "stock"):
            lab.db.run(f"CREATE TABLE {name} (id INTEGER PRIMARY KEY, total INTEGER)")
            lab.db.run(f"INSERT INTO {name} VALUES (1, 10), (2, 9)")
            lab.declare_table(name, columns=["total"])
        lab.declare(
            "checks", "positive", asset="sales", query="SELECT * FROM sales__wide WHERE total < 0"
        )
        lab.project().sync()
        super().__init__(Sensors(build_definitions(lab.folder), instance))
        self.next_day()
        self.work()

    def next_day(self):
        self.clock.shift(timedelta(days=1))
        self.lab.project().sync()
        self.sensors.tick("dq_probe")

    def work(self, minutes=0):
        self.clock.shift(timedelta(minutes=minutes))
        results = self.sensors.tick_and_run("dq_catch_up")
        self.watch()
        return [result.success for result in results]

    def watch(self, minutes=0):
        self.clock.shift(timedelta(minutes=minutes))
        self.sensors.tick("dq_watch")

    def execute(self, name, check):
        """As the button Execute does."""
        job = self.sensors.defs.resolve_implicit_global_asset_job_def()
        key = dg.AssetCheckKey(dg.AssetKey(name), check)
        subset = job.get_subset(asset_selection=set(), asset_check_selection={key})
        return subset.execute_in_process(instance=self.instance, raise_on_error=False)


@pytest.fixture
def shop(lab, webhook):
    start = datetime(2026, 5, 4, 9, tzinfo=UTC)
    with time_machine.travel(start) as clock, dg.instance_for_test() as instance:
        shop = Shop(lab, clock, instance)
        assert {shop.check("sales", check) for check in ("positive", "drift")} == {"SUCCEEDED"}
        yield shop


def test_a_pass_is_withdrawn_when_the_data_changes_and_then_becomes_overdue(shop, lab, webhook):
    lab.db.run("UPDATE sales SET total = -1")
    lab.project().sync(verify=True)
    shop.watch()
    assert shop.check("sales", "positive") in NO_RESULT
    assert 'dq_check_passed{check="positive"' not in lab.project().metrics()
    shop.watch(minutes=61)
    assert shop.check("sales", "positive") == "WARN"
    assert "sales: the check positive is overdue" in webhook.titles
    assert "the check positive is overdue" in lab.dq("status").stderr
    assert (shop.work(), shop.check("sales", "positive")) == ([True], "ERROR")
    assert webhook.titles[-1] == "sales: the check positive fails"


@pytest.mark.parametrize("method", ["run", "evaluate"])
def test_a_check_that_raises_fails_alone(shop, lab, webhook, monkeypatch, method):
    working = getattr(ReferencesCheck, method)

    def broken(self, first, second):
        if "stock__total" in (second if method == "run" else [first.name]):
            raise ZeroDivisionError("division by zero")
        return working(self, first, second)

    lab.db.run("UPDATE sales SET total = -1")
    with monkeypatch.context() as patch:
        patch.setattr(ReferencesCheck, method, broken)
        shop.next_day()
        shop.work()
        shown = [
            shop.check(*key)
            for key in [
                ("stock__total", "references"),
                ("sales__total", "references"),
                ("sales", "positive"),
            ]
        ]
        assert shown == ["ERROR", "SUCCEEDED", "ERROR"]
        assert "ZeroDivisionError" in shop.evaluation("stock__total", "references").description
        assert "stock__total: the check references cannot run" in webhook.titles
        assert (status := lab.dq("status")).exit_code == 1
        assert "the check references cannot run" in status.stderr
    shop.work(minutes=16)
    assert (shop.check("stock__total", "references"), webhook.titles[-1]) == (
        "SUCCEEDED",
        "stock__total: recovered",
    )


def test_an_audit_that_keeps_failing_backs_off_and_shows_in_health(shop, lab, webhook, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Project, "audit", lambda self: 1 / 0)
        shop.next_day()
        runs = [shop.work(minutes) for minutes in (0, 1, 15, 15, 16)]
        assert runs == [[False], [], [False], [], [False]]
        assert shop.check("dq_project", "health") == "ERROR"
        assert "dq_audit: not working" in webhook.titles
        assert "dq_audit: not working. its runs keep failing" in lab.dq("status").stderr
    assert shop.work(minutes=61) == [True]
    assert shop.check("dq_project", "health") == "SUCCEEDED"
    assert "dq_audit: recovered" in webhook.titles


def test_runs_that_never_get_to_their_end_show_in_health(shop, lab):
    """Runs that fail for a broken table do not, since that table says so itself."""
    shop.clock.shift(timedelta(days=1))
    for _ in range(3):
        shop.clock.shift(timedelta(minutes=3))
        assert shop.sensors.tick("dq_catch_up").run_requests  # which are lost
    shop.watch()
    assert "dq\\_sync\\_daily" in shop.evaluation("dq_project", "health").description
    lab.project().sync()
    shop.work(minutes=11)
    assert shop.check("dq_project", "health") == "SUCCEEDED"
    lab.db.run("DROP TABLE stock")
    shop.clock.shift(timedelta(days=1))
    assert all(False in shop.work(minutes=241) for _ in range(3))
    assert (shop.check("dq_project", "health"), shop.check("stock", "lag")) == (
        "SUCCEEDED",
        "ERROR",
    )


def test_a_failure_does_not_recover_while_its_check_is_broken_or_when_it_is_removed(
    shop, lab, webhook
):
    for query in ("SELECT 1 AS one", "SELECT nothing FROM sales"):
        lab.declare("checks", "positive", asset="sales", query=query)
        shop.work(minutes=1)
    lab.save(checks={})
    shop.work(minutes=1)
    sent = [title for title in webhook.titles if title.startswith("sales")]
    assert sent == ["sales: the check positive fails", "sales: the check positive is broken"]


def test_executing_drift_reads_the_catalog(shop, lab):
    lab.db.run("ALTER TABLE sales ADD tier TEXT")
    assert (shop.execute("sales", "drift").success, shop.check("sales", "drift")) == (True, "WARN")
    lab.db.run("CREATE TABLE refunds (id INTEGER PRIMARY KEY)")
    assert shop.execute("dq_project", "drift").success
    assert "refunds" in shop.evaluation("dq_project", "drift").description
    lab.db.path.rename(lab.folder / "gone")
    assert not shop.execute("stock", "drift").success
    shop.watch()
    assert shop.check("stock", "drift") in NO_RESULT


def test_drift_does_not_pass_on_a_catalog_that_has_not_been_read_for_long(shop):
    shop.watch(minutes=121)
    assert {shop.check(name, "drift") for name in ("sales", "dq_project")} <= set(NO_RESULT)


def test_a_change_of_type_is_told_once_and_does_not_recover(shop, lab, webhook):
    lab.declare("attributes", "copied", anchor="sales", query="SELECT id, total FROM sales")
    shop.next_day()
    lab.db.run("DROP TABLE sales")
    lab.db.run("CREATE TABLE sales (id INTEGER PRIMARY KEY, total TEXT)")
    lab.db.run("INSERT INTO sales VALUES (1, '10'), (2, '9')")
    lab.save(checks={})
    for expected in ("WARN", "SUCCEEDED"):
        shop.next_day()
        shop.sensors.defs = build_definitions(lab.folder)
        shop.work()
        assert (shop.check("sales", "drift"), shop.check("copied", "drift")) == (expected, expected)
    [alert] = webhook.alerts
    assert webhook.titles == ["sales__total, copied: a column has changed its type"]
    assert "The column total went from BIGINT to TEXT." in alert["message"]


def test_the_checks_of_an_edit_that_dagster_has_not_loaded_stay_true(shop, lab):
    lab.config["tables"]["sales"]["every"] = "hour"
    del lab.config["tables"]["stock"]
    lab.save()
    shop.watch()
    assert (shop.check("sales", "lag"), shop.check("stock", "lag") in NO_RESULT) == ("ERROR", True)


def test_the_tables_of_a_lake_that_cannot_be_written_fail_a_check(shop, lab):
    def shown():
        key = dg.AssetCheckKey(dg.AssetKey(["lake", "sales__wide"]), "published")
        return shop.instance.get_latest_asset_check_evaluation_record(key).evaluation.passed

    lab.save(lake="lake")
    shop.sensors.defs = build_definitions(lab.folder)
    (in_the_way := lab.folder / "lake").write_text("")
    assert (shop.work(minutes=1), shown()) == ([True], False)
    in_the_way.unlink()
    assert (shop.work(minutes=20), shown()) == ([True], True)


def test_a_check_that_has_judged_nothing_is_not_green(shop):
    assert shop.check("sales", "volume") in NO_RESULT


def test_a_cross_check_that_fails_to_execute_is_red_until_it_has_run(shop, lab, webhook):
    assert shop.execute("sales", "cross_check").success
    lab.db.run("ALTER TABLE sales RENAME TO moved")
    assert not shop.execute("sales", "cross_check").success
    assert [shop.work(minutes) for minutes in (0, 16, 31)] == [[False]] * 3
    assert (shop.check("sales", "cross_check"), shop.check("dq_project", "health")) == (
        "ERROR",
        "SUCCEEDED",
    )
    lab.db.run("ALTER TABLE moved RENAME TO sales")
    assert (shop.work(minutes=61), shop.check("sales", "cross_check")) == ([True], "SUCCEEDED")
    assert webhook.titles == ["sales: the check cross_check cannot run", "sales: recovered"]


def test_a_check_that_waits_for_a_broken_column_says_so(shop, lab):
    lab.db.run("ALTER TABLE sales DROP total")
    shop.next_day()
    shop.watch()
    assert shop.check("sales", "positive") == "WARN"
    assert (
        "until sales\\_\\_total is up to date" in shop.evaluation("sales", "positive").description
    )


def test_a_table_has_not_recovered_while_a_check_of_its_wide_view_fails(shop, lab, webhook):
    lab.declare("checks", "never", asset="sales__wide", query="SELECT 1 AS one")
    for total in (-1, 1):
        lab.db.run(f"UPDATE sales SET total = {total}")
        shop.next_day()
        shop.work()
    assert webhook.titles[-1] == "sales: 1 problem is still open"
