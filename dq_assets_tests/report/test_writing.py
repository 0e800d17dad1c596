"""`dq report` and `report:`: what is chosen, when the file is written, and what stops that."""

import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta

import pytest

from dq_assets import Project
from dq_assets.errors import ConfigError
from dq_assets_tests.support.lab import after
from dq_assets_tests.support.reports import grid, written

pytestmark = pytest.mark.slow


@contextmanager
def locked(lab):
    code = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    command = [sys.executable, "-c", code, lab.folder / "warehouse.duckdb"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        try:
            yield
        finally:
            holder.communicate(b"\n")


def test_names_and_owners_choose_tables_and_mistakes_are_named(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    lab.items(owner="ann")
    assert lab.dq("report").exit_code == 0
    assert "Nothing is loaded yet" in (lab.folder / "report.html").read_text()
    lab.project(0).sync()
    assert "Nothing is wrong" in written(lab, 0)
    assert list(grid(written(lab, 0, owner="ann"))) == ["sku"]
    report = lab.project(2).report("th*")
    assert [trouble.name for trouble in report.troubles] == ["things"]
    for arguments, message in [
        (["--owner", "anne"], "nothing in dq.yaml has the owner 'anne'"),
        (["skus"], "no table or feed matches 'skus'"),
        (["--from", "May"], "'May' is not a day"),
        (["--from", "2026-04-27", "--to", "2026-04-26"], "2026-04-27, is after the last day"),
        (["--output", "warehouse.duckdb"], "does not end in .html"),
    ]:
        result = lab.dq("report", *arguments)
        assert (result.exit_code, message in result.output) == (2, True), result.output
    lab.save(report="dq.yaml")
    with pytest.raises(ConfigError, match=r"does not end in \.html"):
        lab.project()


def test_a_locked_warehouse_leaves_what_is_wrong_now(lab):
    lab.items()
    lab.project(0).sync()
    with locked(lab):
        result = lab.dq("report", "--output", path := lab.folder / "report.html", day=2)
    assert (result.exit_code, "It lacks the tables' past" in result.output) == (3, True)
    page = path.read_text()
    assert "This report is incomplete" in page
    assert page.count("behind schedule") == 2
    assert grid(page)["sku"] == ["could not be read", "overdue", "not proven yet"]


def test_the_daemon_writes_it_when_due_and_alerts_if_it_cannot(lab, webhook, monkeypatch):
    def tick(minutes):
        """Returns whether the file was replaced."""
        before = path.exists() and path.stat().st_ino
        clock.append(clock[-1] + timedelta(minutes=minutes))
        lab.project().watch(None)
        return path.exists() and path.stat().st_ino != before

    lab.items(changed_at=None)
    lab.save(report="site/index.html", defaults={"cross_check": "never"})
    lab.project(0).watch(None)
    path, clock = lab.folder / "site/index.html", [lab.project().now()]
    assert not path.exists()  # since that was a rehearsal
    lab.project().sync()
    monkeypatch.setattr(Project, "now", lambda self: clock[-1])
    path.parent.write_text("a file in the folder's place")
    assert not tick(0)
    assert webhook.titles == ["report: not working"]
    assert f"cannot write {path}" in lab.dq("status").output
    path.parent.unlink()
    assert [tick(0.5), tick(1), tick(2)] == [False, True, False]
    assert "recovered" in webhook.titles[-1]
    assert "not working" not in path.read_text()
    lab.project().resync("sku")
    with locked(lab):
        assert not tick(2)
    assert [tick(2), tick(2), tick(15)] == [True, False, True]
    assert list(path.parent.iterdir()) == [path]

    lab.project().note_dagster("shop/eu")
    assert "http://127.0.0.1:3000/assets/shop/eu/sku" in written(lab, None)
    monkeypatch.setenv("DQ_DAGSTER_URL", "https://dagster.example.com/")
    assert "https://dagster.example.com/assets/shop/eu/sku" in written(lab, None)


def test_a_problem_without_a_time_of_its_own_dates_from_when_it_was_first_seen(lab):
    lab.items(schema={"pattern": "^S1"})
    lab.project(0).sync()
    lab.project(0).watch(None)
    lab.project(1).sync()
    [trouble] = [t for t in lab.project(1).troubles() if t.headline == "too many invalid rows"]
    assert (trouble.since, trouble.may_be_older) == (after(0), True)
