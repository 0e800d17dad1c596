"""A MariaDB replica is read only once it is known to have the whole period."""

import signal
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from dq_assets.errors import SourceUnavailableError
from dq_assets_tests.support.databases import MysqlDatabase
from dq_assets_tests.support.lab import Lab
from dq_assets_tests.support.relays import Relay
from dq_assets_tests.support.replication import ReplicatingMariaDB, kept_busy, short_wait
from dq_assets_tests.support.scans import open_scan
from dq_assets_tests.support.servers import eventually

pytestmark = pytest.mark.server


@pytest.fixture(scope="module")
def running():
    with ExitStack() as stack:
        servers = []
        for _ in range(3):
            servers.append(server := ReplicatingMariaDB())
            stack.callback(server.remove)
            server.start()
        yield servers


@pytest.fixture
def servers(running):
    for server in running:
        server.reset()
    return running


def shop(folder, primary, replica, user=None):
    """A project that reads from `replica` the three items that are written to `primary`."""
    lab = Lab(folder, MysqlDatabase(primary))
    lab.items()
    url = MysqlDatabase(replica, lab.db.name).url
    if user:
        primary.run(f"CREATE OR REPLACE USER {user}", f"GRANT SELECT ON {lab.db.name}.* TO {user}")
        url = f"mysql://{user}@{url.rpartition('@')[2]}"
    lab.save(sources={"shop": url})
    replica.catch_up_with(primary)
    return lab


def test_a_replica_on_a_slow_link_is_read_only_once_it_has_caught_up(tmp_path, servers):
    primary, replica, _ = servers
    with Relay(primary.port) as link:
        replica.follow(link)
        lab = shop(tmp_path, primary, replica)
        link.bytes_per_second = 4000
        lab.db.run(*(f"INSERT INTO items VALUES ({n}, 'NEW', NULL)" for n in range(4, 502)))
        eventually(lambda: replica.channels()[0]["Seconds_Behind_Master"] == 0)
        closed_at = datetime.now(UTC) + timedelta(seconds=1)
        eventually(lambda: datetime.now(UTC) > closed_at)
        with short_wait(1), pytest.raises(SourceUnavailableError, match="is a replica"):
            rows_closed_at(lab, closed_at)
        link.bytes_per_second = None
        replica.catch_up_with(primary)
        assert rows_closed_at(lab, closed_at) == 501


def test_heartbeats_that_were_held_up_on_a_slow_link_are_no_evidence(tmp_path, servers):
    primary, replica, _ = servers
    with Relay(primary.port) as link:
        replica.follow(link, heartbeat=0.05)
        lab = shop(tmp_path, primary, replica)
        assert rows_closed_at(lab, datetime.now(UTC)) == 3
        link.bytes_per_second = 20
        time.sleep(3)  # so that the next commit queues behind 60 heartbeats
        lab.db.run("INSERT INTO items VALUES (4, 'NEW', NULL)")
        link.bytes_per_second = 4000
        assert rows_closed_at(lab, datetime.now(UTC)) == 4


def test_the_replica_of_a_busy_primary_is_read_as_its_remedy_says(tmp_path, servers):
    primary, replica, _ = servers
    replica.follow(primary, heartbeat=30)
    lab = shop(tmp_path, primary, replica)
    replica.run("STOP SLAVE")
    replica.follow(primary, heartbeat=30, delay=1)
    with kept_busy(lab.db, "UPDATE items SET at_ = NOW(6)"):
        assert lab.sync("sku", 0)[0].rows == 3


def test_a_run_waits_for_one_heartbeat_and_not_for_one_for_each_table(tmp_path, servers):
    primary, replica, _ = servers
    replica.follow(primary, heartbeat=1)
    lab = shop(tmp_path, primary, replica)
    lab.save(sources={"shop": {"url": lab.config["sources"]["shop"], "max_concurrent": 1}})
    for n in range(8):
        lab.declare("anchors", f"ids_{n}", query="SELECT id FROM items")
    before = replica.channels()[0]["Slave_received_heartbeats"]
    assert lab.dq("sync", day=0).exit_code == 0
    assert 0 < replica.channels()[0]["Slave_received_heartbeats"] - before < 10


def test_a_replica_of_a_replica_that_is_cut_off_is_a_transient_failure(tmp_path, servers):
    primary, middle, last = servers
    middle.follow(primary)
    last.follow(middle)
    lab = shop(tmp_path, primary, last)
    middle.run("STOP SLAVE")
    lab.db.run("INSERT INTO items SELECT seq, 'NEW', NULL FROM seq_4_to_103")
    assert last.channels()[0]["Seconds_Behind_Master"] == 0
    failure = lab.fail("sku", 0)
    assert (failure.kind, "nothing from the primary" in failure.cause) == ("transient", True)
    assert "direct replica" in failure.message
    last.run("STOP SLAVE")
    last.follow(primary)
    last.catch_up_with(primary)
    assert lab.sync("sku", 0)[0].rows == 103


def test_a_named_channel_that_is_stopped_is_a_transient_failure(tmp_path, servers):
    primary, replica, _ = servers
    replica.follow(primary, channel="shop")
    lab = shop(tmp_path, primary, replica)
    lab.sync("sku", 0)
    replica.run("STOP SLAVE 'shop'")
    failure = lab.fail("sku", 1)
    assert (failure.kind, "replication is stopped" in failure.cause) == ("transient", True)


def test_either_of_two_primaries_that_replicate_each_other_is_read(tmp_path, servers):
    active, passive, _ = servers
    active.follow(passive)
    passive.follow(active)
    lab = shop(tmp_path, active, active)
    assert lab.sync("sku", 0)[0].rows == 3
    passive.catch_up_with(active)
    lab.save(sources={"shop": MysqlDatabase(passive, lab.db.name).url})
    assert lab.sync("sku", 1, verify=True, accept_source=True)[0].rows == 3


def test_a_user_who_cannot_see_a_replicas_state_is_told_the_grant(tmp_path, servers):
    primary, replica, _ = servers
    replica.follow(primary)
    lab = shop(tmp_path, primary, replica, user="reader")
    replica.run("STOP SLAVE")
    lab.db.run("DELETE FROM items WHERE id = 3")
    failure = lab.fail("sku", 0)
    assert (failure.kind, "SLAVE MONITOR ON *.*" in failure.message) == ("permanent", True)
    assert "SLAVE MONITOR" in lab.dq("check").output
    primary.run("GRANT SLAVE MONITOR ON *.* TO reader")
    replica.run("START SLAVE")
    replica.catch_up_with(primary)
    assert lab.sync("sku", 0)[0].rows == 2


def test_a_primary_needs_no_grant_but_select(tmp_path, servers):
    primary, replica, _ = servers
    replica.follow(primary)
    lab = shop(tmp_path, primary, replica, user="reader")
    lab.save(sources={"shop": f"mysql://reader@127.0.0.1:{primary.port}/{lab.db.name}"})
    assert lab.sync("sku", 0)[0].rows == 3


def rows_closed_at(lab, closed_at):
    with open_scan(lab.project().config.elements["sku"], closed_at) as scan:
        return scan.checksum().rows


def test_a_delayed_replica_is_behind(tmp_path, servers):
    primary, replica, _ = servers
    replica.follow(primary)
    lab = shop(tmp_path, primary, replica)
    replica.run("STOP SLAVE", "CHANGE MASTER TO MASTER_DELAY = 3600", "START SLAVE")
    primary.run("SET timestamp = UNIX_TIMESTAMP() - 600", f"DELETE FROM {lab.db.name}.items")
    eventually(lambda: replica.channels()[0]["Seconds_Behind_Master"])
    with pytest.raises(SourceUnavailableError, match="it is behind"):
        rows_closed_at(lab, datetime.now(UTC) - timedelta(minutes=5))


def test_a_link_that_went_dead_just_before_the_period_closed_is_not_trusted(tmp_path, servers):
    primary, replica, _ = servers
    replica.follow(primary)
    lab = shop(tmp_path, primary, replica)
    primary.signal_all(signal.SIGSTOP)
    try:
        with short_wait(0.5), pytest.raises(SourceUnavailableError, match="HEARTBEAT_PERIOD"):
            rows_closed_at(lab, datetime.now(UTC))
    finally:
        primary.signal_all(signal.SIGCONT)
