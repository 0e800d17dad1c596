"""What `dq forget` leaves in the statistics, files and log of a PostgreSQL warehouse."""

import uuid

import pytest

from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.servers import PASSWORD, PgBouncer

pytestmark = pytest.mark.parametrize("warehouse", ["postgres"])


@pytest.fixture
def secret():
    return uuid.uuid4().hex


def load(lab, secret):
    """`people` keeps other rows. `solo` and its history will be empty, which ANALYZE skips."""
    lab.db.run(
        f"CREATE TABLE people AS SELECT '{secret}' AS id, 'x{secret}' AS s UNION SELECT 'b', 'b'"
    )
    lab.declare_table("people", columns=["s"], history=True)
    theirs = "SELECT id, s FROM people WHERE id <> 'b'"
    lab.declare("attributes", "solo", anchor="people", query=theirs, history=True)
    lab.project(0).sync()
    lab.db.run("UPDATE people SET s = 'y' || s")
    lab.project(1).sync()
    lab.warehouse.run("ANALYZE")
    assert "solo__history" in statistics_with(lab, secret)
    lab.db.run("DELETE FROM people WHERE id <> 'b'")


def statistics_with(lab, secret):
    rows = lab.sql(f"SELECT tablename FROM pg_stats AS s WHERE s::text LIKE '%{secret}%'")
    return {name for (name,) in rows}


def files_with(lab, postgres, secret):
    lab.warehouse.run("CHECKPOINT")
    [(number,)] = lab.sql("SELECT oid FROM pg_database WHERE datname = current_database()")
    files = (postgres.data / "base" / str(number)).iterdir()
    found = [file.name for file in files if secret.encode() in file.read_bytes()]
    return [lab.sql(f"SELECT pg_filenode_relation(0, {name})::text")[0][0] for name in found]


def test_an_ordinary_owner_clears_statistics_and_files_and_logs_no_key(lab, postgres, secret):
    role, database = f"role_{uuid.uuid4().hex[:8]}", lab.warehouse.name
    lab.warehouse.run(
        f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'",
        f"ALTER DATABASE {database} OWNER TO {role}",
    )
    lab.save(warehouse=lab.warehouse.url.replace("//dq:", f"//{role}:"))
    lab.warehouse.run(f"ALTER ROLE {role} SET log_statement = 'all'")
    load(lab, secret)
    assert files_with(lab, postgres, secret)
    start = (log := postgres.folder / "log").stat().st_size
    done = lab.dq("forget", "people", secret, day=2)
    logged = log.read_bytes()[start:].decode()
    assert (done.exit_code, statistics_with(lab, secret)) == (0, set()), done.output
    assert files_with(lab, postgres, secret) == []
    assert {result.faults for result in lab.project(2).diff()} == {0}
    assert "VACUUM" in logged
    assert [line for line in logged.splitlines() if secret in line] == []


def test_behind_a_pooler_an_older_transaction_is_named(lab, postgres, secret, request):
    pooler = PgBouncer(postgres, 4)
    request.addfinalizer(pooler.remove)
    lab.save(warehouse=PostgresDatabase(pooler.start(), lab.warehouse.name).url, lock_timeout="1s")
    load(lab, secret)
    with lab.warehouse.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        done = lab.dq("forget", "people", secret, day=2)
    assert (done.exit_code, "the files of" in done.stdout) == (3, True), done.output
    assert statistics_with(lab, secret) == set()
    assert lab.dq("forget", "people", secret, day=2).exit_code == 0
    assert files_with(lab, postgres, secret) == []
