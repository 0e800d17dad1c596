"""Crashes, hangs, full disks and rivals leave nothing partial, and the next run heals."""

import json
import random
import resource
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from dq_assets import Failed
from dq_assets.runtime import retries
from dq_assets.sync import step
from dq_assets_tests.support.faults import analyst
from dq_assets_tests.support.lab import SKU_QUERY, label, ordered, stamp
from dq_assets_tests.support.servers import PASSWORD, eventually

pytestmark = pytest.mark.slow

DAYS = range(1, 9)
OWN_ADVISORY = (
    "locktype = 'advisory' "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)


def busy_days(lab, days):
    """Each day gives one more row the SKU of that day."""
    lab.items(40)
    lab.sync("sku", 0)
    lab.db.run(*(f"UPDATE items SET sku = 'D', at_ = {stamp(d)} WHERE id = {d}" for d in days))


def many_items(lab, rows):
    lab.items(0)
    numbers = {
        "postgres": f"generate_series(1, {rows}) AS n(seq)",
        "mysql": f"seq_1_to_{rows}",
        "duckdb": f"range({rows}) AS n(seq)",
    }[lab.db.engine]
    lab.db.run(f"INSERT INTO items SELECT seq, md5(concat(seq)), NULL FROM {numbers}")


@pytest.mark.both_warehouses
def test_rows_and_ledger_agree_after_a_kill_at_any_moment(lab):
    busy_days(lab, range(1, 41))
    pick = random.Random(9)
    for _ in range(5):
        with lab.spawn("sync", "sku", day=40) as process:
            process.stdout.readline()
            time.sleep(pick.random() * 0.1)
            process.kill()
        if lab.warehouse:  # a commit that was on its way may still arrive
            eventually(lambda: not lab.sql(f"SELECT FROM pg_locks WHERE {OWN_ADVISORY}"))
        [(done,)] = lab.sql("SELECT last_period FROM _dq.ledger")
        applied = [id_ for id_, sku in lab.table("sku") if sku == "D"]
        assert (label(len(applied)), len(lab.table("sku"))) == (done, 40)
        assert lab.status("sku", 40).last_period == done
    assert all(outcome.resync is None for outcome in lab.sync("sku", 40, verify=True))
    assert lab.table("sku") == ordered(lab.db.rows(SKU_QUERY))


@pytest.mark.both_warehouses
def test_two_syncs_at_once_both_finish_and_do_each_day_once(lab):
    busy_days(lab, range(1, 21))
    rivals = [lab.spawn("sync", "sku", "--json", day=20) for _ in range(2)]
    reports = [json.loads(rival.communicate()[0])["outcomes"] for rival in rivals]
    assert [rival.returncode for rival in rivals] == [0, 0]
    applied = [o["period"] for report in reports for o in report if o["outcome"] == "applied"]
    assert sorted(applied) == [label(day) for day in range(1, 21)]
    assert lab.table("sku") == ordered(lab.db.rows(SKU_QUERY))


def test_small_tables_are_patched_by_rival_runs_and_each_day_once(lab):
    lab.items(40)
    names = [f"sku_{n}" for n in range(6)]
    for name in names:
        lab.attribute(SKU_QUERY, name, changed_at="at_", schema={"pattern": "^S"}, min_valid=0)
    lab.project(0).sync()
    lab.db.run(*(f"UPDATE items SET sku = 'D', at_ = {stamp(d)} WHERE id = {d}" for d in DAYS))
    with ThreadPoolExecutor() as threads, lab.spawn("sync", day=DAYS[-1]) as process:
        runs = list(threads.map(lambda _: lab.project(DAYS[-1]).sync(), range(2)))
        assert (process.communicate()[1], process.returncode) == ("", 0)
    assert [str(outcome) for run in runs for outcome in run if isinstance(outcome, Failed)] == []
    for name in names:
        periods = lab.sql(f"SELECT period FROM _dq.history WHERE element = '{name}'")
        assert sorted(periods) == [(label(day),) for day in (0, *DAYS)]
        assert (len(lab.table(name)), len(lab.letters(name=name))) == (40 - len(DAYS), len(DAYS))


def test_the_warehouse_is_handed_over_while_our_own_threads_keep_using_it(lab):
    lab.items()
    lab.sync("sku", 0)
    warehouse, done, users = lab.project().warehouse, threading.Event(), set()

    def keep_busy():
        while not done.is_set():
            with warehouse.write_session():
                users.add(threading.get_ident())
                time.sleep(0.05)

    with ThreadPoolExecutor() as threads:
        busy = [threads.submit(keep_busy) for _ in range(3)]
        try:
            eventually(lambda: users)
            answer, _ = lab.spawn("sql", "SELECT max(sku) FROM sku").communicate()
        finally:
            done.set()
    assert ("S3" in answer, [one.exception() for one in busy]) == (True, [None] * 3)


@pytest.mark.on("postgres")
def test_waiting_for_the_source_behind_the_same_run_is_no_timeout(lab, monkeypatch):
    lab.save(sources={"shop": {"url": lab.db.url, "max_concurrent": 1, "timeout": "1s"}})
    monkeypatch.setattr(retries, "_with_backoff", lambda work, _: work())
    lab.attribute("SELECT 1 AS id, 1 AS v")
    outcomes = lab.project(0).iter_sync(on_rows=lambda *_: time.sleep(1.3))
    assert [outcome.verified for outcome in outcomes] == [True, True]


@pytest.mark.both_warehouses
def test_an_older_snapshot_is_never_committed_over_a_newer_one(lab, monkeypatch):
    lab.items(1)
    lab.sync("sku", 0)
    lab.db.run("UPDATE items SET sku = 'OLDER'")
    commit = step.commit

    def overtaken(*arguments):
        monkeypatch.setattr(step, "commit", commit)
        lab.db.run("UPDATE items SET sku = 'NEWER'")
        lab.sync("sku", 2)
        return commit(*arguments)

    monkeypatch.setattr(step, "commit", overtaken)
    lab.sync("sku", 1)
    assert (lab.table("sku"), lab.status("sku", 2).last_period) == ([(1, "NEWER")], label(2))


def test_an_analyst_who_holds_the_warehouse_is_named_after_a_bounded_wait(lab):
    busy_days(lab, [1])
    lab.save(lock_timeout="0.3s")
    with analyst(lab) as process:
        failure = lab.fail("sku", 1)
    assert failure.kind == "transient"
    assert f"PID {process.pid}" in failure.cause
    assert "`publish`" in failure.remedy
    assert lab.sync("sku", 1)[0].changes.updated == 1


def test_status_and_check_work_while_the_warehouse_is_locked(lab):
    busy_days(lab, [1])
    with analyst(lab, read_only=False):
        status = lab.status("sku", 1)
        assert lab.dq("check").exit_code == 0
    assert (status.last_period, status.lag.total_seconds()) == (label(0), 900)


def test_the_warehouse_is_free_while_a_source_is_being_read(lab):
    lab.items()
    lab.sync("sku", 0)

    def slow_source(*_):
        time.sleep(1.6)
        with analyst(lab, read_only=False) as process:
            assert process.poll() is None

    assert lab.sync("sku", 1, on_rows=slow_source)[0].verified


def test_status_follows_a_restored_backup(lab):
    busy_days(lab, [1, 2])
    backup = shutil.copy(lab.folder / "warehouse.duckdb", lab.folder / "backup")
    lab.sync("sku", 2)
    shutil.copy(backup, lab.folder / "warehouse.duckdb")
    assert lab.status("sku", 2).last_period == label(0)
    with analyst(lab, read_only=False):
        assert lab.status("sku", 2).last_period == label(0)
    assert len(lab.sync("sku", 2)) == 2


@pytest.mark.parametrize(
    "meddling",
    [
        "DELETE FROM sku WHERE id = 1",
        "UPDATE sku SET sku = CASE id WHEN 1 THEN 'S2' WHEN 2 THEN 'S1' ELSE sku END",
        "ALTER TABLE sku ADD COLUMN note TEXT",
        "ALTER TABLE sku ALTER id TYPE TEXT",
        "DROP TABLE sku",
    ],
)
def test_a_table_changed_from_outside_is_rebuilt(lab, meddling):
    lab.items()
    lab.sync("sku", 0)
    lab.sql(meddling, write=True)
    assert lab.sync("sku", 1)[0].resync == "its table was changed from outside"
    assert lab.table("sku") == [(1, "S1"), (2, "S2"), (3, "S3")]


@pytest.mark.parametrize("meddling", ["DROP TABLE dead_letters", "DELETE FROM dead_letters"])
def test_dead_letters_that_somebody_removed_come_back(lab, meddling):
    lab.items(schema={"pattern": "[12]"})
    lab.sync("sku", 0)
    lab.sql(meddling, write=True)
    lab.sync("sku", 1)
    assert lab.letters() == [(3, "S3")]


def test_a_first_load_leaves_somebody_elses_table_alone(lab):
    lab.items()
    lab.sql("CREATE TABLE SKU AS SELECT 'precious' AS data", write=True)
    assert "no record of loading it" in lab.fail("sku", 0).cause
    assert lab.table("sku") == [("precious",)]


@pytest.mark.on("postgres", "mysql")
def test_a_restart_of_the_source_in_mid_read_leaves_nothing_partial(lab, monkeypatch):
    many_items(lab, 600_000)
    server, batches = lab.db.server, []

    def crash(*batch):
        batches.append(batch)
        if len(batches) == 1:
            lab.db.run("CHECKPOINT" if lab.db.engine == "postgres" else "FLUSH LOGS")
            server.stop()

    failure = lab.fail("sku", 0, on_rows=crash)
    server.start()
    assert (failure.kind, lab.status("sku", 0).last_period) == ("transient", None)
    assert not (lab.folder / "warehouse.duckdb").exists()
    lab.db.run("DELETE FROM items WHERE id > 10")
    assert lab.sync("sku", 0)[0].rows == 10


@pytest.mark.on("postgres")
def test_a_dropped_connection_is_retried_within_the_run(lab):
    many_items(lab, 600_000)
    cuts = []

    def cut(*_):
        if not cuts:
            ours = f"application_name = 'dq-assets' AND datname = '{lab.db.name}'"
            cuts.extend(
                lab.db.rows(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {ours}")
            )

    assert (lab.sync("sku", 0, on_rows=cut)[0].rows, cuts) == (600_000, [(True,)])


SLOW_QUERIES = {
    "postgres": "SELECT 1 AS id FROM pg_sleep(60)",
    "mysql": "SELECT seq FROM seq_1_to_100000000000 WHERE md5(seq) = ''",
    "sqlite": "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i FROM n) SELECT max(i) FROM n",
    "duckdb": "SELECT max(hash(i)) FROM range(1000000000000) AS n(i)",
}


@pytest.mark.on("all")
def test_a_query_that_never_ends_times_out(lab):
    lab.save(sources={"shop": {"url": lab.db.url, "timeout": "0.5s"}})
    lab.declare("anchors", "slow", query=SLOW_QUERIES[lab.db.engine])
    failure = lab.fail("slow", 0)
    assert (failure.kind, failure.cause) == ("transient", "the source did not finish within 0.5 s.")


@pytest.mark.on("postgres", "mysql")
def test_a_frozen_server_times_out(lab):
    lab.items()
    lab.save(sources={"shop": {"url": lab.db.url, "timeout": "0.5s"}})
    lab.db.server.signal_all(signal.SIGSTOP)
    try:
        assert "did not finish" in lab.fail("sku", 0).cause
    finally:
        lab.db.server.signal_all(signal.SIGCONT)
    lab.save(sources={"shop": lab.db.url})
    assert lab.sync("sku", 0)[0].rows == 3


@pytest.mark.on("duckdb")
@pytest.mark.parametrize("rows", [100_000, 600_000], ids=["in the warehouse", "in the spool"])
def test_a_full_disk_is_a_clear_transient_failure(lab, rows):
    many_items(lab, rows)
    lab.attribute("SELECT id, sku FROM items WHERE id < 5", "sku")
    lab.sync("sku", 0)
    lab.attribute("SELECT id, sku FROM items", "sku")
    limit = (lab.folder / "warehouse.duckdb").stat().st_size

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    process = lab.spawn("sync", "sku", day=1, preexec_fn=fill_disk)
    _, said = process.communicate()
    assert (process.returncode, "free space" in said, "Traceback" in said) == (3, True, False), said
    assert (len(lab.table("sku")), lab.status("sku", 1).failure.kind) == (5, "transient")
    assert lab.sync("sku", 1)[0].rows == rows


@pytest.mark.parametrize(
    ("engine", "query"),
    [("postgres", "SELECT nextval('counter')"), ("mysql", "SELECT nextval(counter) AS n")],
)
def test_a_query_cannot_write_to_its_source(lab, query):
    lab.db.run("CREATE SEQUENCE counter")
    lab.declare("anchors", "writer", query=query)
    failure = lab.fail("writer", 0)
    assert failure.kind == "permanent"
    assert lab.db.rows(query) == [(1,)]


@pytest.mark.on("postgres", "mysql")
def test_a_write_during_a_step_is_not_in_its_snapshot(lab):
    lab.items(200)
    lab.sync("sku", 0)
    lab.db.run(f"UPDATE items SET sku = 'X', at_ = {stamp(1)} WHERE id = 1")
    lab.db.run("DELETE FROM items WHERE id = 200")
    states = [ordered(lab.db.rows(SKU_QUERY))]

    def write(*_):
        lab.db.run(f"UPDATE items SET sku = 'LATER{len(states)}' WHERE id IN (1, 150)")
        states.append(ordered(lab.db.rows(SKU_QUERY)))

    lab.sync("sku", 1, on_rows=write)
    assert lab.table("sku") in states[:-1]


@pytest.mark.on("postgres", "mysql")
@pytest.mark.parametrize(
    ("spoil", "kind"),
    [
        (lambda url: url.replace("w0rd", "w0rd!"), "permanent"),
        (lambda url: url + "_nowhere", "permanent"),
        (lambda url: url + "?no_such_option=1", "permanent"),
        (lambda url: url.rpartition(":")[0] + ":1/db", "transient"),
    ],
    ids=["password", "database", "option", "port"],
)
def test_a_wrong_url_is_explained_once_and_without_its_password(lab, spoil, kind):
    lab.items()
    lab.save(sources={"shop": spoil(lab.db.url)})
    result = lab.dq("--debug", "sync")
    assert (result.exit_code, lab.status("sku", 0).failure.kind) == (3, kind)
    assert "The same error stops" in result.stderr
    stored = (lab.folder / ".dq" / "journal.sqlite").read_bytes().decode("latin-1")
    assert PASSWORD[-4:] not in result.output + stored
    assert not (lab.folder / "warehouse.duckdb").exists()


def test_a_source_that_is_down_is_not_tried_for_every_element(lab, monkeypatch):
    lab.save(sources={"shop": {"url": "postgresql://127.0.0.1:1/db", "max_concurrent": 1}})
    for number in range(5):
        lab.declare("anchors", f"a{number}", query="SELECT 1")
    attempts, run = [], step.carry_out
    monkeypatch.setattr(step, "carry_out", lambda *given: attempts.append(1) or run(*given))
    assert [type(outcome) for outcome in lab.project().sync()] == [Failed] * 5
    assert len(attempts) == 3 * retries.ATTEMPTS  # by the three that started together
