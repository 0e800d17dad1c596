"""Changes that timestamp-driven tools lose."""

import threading
import time

import pytest

from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.lab import after, label, ordered, stamp
from dq_assets_tests.support.servers import Postgres, eventually

pytestmark = [pytest.mark.usefixtures("small_and_large_tables"), pytest.mark.slow]

everywhere = pytest.mark.on("all")


@everywhere
def test_changes_with_the_very_same_timestamp_arrive_once(lab):
    lab.items(1)
    lab.sync("sku", 0)
    lab.db.run(
        f"INSERT INTO items VALUES (2, 'S2', {stamp(0)})", "UPDATE items SET sku = sku || 'B'"
    )
    lab.sync("sku", 1)
    lab.sync("sku", 2)
    assert lab.table("sku") == [(1, "S1B"), (2, "S2B")]


@everywhere
def test_a_commit_after_its_days_run_arrives_with_the_next(lab):
    lab.items(1)
    lab.sync("sku", 0)
    lab.sync("sku", 1)
    lab.db.run(f"INSERT INTO items VALUES (2, 'LATE', {stamp(1, '23:59:00')})")
    lab.sync("sku", 2)
    assert lab.table("sku") == [(1, "S1"), (2, "LATE")]


@everywhere
def test_a_row_updated_before_every_run_is_never_starved(lab):
    lab.items(1)
    lab.sync("sku", 0)
    for day in (1, 2):
        lab.db.run(f"UPDATE items SET sku = 'V{day}', at_ = {stamp(day + 1, '00:05:00')}")
        assert lab.sync("sku", day)[0].changes.unstamped == 0
        assert lab.table("sku") == [(1, f"V{day}")]


@everywhere
def test_changes_without_a_stamp_arrive_and_are_reported(lab):
    lab.items(2)
    lab.sync("sku", 0)
    lab.db.run(
        "INSERT INTO items VALUES (3, 'NO-STAMP', NULL)",
        "UPDATE items SET sku = 'QUIET' WHERE id = 1",
    )
    assert (
        "repaired 2 keys that had changed without a new changed_at"
        in lab.dq("sync", "sku", day=1).stdout
    )
    assert lab.table("sku") == [(1, "QUIET"), (2, "S2"), (3, "NO-STAMP")]


@everywhere
def test_two_rows_that_swap_values_are_both_corrected(lab):
    lab.items(2)
    lab.sync("sku", 0)
    lab.db.run("UPDATE items SET sku = CASE id WHEN 1 THEN 'S2' ELSE 'S1' END")
    lab.sync("sku", 1)
    assert lab.table("sku") == [(1, "S2"), (2, "S1")]


@everywhere
def test_a_change_of_sign_or_of_case_is_seen(lab):
    lab.db.run("CREATE TABLE t (id INT, n DECIMAL(5,2), s VARCHAR(9))")
    lab.db.run("INSERT INTO t VALUES (1, 5, 'abc')")
    lab.attribute("SELECT id, n FROM t", "number")
    lab.attribute("SELECT id, s FROM t", "word")
    lab.sync("*", 0)
    lab.db.run("UPDATE t SET n = -5, s = 'ABC'")
    lab.sync("*", 1)
    assert lab.table("number") + lab.table("word") == [(1, -5), (1, "ABC")]


@everywhere
def test_a_change_in_a_joined_lookup_table_arrives(lab):
    lab.items(1)
    lab.db.run("CREATE TABLE names (sku VARCHAR(9), name VARCHAR(9))")
    lab.db.run("INSERT INTO names VALUES ('S1', 'old')")
    lab.attribute("SELECT id, name FROM items JOIN names USING (sku)", changed_at="at_")
    lab.sync("value", 0)
    lab.db.run("UPDATE names SET name = 'new'")
    lab.sync("value", 1)
    assert lab.table("value") == [(1, "new")]


def inserted_by_period(lab, now):
    return [step.changes.inserted for step in lab.sync("sku", now)]


@everywhere
def test_the_last_microsecond_and_midnight_are_in_different_days(lab):
    lab.items(0)
    lab.sync("sku", 0)
    lab.db.run(
        f"INSERT INTO items VALUES (1, 'A', {stamp(1, '23:59:59.999999')})",
        f"INSERT INTO items VALUES (2, 'B', {stamp(2, '00:00:00')}), (3, 'C', {stamp(2)})",
    )
    assert inserted_by_period(lab, 3) == [1, 2, 0]


@pytest.fixture
def host_in_sydney(monkeypatch):
    monkeypatch.setenv("TZ", "Australia/Sydney")
    monkeypatch.setenv("PGTZ", "Asia/Kolkata")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@everywhere
@pytest.mark.usefixtures("host_in_sydney")
def test_a_zoneless_timestamp_is_read_in_the_sources_zone_alone(lab):
    """The servers run eight hours behind UTC."""
    lab.items(0)
    lab.save(sources={"shop": {"url": lab.db.url, "timezone": "Europe/Berlin"}})
    lab.sync("sku", 0)
    lab.db.run(
        f"INSERT INTO items VALUES (1, 'A', {stamp(2, '01:59:59')})",
        f"INSERT INTO items VALUES (2, 'B', {stamp(2, '02:00:00')})",
    )
    assert inserted_by_period(lab, 3) == [1, 1, 0]
    lab.attribute("SELECT id, at_ FROM items WHERE id = 1")
    lab.sync("value", 3)
    assert str(lab.table("value")[0][1]) == "2026-04-28 01:59:59"


@pytest.mark.on("postgres", "mysql", "duckdb")
@pytest.mark.usefixtures("host_in_sydney")
def test_a_timestamp_with_a_zone_keeps_its_instant(lab):
    kind, zone = ("TIMESTAMP NULL", "") if lab.db.engine == "mysql" else ("TIMESTAMPTZ", "+00")
    lab.db.run(f"CREATE TABLE t (id INT, at_ {kind})")
    lab.attribute("SELECT id, at_ FROM t", "sku", changed_at="at_")
    lab.sync("sku", 0)
    lab.db.run(f"INSERT INTO t VALUES (1, '2026-04-27 23:59:59{zone}')")
    assert inserted_by_period(lab, 2) == [1, 0]
    assert lab.table("sku")[0][1].isoformat() == "2026-04-27T23:59:59+00:00"


@everywhere
def test_both_half_past_ones_of_an_autumn_night_are_applied(lab):
    lab.items(0, every="hour")
    lab.save(sources={"shop": {"url": lab.db.url, "timezone": "America/New_York"}})
    lab.sync("sku", "2026-11-01T04:10Z")
    times = {1: "00:30", 2: "01:30", 3: "01:30", 4: "02:30"}
    lab.db.run(
        *(f"INSERT INTO items VALUES ({n}, 'A', '2026-11-01 {t}:00')" for n, t in times.items())
    )
    first, *repeated_hour, fourth, verification = inserted_by_period(lab, "2026-11-01T09:10Z")
    assert (first, sum(repeated_hour), fourth, verification) == (1, 2, 1, 0)


def test_sqlite_timestamps_are_found_however_they_are_spelled(lab):
    lab.items(0)
    lab.sync("sku", 0)
    spellings = [
        "'2026-04-27 10:00:00'",
        "'2026-04-27T10:00:00'",
        "'2026-04-27T23:59:59.9999999Z'",
        "'2026-04-28T01:00:00+02:00'",
        "'2026-04-26 23:00:00-0500'",
        "'2026-04-27'",
        "1777284000",
        "1777284000.5",
    ]
    lab.db.run(*(f"INSERT INTO items VALUES ({n}, 'A', {at})" for n, at in enumerate(spellings)))
    lab.db.run("INSERT INTO items VALUES (99, 'A', '2026-04-27 25 o''clock')")
    assert inserted_by_period(lab, 3) == [8, 0, 1]


@pytest.fixture
def pairs(lab):
    lab.db.run(f"CREATE TABLE pairs (a INT, b INT, at_ {lab.timestamp})")


@everywhere
@pytest.mark.usefixtures("pairs")
def test_a_new_pair_leaves_the_ids_other_pairs(lab):
    lab.db.run(f"INSERT INTO pairs VALUES (1, 10, {stamp(0)}), (1, 11, {stamp(0)})")
    lab.link("SELECT a, b FROM pairs", "M:N", changed_at="at_")
    lab.sync("link", 0)
    lab.db.run(f"INSERT INTO pairs VALUES (1, 12, {stamp(1)})")
    lab.sync("link", 2, through=label(1))
    assert lab.table("link") == [(1, 10), (1, 11), (1, 12)]


@everywhere
@pytest.mark.usefixtures("pairs")
def test_a_one_to_one_handover_during_an_outage_makes_no_dead_letter(lab):
    lab.db.run(f"INSERT INTO pairs VALUES (1, 10, {stamp(0)}), (2, NULL, {stamp(0)})")
    lab.link("SELECT a, b FROM pairs", "1:1", changed_at="at_")
    lab.sync("link", 0)
    lab.db.run(
        f"UPDATE pairs SET b = 10, at_ = {stamp(1)} WHERE a = 2",
        f"UPDATE pairs SET b = 11, at_ = {stamp(3)} WHERE a = 1",
    )
    lab.sync("link", 3, through=label(2))
    assert lab.table("link") == [(1, 10)]
    assert lab.sync("link", 3)[0].changes.unstamped == 0
    assert lab.table("link") == [(1, 11), (2, 10)]
    assert lab.sql("SELECT count(*) FROM dead_letters") == [(0,)]


@everywhere
@pytest.mark.usefixtures("pairs")
@pytest.mark.parametrize("rival", [6, 900], ids=["near", "far"])
def test_a_one_to_one_conflict_with_an_unchanged_row_is_found(lab, rival):
    lab.db.run(f"INSERT INTO pairs (a, b) VALUES {', '.join(f'({n}, -{n})' for n in range(1000))}")
    lab.link("SELECT a, b FROM pairs", "1:1")
    lab.sync("link", 0)
    lab.db.run(f"UPDATE pairs SET b = -5 WHERE a = {rival}")
    lab.sync("link", 1)
    assert (lab.letters(), len(lab.table("link"))) == ([(5, -5), (rival, -5)], 998)


@everywhere
def test_deleting_one_of_two_conflicting_rows_lands_the_other(lab):
    lab.items(1)
    lab.db.run("INSERT INTO items VALUES (1, 'OTHER', NULL)")
    lab.sync("sku", 0)
    assert lab.table("sku") == []
    lab.db.run("DELETE FROM items WHERE sku = 'S1'")
    lab.sync("sku", 1)
    assert lab.table("sku") == [(1, "OTHER")]
    assert lab.letters("resolved") == [(), ()]


def sync_behind(lab, day, statements):
    """Syncs `value` while it must wait for the locks of these statements, which then commit."""
    with lab.db.connect() as upstream:
        upstream.execute(f"BEGIN; {statements}")
        reader = threading.Thread(target=lab.sync, args=("value", day))
        reader.start()
        eventually(lambda: lab.db.rows("SELECT FROM pg_locks WHERE NOT granted"))
        upstream.execute("COMMIT")
    reader.join()


@pytest.mark.on("postgres")
@pytest.mark.parametrize("relation", ["items", "a_view"])
def test_a_reload_by_truncate_is_never_seen_empty(lab, relation):
    lab.items()
    lab.db.run("CREATE VIEW a_view AS SELECT * FROM items")
    lab.attribute(f"SELECT id, sku FROM {relation}")
    lab.sync("value", 0)
    sync_behind(lab, 1, "TRUNCATE items; INSERT INTO items VALUES (7, 'RELOADED')")
    assert lab.table("value") == [(7, "RELOADED")]


@pytest.mark.on("postgres")
@pytest.mark.parametrize(
    ("relation", "swap"),
    [
        ("live", "ALTER TABLE live RENAME TO old; ALTER TABLE spare RENAME TO live"),
        (
            "spare",
            "ALTER TABLE spare ADD w TEXT DEFAULT ''; UPDATE spare SET w = v; "
            "ALTER TABLE spare DROP v; ALTER TABLE spare RENAME w TO v",
        ),
        ("a_view", "CREATE OR REPLACE VIEW a_view AS TABLE spare"),
        (
            "whole",
            "ALTER TABLE whole DETACH PARTITION live; "
            "ALTER TABLE whole ATTACH PARTITION spare DEFAULT",
        ),
    ],
)
def test_a_table_that_is_swapped_in_is_never_seen_as_it_was_before(lab, relation, swap):
    lab.db.run(
        "CREATE TABLE whole (id INT, v TEXT) PARTITION BY RANGE (id)",
        "CREATE TABLE live PARTITION OF whole DEFAULT",
        "CREATE VIEW a_view AS TABLE live",
        "CREATE TABLE spare AS SELECT 1 AS id, 'last week' AS v",
    )
    lab.attribute(f"SELECT id, v FROM {relation}")
    sync_behind(lab, 0, f"UPDATE spare SET v = 'today'; {swap}")
    assert lab.table("value") == [(1, "today")]


@pytest.mark.on("mysql")
def test_a_mysql_table_that_is_reloaded_under_a_lock_is_read_as_it_is_afterwards(lab):
    lab.items(1)
    with lab.db.connect() as upstream, upstream.cursor() as cursor:
        cursor.execute("LOCK TABLES items WRITE")
        reader = threading.Thread(target=lab.sync, args=("sku", 0))
        reader.start()
        waiting = "SELECT 1 FROM information_schema.processlist WHERE state LIKE 'Waiting for t%'"
        eventually(lambda: lab.db.rows(waiting))
        cursor.execute("UPDATE items SET sku = 'RELOADED'")
    reader.join()
    assert lab.table("sku") == [(1, "RELOADED")]


@pytest.mark.on("mysql")
def test_a_new_character_set_loses_no_key_and_hides_no_change(lab):
    lab.db.run(
        "CREATE TABLE t (id VARCHAR(9), v VARCHAR(9), at_ DATETIME) CHARSET latin1",
        "INSERT INTO t VALUES ('München', 'a', NULL), ('Bonn', 'Ã¼', NULL)",
    )
    lab.attribute("SELECT id, v FROM t", changed_at="at_")
    lab.sync("value", 0)
    lab.db.run(
        "ALTER TABLE t MODIFY v BLOB",  # which keeps the bytes, and so mends the text
        "ALTER TABLE t MODIFY id VARCHAR(9) CHARSET utf8mb4, MODIFY v VARCHAR(9) CHARSET utf8mb4",
        f"UPDATE t SET v = 'b', at_ = {stamp(1)} WHERE v = 'a'",
    )
    lab.sync("value", 2)
    assert lab.table("value") == [("Bonn", "ü"), ("München", "b")]


@pytest.mark.on("all")
def test_texts_that_differ_only_in_their_eighth_bytes_are_told_apart(lab):
    texts = [f"ORD-000{a}-ITEM-0{b}" for a in range(10) for b in range(10)]
    rows = ", ".join(f"('{text}', 'ORD-0000-ITEM-02', NULL)" for text in texts)
    lab.db.run("CREATE TABLE t (id VARCHAR(20), v VARCHAR(20), at_ INT)")
    lab.db.run(f"INSERT INTO t VALUES {rows}")
    lab.attribute("SELECT id, v FROM t", changed_at="at_")
    lab.sync("value", 0)
    noon = int(after(0).timestamp())
    lab.db.run(f"UPDATE t SET v = 'ORD-0009-ITEM-09', at_ = {noon} WHERE id = 'ORD-0000-ITEM-02'")
    lab.sync("value", 2, through=label(1))
    assert lab.table("value") == ordered(lab.db.rows("SELECT id, v FROM t"))


def test_a_row_without_an_id_keeps_its_letter_through_a_catch_up(lab):
    lab.items()
    lab.db.run(f"INSERT INTO items VALUES (NULL, 'Z', {stamp(1)})")
    lab.sync("sku", 0)
    lab.sync("sku", 2, through=label(1))
    assert lab.letters() == [(None, "Z")]


@pytest.mark.on("postgres")
def test_a_paused_standby_is_a_transient_failure(lab, postgres, request):
    lab.items()
    server = Postgres(primary=postgres)
    request.addfinalizer(server.remove)
    standby = PostgresDatabase(server.start(), lab.db.name)
    lab.save(sources={"shop": standby.url})
    eventually(lambda: standby.rows("SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'"))
    lab.db.run("SELECT pg_current_xact_id()")
    eventually(lambda: lab.dq("sync", "sku", day=0).exit_code == 0)
    standby.run("SELECT pg_wal_replay_pause()")
    lab.db.run("DELETE FROM items WHERE id = 3")
    failure = lab.fail("sku", 1)
    assert (failure.kind, "paused" in failure.cause) == ("transient", True)
    assert lab.status("sku", 1).lag.total_seconds() == 900
    standby.run("SELECT pg_wal_replay_resume()")
    eventually(lambda: len(standby.rows("SELECT id FROM items")) == 2)
    lab.sync("sku", 1)
    assert len(lab.table("sku")) == 2


@pytest.mark.on("mysql")
def test_a_stopped_mysql_replica_is_a_transient_failure(lab, request):
    lab.items()
    lab.db.run("CHANGE MASTER TO MASTER_HOST = '127.0.0.1'")  # and it is never started
    request.addfinalizer(lambda: lab.db.run("RESET SLAVE ALL"))
    failure = lab.fail("sku", 0)
    assert (failure.kind, "replication is stopped" in failure.cause) == ("transient", True)
