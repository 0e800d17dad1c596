"""The values in the paths and sheet names of delivered files."""

import json
import re
import shlex
import shutil

import dagster as dg
import duckdb
import pyarrow.parquet as pq
import pytest

from dq_assets import build_definitions
from dq_assets.errors import SetupError
from dq_assets.ingest import feeds
from dq_assets_tests.support.faults import back_up
from dq_assets_tests.support.feeds import book_of, saved
from dq_assets_tests.support.runs import Sensors

pytestmark = pytest.mark.slow

MARKER = "zq7xk9w"
THEIRS, OTHERS = f"signups/email={MARKER}%40a.org", "signups/email=other%40a.org"
SIGNUP = {
    "required": ["n", "email"],
    "properties": {"n": {"type": "integer"}, "email": {"type": "string"}},
}


def declare(lab, **spec):
    lab.declare("feeds", "signups", path="inbox/signups/**/*", schema=SIGNUP, **spec)


def traces(lab):
    """The files that we wrote with the marker among their bytes, apart from the warehouse."""
    files = (path for path in lab.folder.rglob("*") if path.is_file())
    ours = (p for p in files if "inbox" not in p.parts and p.name != "warehouse.duckdb")
    return sorted(path.name for path in ours if MARKER.encode() in path.read_bytes())


def columns_with_marker(lab, query=None):
    query = query or lab.sql
    columns = query(
        "SELECT table_schema, table_name, column_name FROM information_schema.columns "
        "WHERE table_schema IN ('main', 'public', '_dq')"
    )
    searches = (
        f"""SELECT '{table}.{column}' FROM {schema}."{table}" """
        f"""WHERE CAST("{column}" AS TEXT) LIKE '%{MARKER}%'"""
        for schema, table, column in columns
    )
    return sorted({found for (found,) in query(" UNION ALL ".join(searches))})


def assert_only_in_the_table(lab):
    """A dead letter's `raw` is its record, which is kept for a replay and is not published."""
    assert columns_with_marker(lab) == ["dead_letters.raw", "signups.email"]
    assert [name for name in traces(lab) if not name.endswith(".parquet")] == ["copy.duckdb"]
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        assert columns_with_marker(lab, lambda sql: copy.sql(sql).fetchall()) == ["signups.email"]
    for file in lab.folder.rglob("*.parquet"):
        rows = pq.read_table(file).to_pylist()
        assert {c for row in rows for c, value in row.items() if MARKER in str(value)} <= {"email"}


def assert_nowhere(lab):
    assert (columns_with_marker(lab), traces(lab)) == ([], [])
    assert lab.warehouse or MARKER.encode() not in (lab.folder / "warehouse.duckdb").read_bytes()


def workbook():
    book = book_of([["n"], [5], ["bad"]], [["n"], [6]], [["notes"]])
    for number, sheet in enumerate(book):
        sheet.title = f"{MARKER} {number}"
    return saved(book)


@pytest.fixture
def troubled(lab, monkeypatch):
    """An inbox with files that land, have letters, are refused, fail and are unclaimed."""
    lab.save(publish="copy.duckdb", lake="lake")
    lab.drop("a.csv", "n\n1\nbad\n", THEIRS)
    lab.drop("a.csv", "n\n1\nbad\n", OTHERS)
    lab.drop("b.pdf", "%PDF-", THEIRS)
    lab.drop("failing.csv", "n\n9\n", THEIRS)
    lab.drop("c.csv", "n\n3\n", f"signup/email={MARKER}%40a.org")
    ingest_file = feeds.ingest_file

    def failing(feed, file, *verdict):
        if file.path.name == "failing.csv":
            raise SetupError("the disk has failed.", "Replace it.")
        return ingest_file(feed, file, *verdict)

    monkeypatch.setattr(feeds, "ingest_file", failing)
    return lab


def replay(lab):
    letters = lab.project().dead_letters("signups").export()
    of_csv = (letter for letter in letters if letter["origin"].endswith(".csv:3"))
    return lab.project().replay([{**letter, "raw": "2"} for letter in of_csv])


@pytest.mark.both_warehouses
def test_a_folders_value_is_in_the_table_only_and_then_nowhere(troubled, webhook):
    declare(lab := troubled, sensitive=True)
    lab.drop(f"ann.{MARKER}", "n\n4\n", f"{OTHERS}/{MARKER}")
    lab.drop(f"{MARKER}.xlsx", workbook(), OTHERS)
    lab.drop("d.jsonl", [{"n": "of the person"}], THEIRS)
    shown = [lab.dq("--debug", "ingest").output, lab.dq("status").output]
    lab.project().notify()
    shown += [lab.dq("dead-letters", "list").output, lab.dq("metrics").output]
    alerts = str(webhook.alerts)
    assert [text for text in (*shown, alerts) if MARKER in text] == []
    assert "inbox/signups/email=hidden-" in alerts
    assert "line 1 of the sheet '#3'" in shown[0]
    assert_only_in_the_table(lab)

    shutil.rmtree(lab.folder / "inbox" / OTHERS)
    assert [result.outcome for result in replay(lab)] == ["replayed"] * 2
    others = [(n, "other@a.org") for n in (1, 2, 4, 5, 6)]
    assert set(lab.records("signups")) == {(1, f"{MARKER}@a.org"), (2, f"{MARKER}@a.org"), *others}

    lab.project().forget("signups", f"{MARKER}@a.org", field="email")
    lab.drop("e.csv", "n\n7\nof the person,too wide\n", THEIRS)
    lab.dq("ingest")
    assert lab.records("signups") == others
    assert lab.sql("SELECT raw FROM dead_letters WHERE raw LIKE '%of the person%'") == []
    details = [json.loads(text) for (text,) in lab.sql("SELECT detail FROM _dq.deliveries")]
    assert sum("folders" in detail for detail in details) == 1  # for the workbook's letter
    assert_nowhere(lab)


@pytest.mark.both_warehouses
def test_marking_a_feed_rewrites_its_names_and_lands_nothing_twice(troubled, webhook):
    declare(lab := troubled)
    lab.drop(f"{MARKER}.xlsx", workbook(), OTHERS)
    lab.dq("ingest")
    lab.project().notify()
    rows, alerts = lab.records("signups"), len(webhook.alerts)
    assert "deliveries.file" in columns_with_marker(lab)

    declare(lab, sensitive=True)
    assert [result.outcome for result in lab.project().ingest()] == ["failed"]
    lab.project().notify()
    assert len(webhook.alerts) == alerts
    assert_only_in_the_table(lab)

    declare(lab)  # the names stay hidden, so the files are still known
    lab.drop("again.csv", "n\n1\nbad\n", THEIRS)
    assert [result.outcome for result in lab.project().ingest()] == ["failed", "known"]
    assert lab.records("signups") == rows
    assert lab.sql("SELECT origin FROM dead_letters WHERE reason = 'missing'") == []
    replay(lab)
    assert (2, f"{MARKER}@a.org") in lab.records("signups")


@pytest.mark.both_warehouses
def test_forget_takes_a_key_out_of_the_folders_of_a_feed_that_is_not_sensitive(troubled, webhook):
    declare(lab := troubled)
    lab.dq("ingest")
    lab.project().notify()
    lab.project().forget("signups", f"{MARKER}@a.org", field="email")
    assert_nowhere(lab)
    lab.project().readmit("signups", f"{MARKER}@a.org", field="email")
    assert [result.outcome for result in lab.project().ingest()] == ["failed"]
    replay(lab)
    assert lab.records("signups") == [(1, "other@a.org"), (2, "other@a.org")]
    [(origin,)] = lab.sql("SELECT _dq_origin FROM signups WHERE n = 1")
    assert re.fullmatch(r"inbox/signups/email=hidden-\w+/a\.csv:2", origin)


@pytest.mark.both_warehouses
def test_a_restore_from_before_the_mark_loses_only_what_came_later(lab):
    declare(lab)
    lab.drop("a.csv", "n\n1\n", THEIRS)
    lab.ingest(0)
    restore = back_up(lab)
    declare(lab, sensitive=True)
    later = lab.drop("b.csv", "n\n2\n", THEIRS)
    [landed] = lab.ingest(1)
    later.unlink()
    restore()
    assert lab.ingest(2) == []
    assert lab.sql("SELECT origin FROM dead_letters") == [(landed.file,)]
    lab.drop("b.csv", "n\n2\n", THEIRS)
    lab.ingest(2)
    assert [n for n, _ in lab.records("signups")] == [1, 2]
    assert (columns_with_marker(lab), lab.letters()) == (["signups.email"], [])


def test_an_operator_finds_and_forces_a_file_by_its_hidden_name(lab, monkeypatch):
    declare(lab, sensitive=True, mode="snapshot")
    lab.drop("full.csv", "n\n1\n", THEIRS)
    empty = lab.drop(f"{MARKER}.csv", "n\n", THEIRS)
    _, refused = lab.ingest()
    assert lab.dq("locate", refused.file).stdout == f"{empty}\n"
    monkeypatch.chdir(lab.folder)
    command = re.search("`dq (.*)`", refused.failure.remedy)[1]
    forced = lab.dq(*shlex.split(command))
    assert (forced.exit_code, lab.records("signups")) == (0, [])
    assert MARKER not in command + forced.output
    empty.unlink()
    assert "there is no file" in lab.dq("locate", refused.file).output


def test_a_rotated_log_and_an_edited_path_land_nothing_twice(lab):
    declare(lab, sensitive=True, key="n")
    log = lab.drop("app.log", [{"n": 1}], THEIRS)
    lab.drop("other.jsonl", [{"n": 1, "email": "newer"}], THEIRS)
    lab.ingest()
    log.unlink()
    lab.drop("app.log.1", [{"n": 1}, {"n": 2}], THEIRS)
    lab.ingest()
    assert lab.records("signups")[0] == (1, "newer")
    lab.declare("feeds", "signups", path="inbox/**/*", schema=SIGNUP, sensitive=True, key="n")
    assert lab.ingest() == []


def test_dagster_stores_no_value_of_a_path(troubled):
    declare(lab := troubled, sensitive=True)
    (home := lab.folder / "home").mkdir()
    with dg.instance_for_test(temp_dir=str(home)) as instance:
        sensors = Sensors(build_definitions(lab.folder), instance)
        assert len(sensors.tick_and_run("dq_inbox")) == 2
        assert "email=hidden-" in str(sensors.events())
    assert_only_in_the_table(lab)
