import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from dq_assets import Project
from dq_assets.cli import main
from dq_assets_tests.support.lab import Lab


def test_help_lists_each_command_once_under_its_task(lab):
    tasks = lab.dq("--help").stdout.partition("Get started:\n")[2]
    assert sorted(re.findall(r"^  (\S+)  ", tasks, re.MULTILINE)) == sorted(main.commands)
    assert re.search(r"^Load data:\n  sync +Bring tables up to date\.$", tasks, re.MULTILINE)


def test_status_reports_lag_and_state_as_json(lab):
    lab.items()
    assert json.loads(lab.dq("status", "sku", "--json").stdout)["elements"][0]["state"] == "new"
    lab.sync("sku", 1)
    result = lab.dq("--now", "2026-05-01T02:00", "status", "sk*", "--json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["elements"] == [
        {
            "name": "sku",
            "last_period": "2026-04-27",
            "lag_seconds": 180000,
            "state": "late",
            "failure": None,
            "rows": 3,
            "invalid": 0,
            "verified_at": "2026-04-28T00:15:00+00:00",
        }
    ]


@pytest.mark.parametrize(("given", "hours"), [("3d ago", 72), ("36h ago", 36), ("1d12h ago", 36)])
def test_now_takes_a_duration_before_the_real_time(lab, given, hours):
    lab.items()
    before = datetime.now(UTC)
    moment = Project(lab.folder, now=given).now()
    assert before <= moment + timedelta(hours=hours) <= datetime.now(UTC)
    assert lab.dq("--now", given, "sync").exit_code == 0


def test_sync_exits_1_under_min_valid_and_0_at_it(lab):
    lab.items(4, schema={"pattern": "[123]"})
    result = lab.dq("sync")
    assert (result.exit_code, "75% are valid, but min_valid" in result.stdout) == (1, True)
    lab.save(defaults={"min_valid": 0.75})
    assert lab.dq("sync").exit_code == 0


def test_a_broken_query_is_explained_with_its_line_and_the_tables_state(lab):
    lab.items()
    lab.sync("*", 0)
    lab.db.run("ALTER TABLE items RENAME TO goods")
    result = lab.dq("sync", day=1)
    assert result.exit_code == 3
    assert result.stderr.partition("  ")[2] == (
        "sku: the source says: no such table: items.\n"
        "The copy is unchanged, and loaded through 2026-04-26. "
        "Fix the query or the source; the next run catches up.\n"
    )
    assert lab.dq("check").exit_code == 2


def test_check_and_status_write_nothing(lab):
    lab.items()
    before = sorted(lab.folder.rglob("*"))
    assert (lab.dq("check").exit_code, lab.dq("status").exit_code) == (0, 0)
    assert sorted(lab.folder.rglob("*")) == before


def test_a_missing_source_file_is_not_created(lab):
    lab.items()
    lab.db.path.unlink()
    assert "no such file" in lab.dq("sync").stderr
    assert not lab.db.path.exists()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--now", "2999-01-01", "sync"], "in the future"),
        (["--now", "yesterday", "sync"], "not a time"),
        (["--now", "3 days ago", "sync"], "'3d ago'"),
        (["--now", "-3d ago", "sync"], "not a time"),
        (["--now", "5000w ago", "sync"], "before 1970"),
        (["sync", "--through", "2999-01-01"], "has not closed"),
        (["sync", "--through", "27.04.2026"], "not a period"),
        (["sync", "skus"], "Did you mean 'sku'?"),
        (["sql", "SELECT 1"], "holds nothing yet"),
        (["--project", "nowhere", "status"], "there is no dq.yaml"),
        (["demo", "--no-ui"], "not the demo's"),
    ],
)
def test_bad_usage_exits_2_and_changes_nothing(lab, arguments, complaint):
    lab.items()
    result = lab.dq(*arguments)
    assert (result.exit_code, complaint in result.stderr, result.stdout) == (2, True, "")
    assert not (lab.folder / "warehouse.duckdb").exists()


def test_sql_prints_a_table_json_or_csv(lab):
    lab.items(1)
    lab.sync("sku", 0)
    query = "SELECT *, 12345678901234567.89 AS exact, chr(27) AS escape FROM sku"
    assert lab.dq("sql", query).stdout.split()[4:] == ["1", "S1", "12345678901234567.89", "\\x1b"]
    assert '"exact": 12345678901234567.89' in lab.dq("sql", "--json", query).stdout
    assert lab.dq("sql", "--csv", "FROM sku").stdout == "id,sku\n1,S1\n"


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM sku",
        "SELECT 1; DROP TABLE sku",
        "COPY sku TO '{folder}/out.csv'",
        "EXPLAIN ANALYZE COPY sku TO '{folder}/out.csv'",
        "WITH c AS (COPY sku TO '{folder}/out.csv') SELECT 1",
        "SELECT nothing FROM sku",
    ],
)
def test_sql_runs_nothing_but_a_select(lab, statement):
    lab.items()
    lab.sync("sku", 0)
    assert lab.dq("sql", statement.format(folder=lab.folder)).exit_code == 2
    assert (len(lab.table("sku")), (lab.folder / "out.csv").exists()) == (3, False)


@pytest.mark.slow
def test_the_demo_can_be_played_twice(tmp_path, db):
    lab = Lab(tmp_path, db)
    lab.folder = tmp_path / "demo"
    first, second = (lab.dq("demo", "--no-ui") for _ in range(2))
    assert (first.exit_code, second.exit_code) == (0, 0)
    rename = second.stdout.partition("\n4. ")[2].partition("It is renamed back")[0]
    assert "items__sku: the source says: no such column: sku" in rename
    assert re.findall(r"(\w+) .*, verified", rename) == ["items__name", "items__category"]
    assert len(lab.table("items")) >= 2000
    assert lab.columns("stock__wide") == ["item_id", "store", "quantity", "_dq_rejected"]
    assert "2 dead letters are replayed" in second.stdout
    assert ("weight_grams" in second.stdout, "fits_on_shelf fails" in second.stdout) == (True, True)
    assert lab.table("wells__name") == [("well-north", "North 1")]
    assert [status.name for status in lab.project().status() if status.lag] == ["items__price"]
    report = lab.folder / "report.html"
    assert second.stdout.endswith(f"The report is at {report.as_uri()}\n")
    for trouble in ("behind schedule", "a manifest was rejected", "the check fits_on_shelf fails"):
        assert trouble in report.read_text().lower()


def test_status_imports_nothing_heavy(lab):
    lab.items()
    lab.sync("sku", 0)
    command = [sys.executable, "-X", "importtime", "-m", "dq_assets", "status"]
    timings = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in timings.splitlines()}
    assert "duckdb" in imported
    assert not imported & {"dagster", "pandas", "pyarrow", "pandera"}
