"""Projects that earlier versions themselves wrote, on days 0 and 1, with a warehouse of each kind.

An archive is the whole project folder, in which a PostgreSQL warehouse is the dump `warehouse.sql`.
Beside it are `later_notes.json`, which that version added to the journal when it went on running
the project, and a published copy.
"""

import json
import lzma
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from dq_assets import Failed, Project, Synced
from dq_assets.errors import SetupError, WrongEnvironmentError
from dq_assets.model.ledger import Checksum
from dq_assets.warehouse import migrations
from dq_assets_tests.support.feeds import book_of, saved
from dq_assets_tests.support.inboxes import Webhook
from dq_assets_tests.support.lab import after

pytestmark = pytest.mark.both_warehouses

FAILING = {"0_4_0": {"strict", "orders", "parts"}, "0_5_0": {"sales", "parts"}}
TABLES = {
    "0_4_0": "items sku parent items__wide orders parts",
    "0_5_0": "items__wide makers__wide doubled ordered orders sales stock parts "
    "items__history makers__history doubled__history",
}


def stored(version, name):
    return Path(__file__).with_name(f"stored_{version}") / name


def unpack(lab, version, only=""):
    kind = "postgres" if lab.warehouse else "duckdb"
    with tarfile.open(stored(version, f"{kind}.tar.xz")) as archive:
        archive.extractall(lab.folder, [m for m in archive if only in m.name], filter="data")
    if lab.warehouse:
        lab.warehouse.run("DROP SCHEMA IF EXISTS _dq, public CASCADE; CREATE SCHEMA public")
        lab.warehouse.run((lab.folder / "warehouse.sql").read_text())


def add_later_notes(lab, version):
    """With PostgreSQL, they are writes that were queued while the warehouse was down."""
    notes = json.loads(stored(version, "later_notes.json").read_text())
    with closing(sqlite3.connect(lab.folder / ".dq/journal.sqlite")) as journal, journal:
        for number, (shelf, name, value) in enumerate(notes):
            note = shelf, name, json.dumps(value)
            queued = "(unsent)", f"{number:020}", json.dumps([shelf, {name: note[2]}, []])
            journal.execute("INSERT INTO notes VALUES (?, ?, ?)", queued if lab.warehouse else note)
    return notes


def add_setting(lab, line):
    with (lab.folder / "dq.yaml").open("a") as file:
        print(line, file=file)


def format_of(lab):
    return lab.sql("SELECT version FROM _dq.format")[0][0]


@pytest.fixture
def alerts(lab, version, warehouse, monkeypatch):
    """Unpacks the project, and yields the webhook that its alerts go to."""
    unpack(lab, version)
    monkeypatch.setenv("WAREHOUSE", lab.warehouse.url if lab.warehouse else "warehouse.duckdb")
    with Webhook() as webhook:
        monkeypatch.setenv("ALERTS", webhook.url())
        yield webhook
        webhook.shutdown()


def replay(lab, name):
    project = lab.project(2)
    project.replay(project.dead_letters(name).export(), lambda raw: raw.replace("-1", "1"))


@pytest.mark.parametrize("version", TABLES)
def test_it_opens_whole_and_nothing_is_resynced_or_ingested_again(lab, version, alerts):
    def contents():  # a refused file is tried again, and its error is worded anew
        letters = "SELECT name, day, received_at, origin, reason, raw, status FROM dead_letters"
        with lab.held_open():
            ids = dict(lab.sql("SELECT id, origin FROM dead_letters"))
            tables = map(lab.table, TABLES[version].split())  # a letter's id is keyed on upgrade
            rows = [[[ids.get(str(v), v) for v in row] for row in table] for table in tables]
            return [*rows, sorted(lab.sql(letters))]

    before, project = contents(), lab.project(1)
    states = {one.name: one.state for one in project.status() if one.state != "ok"}
    assert states == dict.fromkeys(FAILING[version], "failing")
    sound = [element.name for element in project.elements() if element.name not in states]
    assert not any(isinstance(one, Synced) for one in project.sync(*sound))
    assert [check.faults for check in project.diff(*sound)] == [0] * len(sound)
    outcomes = lab.project(2).sync()
    assert {one.element for one in outcomes if isinstance(one, Failed)} == {"strict"} & {*states}
    assert [one.resync for one in outcomes if isinstance(one, Synced)] == [None] * len(sound)
    assert "landed" not in {one.outcome for one in lab.ingest(2)}
    assert contents() == before
    replay(lab, "orders")
    assert lab.records()[:2] == [(1, 2.5), (2, 1)]


@pytest.mark.parametrize("version", TABLES)
def test_the_first_reader_migrates_each_field_and_leaves_no_label(lab, version, alerts):
    notes, entries = add_later_notes(lab, version), lab.sql("SELECT entry FROM _dq.elements")
    if version == "0_5_0":
        lab.sql("DELETE FROM _dq.settings WHERE name = 'environment'", write=True)
    ledger, journal = lab.project(1).ledger(), lab.project().journal
    for old in (json.loads(text) for (text,) in entries):
        new = ledger[old["element"]]
        assert (new.digest_version, new.needed_buckets) == (old["recipe"], old["narrowed"])
        assert new.source_checksum == Checksum(**old["read"])
        assert new.table_checksum == Checksum(**old["held"])
    attempts = journal.attempts.all() | lab.project(1).journal.attempts.all()
    assert {name: attempt.fingerprint for name, attempt in attempts.items()} == {
        name: old["basis"] for shelf, name, old in notes if shelf.endswith("launches")
    }
    assert {name: list(file.stat) for name, file in journal.failed_files.all().items()} == {
        name: old["stamp"] for shelf, name, old in notes if shelf == "failed_files"
    }
    journal.check()
    assert format_of(lab) == 4
    assert lab.sql("SELECT * FROM _dq.settings WHERE name = 'environment'") == []


@pytest.mark.parametrize("version", ["0_4_0"])
def test_an_edit_from_before_the_upgrade_is_found(lab, alerts):
    lab.sql("UPDATE sku SET sku = 'S0' WHERE id = 1", write=True)
    [synced] = lab.sync("sku", 2)
    assert ("outside" in synced.resync, lab.table("sku")[0]) == (True, (1, "S1"))


@pytest.mark.parametrize("version", ["0_5_0"])
def test_a_migration_that_fails_or_is_not_ours_to_make_changes_nothing(lab, alerts, monkeypatch):
    before = sorted(lab.sql("SELECT * FROM _dq.elements"))
    with monkeypatch.context() as patch:
        patch.setitem(migrations.MIGRATIONS, 4, [*migrations.MIGRATIONS[4], "DROP TABLE absent"])
        with pytest.raises(SetupError, match="must be migrated before it is read"):
            lab.project(1).ledger()
    add_setting(lab, "environment: staging")
    for work in (Project.ledger, Project.sync, Project.ingest):
        with pytest.raises(WrongEnvironmentError):
            work(lab.project(2))
    assert (format_of(lab), sorted(lab.sql("SELECT * FROM _dq.elements"))) == (3, before)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0_5_0"])
def test_several_processes_migrate_at_once_after_one_was_killed(lab, alerts):
    dying = (
        "import os, dq_assets; from dq_assets.warehouse import migrations;"
        "migrations.MIGRATIONS[4].append(lambda session: os._exit(9));"
        "dq_assets.Project('.').ledger()"
    )
    assert subprocess.run([sys.executable, "-c", dying], cwd=lab.folder).returncode == 9
    assert format_of(lab) == 3
    for process in [lab.spawn("sync", "doubled", day=2) for _ in range(3)]:
        assert (process.communicate()[1], process.returncode) == ("", 0)
    resyncs = "SELECT resync FROM _dq.history WHERE period = '2026-04-28'"
    assert (format_of(lab), lab.sql(resyncs)) == (4, [(None,)])


@pytest.mark.parametrize("version", ["0_5_0"])
def test_an_old_backup_is_migrated_again_under_a_running_project(lab, version, alerts):
    project = lab.project(1)
    before = project.ledger(), project.journal.incidents.all(), project.journal.references.all()
    unpack(lab, version, only="warehouse.")
    assert format_of(lab) == 3
    now = project.ledger(), project.journal.incidents.all(), project.journal.references.all()
    assert (all(before), now, format_of(lab)) == (True, before, 4)


@pytest.mark.parametrize("version", ["0_5_0"])
def test_an_old_published_copy_is_left_as_it_is_until_it_is_replaced(lab, version, alerts):
    old = lzma.decompress(stored(version, "copy.duckdb.xz").read_bytes())
    (copy := lab.folder / "copy.duckdb").write_bytes(old)
    copy.chmod(0o444)
    add_setting(lab, "publish: copy.duckdb")
    assert "not a copy" not in lab.dq("check", day=1).output
    assert copy.read_bytes() == old
    lab.project(2).sync()
    with duckdb.connect(copy, read_only=True) as published:
        assert published.sql("SELECT min(last_period) FROM _dq.ledger").fetchall() == [
            ("2026-04-28",)
        ]


@pytest.mark.parametrize("version", ["0_4_0"])
def test_the_alerts_of_0_4_0_are_not_repeated_and_end_without_quoting(lab, alerts, monkeypatch):
    assert "private@example.com" in json.dumps(add_later_notes(lab, "0_4_0"))
    add_setting(lab, "alerts: {default: ['${ALERTS}']}")
    monkeypatch.setattr(Project, "now", lambda _: after(1))  # 0.4.0 knew no rehearsals
    lab.project().notify()
    lab.fail("strict", None)
    lab.project().notify()
    assert alerts.titles == []
    lab.db.run("UPDATE items SET sku = 'S3' WHERE id = 3")
    lab.project().sync("strict")
    lab.project().notify()
    assert alerts.titles == ["strict: recovered"]
    assert "private@example.com" not in json.dumps(alerts.alerts)


@pytest.mark.parametrize("version", ["0_4_0"])
def test_a_renamed_file_is_known_though_its_time_was_not_stored(lab, alerts):
    inbox = lab.folder / "inbox/parts"
    lab.drop("c.json", '{"MasterData": [{"id": "a", "kind": "part", "name": "nut"}]}', "parts")
    assert [one.outcome for one in lab.ingest(2) if one.file.endswith("c.json")] == ["landed"]
    (inbox / "a.json").rename(inbox / "done.json")
    assert [one.outcome for one in lab.ingest(3)] == ["known"]


@pytest.mark.parametrize("version", ["0_4_0"])
def test_the_values_in_stored_failures_reach_no_alert(lab, alerts):
    add_setting(lab, "alerts: {default: ['${ALERTS}']}")
    assert "private@example.com" in lab.dq("status", "--notify", day=1).output
    assert {"strict", "parts"} <= {title.partition(":")[0] for title in alerts.titles}
    assert "private@example.com" not in json.dumps(alerts.alerts)


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0_5_0"])
def test_open_alerts_check_results_and_history_go_on(lab, alerts):
    assert "the check is_cheap fails" in [problem.headline for problem in lab.project(1).problems()]
    assert lab.project(1).diff_history()["items__price"][-1].faults == 0
    lab.project(1).notify()
    assert alerts.titles == []  # all that is wrong was alerted before the upgrade
    lab.db.run("UPDATE items SET price = 30 WHERE id = 3")
    project = lab.project(2)
    project.sync()
    list(project.audit())
    project.notify()
    [recovery] = alerts.alerts
    ended, still_open = recovery["message"].split("Still open:")
    assert "items__wide: the check is_cheap fails" in ended
    assert "items__sku: too many invalid rows" in still_open
    versions = "SELECT id, price, valid_to IS NULL FROM items__history ORDER BY id, valid_from"
    assert lab.sql(versions) == [
        *[(1, 1.5, False), (1, 1.75, True), (2, 2, False), (2, 2, True)],
        *[(3, 300, False), (3, 30, True), (4, 4, False)],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0_5_0"])
def test_new_files_continue_correct_and_replace_the_stored_deliveries(lab, alerts):
    """The workbook had two sheets with a letter each, and the key 77 of `orders` is forgotten."""
    header = ["num", "price"]
    book = book_of([header, [10, 10], [11, 11]], [header, [12, 12], [13, -1], [14, 14]])
    book.worksheets[0].title, book.worksheets[1].title = "North", "South"
    lab.drop("regions.xlsx", saved(book), "sales")
    lab.drop("log.jsonl", [{"num": n, "price": n} for n in (20, 21, 22)], "sales")
    lab.drop("d.csv", "num,price\n77,7\n6,60\n")
    lab.drop("c.csv", "num,price\n1,11\n", "stock")
    lab.ingest(2)
    assert lab.letters(name="stock") == []
    replay(lab, "sales")
    project = lab.project(2)
    letters = project.dead_letters("parts").export()
    project.replay(letters, lambda raw: raw.replace("}]", ', "name": "first"}]'))
    assert sorted(lab.records("sales")) == sorted(
        [(4, 1), (13, 1), *((n, n) for n in (1, 2, 3, 10, 11, 12, 14, 20, 21, 22))]
    )
    assert lab.records() == [(1, 2.5), (3, 3), (4, 40), (5, 5), (6, 60)]
    assert lab.records("stock") == [(1, 11)]
    parts = lab.sql("SELECT id, version FROM parts ORDER BY id")
    assert parts == [("bolt", 2), ("nut", 1), ("washer", 1)]


@pytest.mark.slow
@pytest.mark.parametrize("version", ["0_5_0"])
def test_the_letters_of_workbooks_and_snapshots_replay(lab, alerts):
    replay(lab, "s*")
    origins = lab.sql("SELECT num, _dq_origin FROM sales WHERE num IN (11, 13) ORDER BY num")
    assert origins == [(11, "inbox/sales/regions.xlsx:3"), (13, "inbox/sales/regions.xlsx:6")]
    assert lab.records("stock") == [(1, 10), (2, 20), (4, 1)]
