"""A PostgreSQL server can give out a transaction's id twice, and no change hides behind that."""

import shutil
import signal
from contextlib import suppress

import psutil
import psycopg
import pytest

from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.servers import Postgres, eventually
from dq_assets_tests.support.versions import ROWS, load, sync, uses_versions, xmin

pytestmark = [pytest.mark.server, pytest.mark.slow, pytest.mark.usefixtures("large_tables")]

WRAP = 2**32


@pytest.fixture
def start(request):
    def start(**options):
        server = Postgres(autovacuum="off", **options)
        request.addfinalizer(server.remove)
        return server.start()

    return start


@pytest.fixture
def db(start):
    return PostgresDatabase(start(wal_writer_delay="10s"))


def write(database, value, as_id=None):
    """Updates row 1, in the transaction `as_id` if that is given, and returns its `xmin`."""
    with database.connect() as connection:
        while as_id and connection.execute("SELECT txid_current()").fetchone()[0] < as_id - 1:
            pass
        connection.execute(f"UPDATE t SET a = '{value}' WHERE id = 1")
    return xmin(database, 1)


def write_later(database, value):
    """Leaves some ids unused first, so that another run of the server can reach the same one."""
    [(now,)] = database.rows("SELECT txid_current()")
    return write(database, value, as_id=now + 10)


def assert_costs_one_full_read(lab, day):
    assert sync(lab, day) == ROWS
    write(lab.db, "ordinary")
    assert sync(lab, day + 1) == 1


def jump_to(server, next_id):
    """Freezes all rows, and has the server go on from a later transaction id."""
    PostgresDatabase(server, "postgres").run("ALTER DATABASE template0 ALLOW_CONNECTIONS true")
    server.call(server.bin / "vacuumdb", *server.login, "-aFq", env=server.environment)
    server.shut_down()
    epoch, id_ = divmod(next_id, WRAP)
    oldest = max(id_ - 100, 3)
    server.call(server.bin / "pg_resetwal", f"-e{epoch}", f"-x{id_}", f"-u{oldest}", server.data)
    status = server.data / "pg_xact" / f"{id_ >> 20:04X}"  # two bits for each transaction
    if not status.exists():
        status.write_bytes(bytes(2**18))
        shutil.chown(status, server.data.owner())
    server.start()


def test_a_restart_costs_one_full_read_and_shows_no_resync(lab):
    load(lab)
    lab.db.server.shut_down()
    lab.db.server.start()
    assert_costs_one_full_read(lab, 1)


def test_a_restored_server_that_uses_an_id_again(lab):
    load(lab)
    server, backup = lab.db.server, lab.db.server.folder / "backup"
    server.call(
        *(server.bin / "pg_basebackup", *server.login, "-c", "fast", "--no-sync", "-D", backup),
        env=server.environment,
    )
    id_ = write_later(lab.db, "lost")
    sync(lab, 1)
    server.shut_down()
    server.data = backup
    server.start()
    assert write(lab.db, "written after the restore", id_) == id_
    assert_costs_one_full_read(lab, 2)


def test_a_crash_that_loses_a_commit_and_uses_its_id_again(lab):
    """The server's main process lives on, and so does its start time."""
    load(lab)
    started = lab.db.rows("SELECT pg_postmaster_start_time()")
    lab.db.run(f"ALTER DATABASE {lab.db.name} SET synchronous_commit = off", "CHECKPOINT")
    [(pid,)] = lab.db.rows("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
    (log_writer := psutil.Process(pid)).send_signal(signal.SIGSTOP)
    try:
        id_ = write_later(lab.db, "lost")
        sync(lab, 1)
    finally:
        log_writer.kill()

    def has_lost_the_commit():
        with suppress(psycopg.OperationalError):
            return xmin(lab.db, 1) != id_

    eventually(has_lost_the_commit)
    assert write(lab.db, "written after the crash", id_) == id_
    assert lab.db.rows("SELECT pg_postmaster_start_time()") == started
    assert_costs_one_full_read(lab, 2)


def test_a_standby_is_read_by_versions_and_in_full_once_it_is_promoted(lab, start):
    load(lab)
    primary = lab.db
    lab.db = PostgresDatabase(start(primary=primary.server), primary.name)
    lab.save(sources={"shop": lab.db.url})
    for day, read in [(1, ROWS), (2, 1), (3, 1)]:
        id_ = write(primary, f"day {day}")
        eventually(lambda id_=id_: xmin(lab.db, 1) == id_)
        assert sync(lab, day) == read
    lab.db.run("SELECT pg_promote()")
    assert_costs_one_full_read(lab, 4)


def test_a_failover_to_a_standby_that_lacks_a_commit_and_uses_its_id_again(lab, start):
    load(lab)
    primary = lab.db.server
    standby = PostgresDatabase(start(primary=primary), lab.db.name)
    standby.run("SELECT pg_promote()")
    id_ = write_later(lab.db, "lost")
    sync(lab, 1)
    assert write(standby, "written after the failover", id_) == id_
    primary.stop()
    standby.server.shut_down()
    standby.server.port = primary.port  # it takes over the address
    standby.server.start()
    assert_costs_one_full_read(lab, 2)


def test_ids_wrap_around_and_come_back_to_those_of_frozen_rows(lab):
    load(lab)
    frozen = write_later(lab.db, "before the wrap")
    for next_id in (WRAP // 3, 2 * WRAP // 3, WRAP - 20):
        jump_to(lab.db.server, next_id)
    assert (sync(lab, 1), xmin(lab.db, 1)) == (ROWS, frozen)

    lab.db.run(*(f"UPDATE t SET a = 'crossing' WHERE id = {id_}" for id_ in range(101, 141)))
    assert xmin(lab.db, 101) > WRAP - 100 > 100 > xmin(lab.db, 140)
    assert (sync(lab, 2), sync(lab, 3)) == (40, 0)

    lab.db.run(*["SELECT txid_current()"] * (frozen - 5 - xmin(lab.db, 140)))
    sync(lab, 4)  # which takes the horizon past the id that loaded the other rows
    assert write(lab.db, "after the wrap", WRAP + frozen) == frozen
    assert (sync(lab, 5), uses_versions(lab)) == (1, True)
