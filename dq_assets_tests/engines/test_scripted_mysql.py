"""Replicas and cluster members that the tests cannot start, played by a scripted connection."""

from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace

import pymysql
import pytest

from dq_assets.engines.mysql import reader
from dq_assets.errors import SourceRefusedError, SourceUnavailableError
from dq_assets_tests.support.replication import short_wait

AURORA = {"aurora_server_id": "reader-1", "innodb_read_only": "ON"}
GROUP = {"group_replication_group_name": "a uuid"}
MARIADB = {"version": "11.8.3-MariaDB", "slave_parallel_threads": 4, "max_statement_time": 0}


class ScriptedMysql:
    """Answers each statement by the first words in `answers` that it has.

    An answer is a list of rows, an error's number, or a function of how often it was asked for.
    """

    def __init__(self, answers):
        self.answers, self.statements = answers, []

    def cursor(self, _):
        return closing(SimpleNamespace(execute=self.execute, fetchall=self.fetchall, close=list))

    def execute(self, sql, values):
        self.statements.append(sql)
        rows = next((rows for words, rows in self.answers.items() if words in sql), [])
        if isinstance(rows, int):
            raise pymysql.OperationalError(rows, "denied")
        self.rows = rows(self.statements.count(sql)) if callable(rows) else rows

    def fetchall(self):
        return [{name: str(value).encode() for name, value in row.items()} for row in self.rows]

    def rollback(self):
        pass


def status(received=4, applied=4):
    channel = {"Channel_Name": "", "Replica_IO_Running": "Yes", "Seconds_Behind_Source": 0}
    files = {"Source_Log_File": "1", "Relay_Source_Log_File": "1"}
    return [{**channel, **files, "Read_Source_Log_Pos": received, "Exec_Source_Log_Pos": applied}]


def worker(at_primary, at_upstream=None, applying=0, heartbeats=0):
    times = {"at_primary": at_primary, "at_upstream": at_upstream or at_primary}
    return {"channel": "", **times, "applying": applying, "heartbeats": heartbeats}


def beating(look):
    return [worker(900, heartbeats=look)]


def mariadb(last_event, position="0-1-9"):
    channel = {"Connection_name": "", "Slave_IO_Running": "Yes", "Seconds_Behind_Master": 0}
    files = {"Master_Log_File": "1", "Relay_Master_Log_File": "1"}
    positions = {"Read_Master_Log_Pos": 4, "Exec_Master_Log_Pos": 4, "Slave_received_heartbeats": 0}
    origins = {"Master_Server_Id": 1, "Gtid_Slave_Pos": position}
    rest = {"Replicate_Ignore_Domain_Ids": "", "Slave_last_event_time": "a time"}
    return {
        "variables": MARIADB,
        "REPLICA": [channel | files | positions | origins | rest],
        "UNIX_TIMESTAMP(%s)": [{"at": last_event}],
    }


def member(*states):
    def answer(look):
        return [{"state": state} for state in states[look - 1 : look]]

    return {"REPLICA": [], "variables": GROUP, "group_members": answer}


@pytest.fixture
def begin(lab, monkeypatch):
    """Begins a snapshot at the time 2000, for a period that closed at 1000."""

    def begin(variables=(), gtids="", **answers):
        settings = {"read_only": "OFF", "server_uuid": "own", "max_execution_time": 0}
        settings |= variables
        usual = {
            "REPLICA": status(),
            "NOW(": [{"now": 2000, "process": "the same"}],
            "UTC_TIMESTAMP": [{"now": "1970-01-01 00:33:20"}],
            "VARIABLES": [{"Variable_name": name, "Value": v} for name, v in settings.items()],
            "gtid_executed": [{"gtids": gtids}],
        }
        server = ScriptedMysql(usual | answers)
        monkeypatch.setattr(reader, "connect", lambda *_: server)
        lab.save(sources={"shop": "mysql://reader@127.0.0.1/shop"})
        source = lab.project().config.sources["shop"]
        with short_wait(0.15):
            reader.MysqlReader(source).begin(datetime.fromtimestamp(1000, UTC))
        return server

    return begin


@pytest.mark.parametrize(
    "server",
    [
        {"REPLICA": []},
        {"REPLICA": 1227, "gtids": "own:1-9"},
        {"by_worker": [worker(0), worker(1500)]},
        {"by_worker": [worker(1500, 1501)]},
        {"by_worker": beating},
        mariadb(last_event=1500),
        {"REPLICA": [], "variables": AURORA, "replica_host_status": [{"at": 1500}]},
        member("ONLINE", "ONLINE"),
    ],
)
def test_a_server_with_evidence_that_it_is_current_is_read(begin, server):
    statements = begin(**server).statements
    assert statements[-1] == "START TRANSACTION READ ONLY"
    assert any("'BEFORE'" in sql for sql in statements) == ("group_members" in server)


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"by_worker": [worker(900)]}, "neither a commit nor a heartbeat"),
        ({"by_worker": [worker(800, applying=900), worker(1500)]}, "neither a commit"),
        ({"by_worker": beating, "REPLICA": lambda look: status(look, look)}, "neither a commit"),
        ({"by_worker": beating, "REPLICA": status(received=9)}, "neither a commit"),
        ({"by_worker": [worker(900, 1501)]}, "nothing from the primary"),
        ({"by_worker": [worker(0)]}, "nothing from the primary"),
        (mariadb(last_event=900), "neither a commit"),
        (mariadb(last_event=1500, position="0-7-9"), "nothing from the primary"),
        (mariadb(last_event=1500, position="0-1-9,1-1-5"), "neither a commit"),
        ({"REPLICA": [], "variables": AURORA, "replica_host_status": [{"at": 900}]}, "is behind"),
        (member(), "it is OFFLINE"),
        (member("RECOVERING"), "it is RECOVERING"),
        (member("ONLINE", "ERROR"), "it is ERROR"),
    ],
)
def test_a_server_without_that_evidence_is_a_transient_failure(begin, server, words):
    with pytest.raises(SourceUnavailableError, match=words):
        begin(**server)


@pytest.mark.parametrize(
    ("server", "grant"),
    [
        ({"by_worker": 1142}, "replication_connection_status"),
        ({"REPLICA": 1227, "gtids": "own:1-9,\nother:1-4"}, "REPLICATION CLIENT"),
        ({"REPLICA": 1227, "variables": {"read_only": "ON"}}, "REPLICATION CLIENT"),
        ({**member(), "group_members": 1142}, "replication_group_members"),
    ],
)
def test_a_user_who_may_not_see_the_evidence_is_told_the_grant(begin, server, grant):
    with pytest.raises(SourceRefusedError, match=grant):
        begin(**server)
