"""A MySQL or MariaDB replica is read only once it is known to have the whole period."""

import signal
import threading
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pymysql
import pytest

from dq_assets.engines.mysql.replica import ReplicaCheck
from dq_assets.errors import SourceRefusedError, SourceUnavailableError
from dq_assets_tests.support.databases import MysqlDatabase
from dq_assets_tests.support.lab import Lab
from dq_assets_tests.support.replication import ReplicatingMariaDB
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


def test_a_direct_replica_is_read_while_its_primary_is_idle(tmp_path, servers):
    primary, replica, _ = servers
    replica.follow(primary)
    assert shop(tmp_path, primary, replica).sync("sku", 0)[0].rows == 3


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
    last.follow(primary, options="MASTER_USE_GTID = slave_pos")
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


def test_a_period_that_has_just_closed_is_read_after_the_primarys_heartbeat(tmp_path, servers):
    primary, replica, _ = servers
    replica.run("SET GLOBAL slave_net_timeout = 3600")
    replica.follow(primary, options="MASTER_HEARTBEAT_PERIOD = 0.5")
    assert rows_closed_at(shop(tmp_path, primary, replica), datetime.now(UTC)) == 3


def test_a_link_that_went_dead_just_before_the_period_closed_is_not_trusted(tmp_path, servers):
    primary, replica, _ = servers
    replica.run("SET GLOBAL slave_net_timeout = 3")
    replica.follow(primary, options="MASTER_HEARTBEAT_PERIOD = 0.5")
    lab = shop(tmp_path, primary, replica)
    element = lab.project().config.elements["sku"]
    primary.signal_all(signal.SIGSTOP)
    try:
        with (
            pytest.raises(SourceUnavailableError, match="is a replica"),
            open_scan(element, datetime.now(UTC)),
        ):
            pass
    finally:
        primary.signal_all(signal.SIGCONT)


AURORA = {"aurora_server_id": "reader-1", "innodb_read_only": "ON"}


class ScriptedMysql:
    """A connection that answers as MySQL 8's manual says that a replica does."""

    def __init__(self, answers):
        self.answers = answers

    def get_server_info(self):
        return "8.4.3"

    def cursor(self, _):
        return closing(SimpleNamespace(execute=self.execute, fetchall=self.fetchall, close=list))

    def execute(self, sql, values):
        statement = f"{sql} {values}"
        self.rows = next(rows for words, rows in self.answers.items() if words in statement)
        if isinstance(self.rows, int):
            raise pymysql.OperationalError(self.rows, "denied")

    def fetchall(self):
        return [{name: str(value).encode() for name, value in row.items()} for row in self.rows]


def check_mysql(commits=(), read_only="OFF", gtids="", variables=(), **answers):
    """Checks a running replica at the time 2000, for a period that closed at 1000."""
    status = {"Replica_IO_Running": "Yes", "Seconds_Behind_Source": 0, "Read_Source_Log_Pos": 4}
    settings = {"read_only": read_only, "server_uuid": "own", **dict(variables)}
    usual = {
        "REPLICA": [{"Channel_Name": "", **status}],
        "performance_schema": [
            {"channel": "", "at_primary": first, "at_upstream": then} for first, then in commits
        ],
        "NOW(": [{"now": 2000}],
        "net_timeout": [{"Variable_name": "replica_net_timeout", "Value": 60}],
        "VARIABLES": [{"Variable_name": name, "Value": value} for name, value in settings.items()],
        "gtid_executed": [{"gtids": gtids}],
    }
    check = ReplicaCheck(ScriptedMysql(usual | answers), "shop", threading.Event())
    try:
        check.require(datetime.fromtimestamp(1000, UTC))
    except (SourceUnavailableError, SourceRefusedError) as error:
        return str(error)
    return "read"


@pytest.mark.parametrize(
    ("server", "verdict"),
    [
        ({"REPLICA": []}, "read"),
        ({"commits": [(0, 0), (900, 900)]}, "read"),
        ({"commits": [(1500, 1501)]}, "read"),
        ({"commits": [(900, 1501)]}, "nothing from the primary"),
        ({"commits": [(0, 0)]}, "nothing from the primary"),
        ({"performance_schema": 1142}, "SELECT ON performance_schema"),
        ({"REPLICA": 1227, "gtids": "own:1-9"}, "read"),
        ({"REPLICA": 1227, "gtids": "own:1-9,\nother:1-4"}, "REPLICATION CLIENT"),
        ({"REPLICA": 1227, "read_only": "ON"}, "REPLICATION CLIENT"),
        ({"REPLICA": [], "variables": AURORA, "replica_host_status": [{"at": 1500}]}, "read"),
        ({"REPLICA": [], "variables": AURORA, "replica_host_status": [{"at": 900}]}, "is behind"),
    ],
)
def test_mysql_is_checked_by_where_and_when_its_last_transaction_was_committed(server, verdict):
    outcome = check_mysql(**server)
    assert outcome == "read" if verdict == "read" else verdict in outcome


@pytest.mark.parametrize(
    ("variable", "wait"),
    [("wsrep_on", "wsrep_sync_wait"), ("group_replication_group_name", "replication_consistency")],
)
def test_a_member_of_a_cluster_is_asked_to_wait_until_it_is_current(variable, wait):
    with pytest.raises(pymysql.OperationalError):  # which shows that the statement was sent
        check_mysql(variables={variable: "ON"}, **{wait: 1193})
