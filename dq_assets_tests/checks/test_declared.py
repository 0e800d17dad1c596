"""The checks under `checks:`, in SQL and in Pandera."""

import json
import time

import dagster as dg
import pytest

from dq_assets import DqError, build_definitions
from dq_assets_tests.support.feeds import order
from dq_assets_tests.support.runs import Sensors

pytestmark = pytest.mark.slow

NEGATIVE = "SELECT id, total FROM sales__wide WHERE total < 0"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT -i FROM n) SELECT * FROM n WHERE i = 0"
SCRIPT = """
from __future__ import annotations
import os, time
import pandera.pandas as pa
from pandera.typing import Series

print("noise")

class Sales(pa.DataFrameModel):
    total: Series[float] = pa.Field(ge=0)
    qty: Series[int] = pa.Field(nullable=True, lt=100)

    class Config:
        strict = True
        drop_invalid_rows = True

    @pa.dataframe_check
    def total_covers_qty(cls, rows):
        return rows["qty"].isna() | (rows["total"] >= rows["qty"])

def rule(check):
    return pa.DataFrameSchema({"qty": pa.Column(nullable=True)}, checks=pa.Check(check))

unnamed = rule(lambda rows: rows["note"] != "")
hangs = rule(lambda rows: time.sleep(600))
exits = rule(lambda rows: os._exit(7))
absent = pa.DataFrameSchema({"colour": pa.Column(str)})
one_is_set = rule(lambda rows: rows["qty"].notna())
indexed = pa.DataFrameSchema(index=pa.Index(int, pa.Check.lt(9)))
typo = pa.DataFrameSchema({"qty": pa.Column(nullable=True)}, unique=["nope"])
unsigned = pa.DataFrameSchema({"sign": pa.Column(pa.UInt8)})
lenient = pa.DataFrameSchema(
    {"q.*": pa.Column(float, nullable=True, regex=True), "note": pa.Column(pa.Category)}
)
mistyped = pa.DataFrameSchema({"note": pa.Column(int)})
"""


@pytest.fixture
def sales(lab):
    lab.db.run("CREATE TABLE sales (id INTEGER, total DECIMAL(9,2), qty INTEGER, note TEXT)")
    lab.db.run("INSERT INTO sales VALUES (1, 5.5, 1, 'a'), (2, -1, NULL, 'b'), (3, 2, 3, 'c')")
    lab.declare_table("sales", columns=["total", "qty", "note"], owner="finance")
    (lab.folder / "checks.py").write_text(SCRIPT)
    lab.project(0).sync()
    return lab


def declare(lab, name, **spec):
    lab.declare("checks", name, **{"asset": "sales__wide", **spec})


def run_tests(lab, *names):
    result = lab.dq("test", *names, "--json", day=0)
    return result.exit_code, {check["name"]: check for check in json.loads(result.stdout)["checks"]}


@pytest.mark.both_warehouses
def test_failing_rows_are_counted_and_shown_and_stay_in_the_table(sales):
    declare(sales, "negative", query=NEGATIVE + "; -- done")
    declare(sales, "rules", pandera="checks.py:Sales", severity="warn")
    declare(sales, "fine", asset="sales__qty", query="SELECT * FROM sales__qty WHERE qty > 9")
    code, checks = run_tests(sales)
    assert (code, [c["violations"] for c in checks.values()]) == (1, [1, 2, 0])
    assert checks["negative"]["samples"] == [{"id": "2", "total": "-1.0"}]
    rules = [(sample["id"], sample["rule"]) for sample in checks["rules"]["samples"]]
    assert rules == [("2", "greater_than_or_equal_to(0)"), ("3", "total_covers_qty")]
    assert (run_tests(sales, "sales__qty")[0], len(sales.table("sales"))) == (0, 3)
    metrics = sales.project(0).metrics()
    assert 'dq_check_violations{check="rules",name="sales__wide"} 2.0' in metrics


@pytest.mark.both_warehouses
def test_a_broken_check_fails_itself_and_nothing_else(sales):
    broken = {
        "typo": ({"query": "SELECT colour FROM sales"}, "colour"),
        "writes": ({"query": "DELETE FROM sales__wide"}, "not a SELECT"),
        "endless": ({"query": ENDLESS, "timeout": "2s"}, "did not finish within 2s"),
        "no_file": ({"pandera": "gone.py:Sales"}, "no script gone.py"),
        "no_name": ({"pandera": "checks.py:time"}, "no Pandera schema named time"),
        "unnamed": ({"pandera": "checks.py:unnamed"}, "only the columns that the schema names"),
        "hangs": ({"pandera": "checks.py:hangs", "timeout": "3s"}, "did not finish"),
        "exits": ({"pandera": "checks.py:exits"}, "the code 7"),
        "indexed": ({"pandera": "checks.py:indexed"}, "has an index"),
        "misspelt": ({"pandera": "checks.py:typo"}, "no column nope"),
        "absent": ({"pandera": "checks.py:absent"}, "no column colour"),
    }
    for name, (spec, _) in broken.items():
        declare(sales, name, **spec)
    declare(sales, "fine", query="SELECT 1 FROM sales WHERE id IS NULL")
    code, checks = run_tests(sales)
    assert (code, checks.pop("fine")["passed"]) == (3, True)
    messages = {name: check["failure"]["message"] for name, check in checks.items()}
    assert {n: message for n, message in messages.items() if broken[n][1] not in message} == {}
    assert sales.dq("sync", day=1).exit_code == 0


def test_types_go_by_their_kind_and_no_row_is_passed_over(sales):
    sales.declare_table("sales", columns={"qty": None, "note": None, "sign": {"sql": "id - 2"}})
    sales.project(0).sync()
    for name in ("mistyped", "one_is_set", "unsigned", "lenient"):
        declare(sales, name, pandera=f"checks.py:{name}")
    checks = run_tests(sales)[1]
    assert [(c["violations"], c["failure"]) for c in checks.values()] == [
        (n, None) for n in (3, 1, 1, 0)
    ]


def test_a_check_follows_the_users_views_to_their_tables(sales):
    sales.declare("anchors", "one", query="SELECT 1 AS id")
    sales.sql("CREATE VIEW low AS SELECT id FROM sales__wide WHERE qty < 0", write=True)
    declare(sales, "none_low", asset="one", query="SELECT * FROM low")
    for day, passes in enumerate([True, False]):
        (project := sales.project(day)).sync()
        project.notify()
        assert project.journal.tests.get("none_low").passed == passes
        sales.db.run("UPDATE sales SET qty = -1")


def test_a_slow_check_lets_a_sync_go_first(sales):
    sales.save(lock_timeout="4s")
    declare(sales, "endless", query=ENDLESS, timeout="4s")
    with sales.spawn("test") as checking:
        time.sleep(2.5)
        assert sales.dq("sync", day=1).exit_code == 0
        assert "did not finish" in checking.communicate()[0]


def test_a_check_runs_when_what_it_reads_is_at_lag_zero_and_has_changed(sales, webhook):
    def runs(day):
        sales.project(day).notify()
        return sales.project(day).journal.tests.get("negative").at.day

    sales.save(alerts={"finance": webhook.url("finance"), "default": webhook.url()})
    declare(sales, "negative", query=NEGATIVE)
    assert runs(0) == 27
    [alert] = webhook.alerts
    assert (alert["path"], webhook.titles) == (
        "/finance",
        ["sales__wide: the check negative fails"],
    )
    assert "-1" not in alert["message"]
    sales.project(1).sync()
    assert runs(1) == 28  # nothing has changed, but a day has passed
    sales.db.run("UPDATE sales SET total = 1 WHERE id = 2")
    sales.project(2).sync()
    assert runs(3) == 28  # it has changed, but a day is owed
    sales.project(3).sync()
    assert (runs(3), webhook.titles[-1]) == (30, "sales__wide: recovered")


def test_a_feeds_check_names_the_file_and_line(lab):
    lab.feed(key="num")
    schema = "pa.DataFrameSchema({'price': pa.Column(float, pa.Check.lt(5))})"
    (lab.folder / "checks.py").write_text(f"import pandera.pandas as pa\nS = {schema}")
    declare(lab, "cheap", asset="orders", pandera="checks.py:S")
    lab.project(0).notify()
    assert lab.project(0).problems() == []
    lab.drop("a.jsonl", [order(1), order(2, 9)])
    lab.ingest()
    lab.project(0).notify()
    assert "the check cheap fails" in lab.dq("status", day=0).stderr
    assert run_tests(lab)[1]["cheap"]["samples"][0]["_dq_origin"] == "inbox/orders/a.jsonl:2"


def test_dagster_runs_a_check_by_itself_and_when_asked(sales):
    declare(sales, "negative", query=NEGATIVE, severity="warn")
    (sales.folder / "warehouse.duckdb").unlink()  # or Dagster has months of days to show
    sales.project().sync()
    key = dg.AssetCheckKey(dg.AssetKey("sales__wide"), "negative")
    with dg.instance_for_test() as instance:
        sensors = Sensors(defs := build_definitions(sales.folder), instance)
        assert [run.success for run in sensors.tick_and_run("dq_catch_up")] == [True]
        [shown] = [
            e for e in sensors.events("sales__wide") if getattr(e, "check_name", "") == key.name
        ]
        assert (shown.passed, shown.severity) == (False, dg.AssetCheckSeverity.WARN)
        assert shown.metadata["failing_rows"].records[0].data["id"] == "2"
        assert sensors.tick("dq_catch_up").run_requests == []
        declare(sales, "negative", query=f"{NEGATIVE} AND id > 2")
        job = dg.define_asset_job("one", dg.AssetSelection.checks(key))
        merged = dg.Definitions.merge(defs, dg.Definitions(jobs=[job]))
        result = merged.resolve_job_def("one").execute_in_process(instance=instance)
        assert [e.passed for e in result.get_asset_check_evaluations()] == [True]


@pytest.mark.parametrize(
    ("name", "spec", "cause"),
    [
        ("a", {"asset": "sale__wide", "query": "SELECT 1"}, "Did you mean 'sales__wide'"),
        ("a", {}, "exactly one of the keys"),
        ("a", {"pandera": "checks.py"}, "checks.py:Orders"),
        ("lag", {"query": "SELECT 1"}, "this name is reserved"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(sales, name, spec, cause):
    declare(sales, name, **spec)
    with pytest.raises(DqError, match=cause):
        sales.project()


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
def test_an_exported_model_passes_as_a_check_and_every_export_takes_a_wide_view(lab):
    lab.db.run(
        'CREATE TABLE t (id int, "class" text, "Net €" numeric(9,2), ok bool, day date, '
        "at timestamptz, local timestamp, uid uuid, doc jsonb, small smallint, clock time)"
    )
    lab.db.run(
        "INSERT INTO t VALUES (1, 'A1', 1.5, true, now(), now(), now(), gen_random_uuid(), '[]', "
        "1, '12:00'), (2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"
    )
    columns = dict.fromkeys(["ok", "day", "at", "local", "uid", "doc", "small", "clock"])
    columns |= {"class": {"schema": {"pattern": "^[A-Z]\\d"}}, "Net €": {"schema": {"minimum": 0}}}
    lab.declare_table("t", columns=columns)
    model = lab.dq("schema", "export", "t__wide", "--pandera").stdout
    assert "alias='Net €', nullable=True, ge=0" in model
    (lab.folder / "checks.py").write_text(model)
    declare(lab, "rules", asset="t__wide", pandera="checks.py:T")
    (project := lab.project(0)).sync()
    assert [str(result) for result in project.test()] == ["rules finds no violation."]
    properties = json.loads(lab.dq("schema", "export", "t__wide").stdout)["properties"]
    assert list(properties) == lab.columns("t__wide")
    assert (
        '"Net €" DECIMAL(9, 2),' in lab.dq("schema", "export", "t__wide", "--sql", "duckdb").stdout
    )
    assert list(project.pandera_schema("t__wide").columns) == list(properties)
