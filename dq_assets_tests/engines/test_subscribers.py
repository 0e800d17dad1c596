"""A table of a PostgreSQL logical subscriber is read only once it has the whole period."""

from contextlib import ExitStack

import pytest

from dq_assets import Failed
from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.lab import Lab
from dq_assets_tests.support.relays import Relay
from dq_assets_tests.support.replication import kept_busy, short_wait
from dq_assets_tests.support.servers import PASSWORD, Postgres, eventually

pytestmark = pytest.mark.server

TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text)"
PARTITIONED = (
    f"{TABLE} PARTITION BY RANGE (id)",
    "CREATE TABLE part PARTITION OF t FOR VALUES FROM (0) TO (9999)",
)
BACKLOG = "INSERT INTO t SELECT n, repeat('x', 200) FROM generate_series(2, 501) n"
QUICK = {"wal_sender_timeout": "2s", "wal_retrieve_retry_interval": "50ms", "autovacuum": "off"}


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        publisher, subscriber = Postgres(wal_level="logical", **QUICK), Postgres(**QUICK)
        for server in (publisher, subscriber):
            stack.callback(server.remove)
            server.start()
        subscriber.client("postgres", f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}'")
        yield publisher, subscriber


class Shop(Lab):
    """A project that reads a subscriber as a user who may only select."""

    def __init__(self, folder, publisher, subscriber, link):
        super().__init__(folder, PostgresDatabase(subscriber))
        self.publisher, self.link = PostgresDatabase(publisher), link
        self.db.run("ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader")
        self.db.run("REVOKE SELECT (oid) ON pg_subscription FROM PUBLIC")  # as on PostgreSQL 13
        self.read_from(subscriber)

    def read_from(self, server):
        url = PostgresDatabase(server, self.db.name).url
        self.save(sources={"shop": url.replace("//dq:", "//reader:")})

    def subscribe(self, tables=(TABLE,), publication="", is_enabled=True):
        self.publisher.run(
            *tables,
            "INSERT INTO t VALUES (1, 'a')",
            f"CREATE PUBLICATION everything FOR ALL TABLES {publication}",
        )
        url = self.publisher.url.replace(f":{self.publisher.server.port}/", f":{self.link.port}/")
        self.db.run(
            *tables,
            f"CREATE SUBSCRIPTION orders CONNECTION '{url}' PUBLICATION everything "
            f"WITH (slot_name = {self.db.name}, enabled = {is_enabled})",
        )
        self.declare_table("t", columns={"v": None})
        copying = "SELECT FROM pg_subscription_rel WHERE srsubstate <> 'r'"
        eventually(lambda: not (is_enabled and self.db.rows(copying)))

    def disable(self):
        self.db.run("ALTER SUBSCRIPTION orders DISABLE")
        eventually(lambda: not self.db.rows("SELECT FROM pg_stat_subscription WHERE pid > 0"))

    def refusal(self, name="t", day=0):
        failure = self.fail(name, day)
        assert failure.kind == "transient"
        assert "the subscription orders" in failure.public_cause
        return failure.message


@pytest.fixture
def shop(tmp_path, servers):
    with Relay(servers[0].port) as link:
        yield (shop := Shop(tmp_path, *servers, link))
        link.bytes_per_second = None
        shop.db.run("DROP SUBSCRIPTION orders")


def test_a_disabled_subscription_stops_its_own_tables_and_no_others(shop):
    shop.subscribe()
    shop.db.run(
        "CREATE TABLE own AS SELECT 1 AS id",
        "CREATE VIEW seen AS TABLE t",
        "CREATE FUNCTION ids() RETURNS SETOF int LANGUAGE plpgsql "
        "AS 'BEGIN RETURN QUERY SELECT id FROM t; END'",
    )
    for name, rows in {"viewed": "seen", "called": "ids() AS id", "own": "own"}.items():
        shop.declare("anchors", name, query=f"SELECT id FROM {rows}")
    shop.disable()
    shop.publisher.run(BACKLOG)
    outcomes = list(shop.project(0).iter_sync())
    failures = {o.element: o.failure for o in outcomes if isinstance(o, Failed)}
    assert set(failures) == {"t", "t__v", "viewed", "called"}
    assert {(f.kind, "is disabled" in f.cause) for f in failures.values()} == {("transient", True)}
    assert "drop the subscription" in failures["t"].message  # for one that is left after a move
    assert shop.table("own") == [(1,)]

    shop.db.run("ALTER SUBSCRIPTION orders ENABLE")
    eventually(lambda: shop.db.rows("SELECT FROM pg_stat_subscription WHERE pid > 0"))
    assert shop.sync("called", 0)[0].rows == 501  # while the publisher is idle
    assert shop.sync("viewed", 0)[0].rows == 501


@pytest.mark.parametrize("via_root", [False, True])
def test_a_partition_and_its_parent_are_both_held_up(shop, via_root):
    shop.subscribe(PARTITIONED, f"WITH (publish_via_partition_root = {via_root})")
    shop.declare_table("part", columns={"v": None})
    shop.disable()
    assert ["is disabled" in shop.refusal(name) for name in ("t", "part")] == [True, True]


def test_a_table_that_has_not_been_copied_yet_is_not_read(shop):
    shop.subscribe(is_enabled=False)
    assert "has not finished copying t" in shop.refusal()


def test_a_subscriber_on_a_slow_link_is_read_once_it_has_caught_up(shop):
    shop.subscribe()
    shop.disable()  # or keepalives between the commits would be true evidence for the period
    shop.publisher.run(*(f"INSERT INTO t VALUES ({n}, repeat('x', 200))" for n in range(2, 502)))
    shop.link.bytes_per_second = 4000
    shop.db.run("ALTER SUBSCRIPTION orders ENABLE")
    eventually(lambda: len(shop.db.rows("TABLE t")) > 1)
    with short_wait(1.5):
        assert "has not shown that it has every commit" in shop.refusal()
    shop.link.bytes_per_second = None
    eventually(lambda: len(shop.db.rows("TABLE t")) == 501)
    assert shop.sync("t", 0)[0].rows == 501


def test_a_worker_that_keeps_starting_and_failing_is_no_evidence(shop):
    shop.subscribe()
    shop.db.run("INSERT INTO t VALUES (2, 'in the way')")
    shop.publisher.run(BACKLOG)
    with short_wait(1.5):
        shop.refusal()


def test_a_subscriber_that_keeps_up_with_a_busy_publisher_is_read(shop):
    shop.subscribe()
    with kept_busy(shop.publisher, "INSERT INTO t SELECT max(id) + 1 FROM t"):
        committed = len(eventually(lambda: shop.publisher.rows("TABLE t")[9:])) + 9
        assert shop.sync("t", 0)[0].rows >= committed


def test_a_standby_of_a_subscriber_needs_a_published_commit(shop, request, tmp_path_factory):
    shop.subscribe()
    subscriber = shop.db.server
    standby = Postgres(primary=subscriber)
    request.addfinalizer(standby.remove)
    shop.read_from(standby.start())
    shop.db.run("SELECT pg_current_xact_id()")
    eventually(lambda: standby.client("postgres", "SELECT pg_last_xact_replay_timestamp()")[0][0])
    assert "track_commit_timestamp" in shop.refusal()

    for server in (standby, subscriber):
        server.shut_down()
        server.settings.append("track_commit_timestamp=on")
    subscriber.start()
    standby.start()
    shop.db.run("CREATE TABLE own AS SELECT 1 AS id")  # a commit of its own shows nothing
    eventually(lambda: standby.client(shop.db.name, "SELECT to_regclass('own')")[0][0])
    with short_wait(0.3):
        assert "has not shown" in shop.refusal()
    # Nor does a commit of another database's subscription that has the same name.
    other = Shop(tmp_path_factory.mktemp("other"), shop.publisher.server, subscriber, shop.link)
    other.subscribe()
    other.publisher.run(BACKLOG)
    eventually(lambda: len(other.db.rows("TABLE t")) == 501)
    eventually(lambda: standby.client(other.db.name, "SELECT 1 FROM t WHERE id = 501"))
    with short_wait(0.3):
        assert "has not shown" in shop.refusal()
    other.db.run("DROP SUBSCRIPTION orders")
    shop.publisher.run(BACKLOG)
    assert shop.sync("t", 0)[0].rows == 501
