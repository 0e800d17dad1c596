"""Checks that a MySQL or MariaDB replica has all that its primary committed by a given time.

A replica measures its delay against the server that it reads from. It reports no delay when that
server is a replica that has been cut off, or when the link is dead and has not yet timed out. So
the delay counts only if the last transaction came straight from a primary, and the link is alive.
"""

import threading
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pymysql

from dq_assets.engines.mysql.connection import is_mariadb, text_rows, variables
from dq_assets.errors import SourceRefusedError, SourceUnavailableError

_TABLE_DENIED, _STATEMENT_DENIED = 1142, 1227
_LONGEST_WAIT = 65  # seconds; by default a dead link times out after 60
_POLL = 0.2

_MYSQL_LAST_COMMITS = """
SELECT channel_name AS channel,
       UNIX_TIMESTAMP(last_applied_transaction_original_commit_timestamp) AS at_primary,
       UNIX_TIMESTAMP(last_applied_transaction_immediate_commit_timestamp) AS at_upstream
FROM performance_schema.replication_applier_status_by_worker
ORDER BY last_applied_transaction_immediate_commit_timestamp
"""
_GROUP_NAME = "group_replication_group_name"
_AURORA_READER = ("aurora_server_id", "innodb_read_only")  # a reader has both
_AURORA_READ_UP_TO = """
SELECT TIMESTAMPDIFF(SECOND, '1970-01-01', last_update_timestamp)
       - replica_lag_in_milliseconds / 1000 AS at
FROM information_schema.replica_host_status WHERE server_id = @@aurora_server_id
"""


@dataclass(frozen=True)
class _Channel:
    """One replication link. Times are epoch seconds."""

    delay: int | None  # None unless it is both receiving and applying
    received: tuple[str, ...]  # changes whenever the upstream server sends something
    is_direct: bool  # whether the last transaction was first committed on the upstream server
    last_commit: float = 0  # when the primary committed that transaction; only MySQL tells


class ReplicaCheck:
    """Inspects the replication state of one connection's server. A primary always passes."""

    def __init__(self, connection: Any, source_name: str, interrupted: threading.Event) -> None:
        self._connection = connection
        self._name = source_name
        self._interrupted = interrupted
        self._is_mariadb = is_mariadb(connection)

    def require(self, closed_at: datetime | None) -> None:
        """Raises unless all commits up to `closed_at` are here. With None, only checks grants."""
        if closed_at is not None:
            self._require_cluster(closed_at.timestamp())
        if not self._channels() or closed_at is None:
            return
        closed, deadline = closed_at.timestamp(), time.monotonic() + _LONGEST_WAIT
        timeouts = variables(self._connection, "replica_net_timeout", "slave_net_timeout")
        link_timeout = max(int(seconds or 0) for seconds in timeouts.values())
        # A link is proven alive by a commit after the close, by receiving anything while we watch,
        # or by not having timed out since the close.
        silent: set[tuple[str, ...]] | None = None
        while True:
            [row] = text_rows(self._connection, "SELECT UNIX_TIMESTAMP(NOW(6)) AS now")
            now, channels = float(row["now"]), self._channels()
            for channel in channels:
                self._refuse_stale(channel, now, closed)
            unproven = {channel.received for channel in channels if channel.last_commit < closed}
            silent = unproven if silent is None else silent & unproven
            if not silent or now - link_timeout > closed:
                return
            if time.monotonic() > deadline or self._interrupted.wait(_POLL):
                raise self._unavailable(
                    "it has not heard from its primary since the period closed",
                    "The next run catches up once the primary sends a commit or a heartbeat.",
                )

    def _require_cluster(self, closed: float) -> None:
        """Cluster members have no channel. Galera and Group Replication can wait to catch up."""
        settings = variables(self._connection, "wsrep_on", _GROUP_NAME, *_AURORA_READER)
        if settings["wsrep_on"] == "ON":
            text_rows(self._connection, "SET SESSION wsrep_sync_wait = 1")
        if settings[_GROUP_NAME]:
            text_rows(self._connection, "SET SESSION group_replication_consistency = 'BEFORE'")
        if all(settings[name] not in ("", "OFF") for name in _AURORA_READER):
            rows = text_rows(self._connection, _AURORA_READ_UP_TO)
            if not any(float(row["at"] or 0) >= closed for row in rows):
                raise self._unavailable(
                    "it is behind", "The next run catches up once the reader has."
                )

    def _refuse_stale(self, channel: _Channel, now: float, closed: float) -> None:
        if channel.delay is None or now - channel.delay < closed:
            state = "its replication is stopped" if channel.delay is None else "it is behind"
            raise self._unavailable(state, "The next run catches up once the replica has.")
        if not channel.is_direct and channel.last_commit < closed:
            raise self._unavailable(
                "nothing from the primary itself shows that it is up to date",
                "Read from the primary or a direct replica of it. If the primary is idle, commit "
                "something there, as a heartbeat table does.",
            )

    def _unavailable(self, state: str, remedy: str) -> SourceUnavailableError:
        return SourceUnavailableError(f"the source {self._name} is a replica, and {state}.", remedy)

    def _channels(self) -> list[_Channel]:
        try:
            if self._is_mariadb:
                return self._mariadb_channels()
            return self._mysql_channels()
        except pymysql.Error as error:
            if error.args[0] not in (_TABLE_DENIED, _STATEMENT_DENIED):
                raise
            # Only a replica gets as far as being denied the table.
            if error.args[0] == _TABLE_DENIED or self._looks_like_replica():
                raise self._missing_grant() from None
            return []

    def _mariadb_channels(self) -> list[_Channel]:
        rows = text_rows(self._connection, "SHOW ALL REPLICAS STATUS")
        if not rows:
            return []
        # Our own id counts too, since two primaries may replicate each other.
        direct_ids = {row["Master_Server_Id"] for row in rows}
        direct_ids |= {*variables(self._connection, "server_id").values()}
        channels = []
        for row in rows:
            ignored = row["Replicate_Ignore_Domain_Ids"].replace(",", " ").split()
            gtids = (gtid.split("-") for gtid in row["Gtid_Slave_Pos"].split(",") if gtid)
            origins = {server for domain, server, _ in gtids if domain not in ignored}
            link = ("Connection_name", "Read_Master_Log_Pos", "Slave_received_heartbeats")
            channels.append(
                _Channel(
                    _delay(row["Slave_IO_Running"], row["Seconds_Behind_Master"]),
                    tuple(row[name] for name in link),
                    is_direct=bool(origins) and origins <= direct_ids,
                )
            )
        return channels

    def _mysql_channels(self) -> list[_Channel]:
        rows = text_rows(self._connection, "SHOW REPLICA STATUS")
        workers = text_rows(self._connection, _MYSQL_LAST_COMMITS) if rows else []
        latest = {worker["channel"]: worker for worker in workers}
        channels = []
        for row in rows:
            worker = latest.get(row["Channel_Name"], {})
            at_primary = float(worker.get("at_primary") or 0)
            at_upstream = float(worker.get("at_upstream") or 0)
            channels.append(
                _Channel(
                    _delay(row["Replica_IO_Running"], row["Seconds_Behind_Source"]),
                    (row["Channel_Name"], row["Read_Source_Log_Pos"]),
                    is_direct=0 < at_primary == at_upstream,
                    last_commit=at_primary,
                )
            )
        return channels

    def _looks_like_replica(self) -> bool:
        """Whether the server is read-only or has applied another's commits. Needs no grant."""
        settings = variables(self._connection, "read_only", "gtid_slave_pos", "server_uuid")
        if settings["read_only"] != "OFF":
            return True
        if self._is_mariadb:
            running = text_rows(self._connection, "SHOW GLOBAL STATUS LIKE 'Slaves_running'")
            return bool(settings["gtid_slave_pos"]) or any(row["Value"] != "0" for row in running)
        [row] = text_rows(self._connection, "SELECT @@GLOBAL.gtid_executed AS gtids")
        origins = {gtids.partition(":")[0] for gtids in row["gtids"].replace(",", " ").split()}
        return bool(origins - {settings["server_uuid"]})

    def _missing_grant(self) -> SourceRefusedError:
        grants = (
            "SLAVE MONITOR ON *.*"
            if self._is_mariadb
            else "REPLICATION CLIENT ON *.* and "
            "SELECT ON performance_schema.replication_applier_status_by_worker"
        )
        return SourceRefusedError(
            f"the source {self._name} looks like a replica, "
            "and its user may not see whether it is up to date.",
            f"Grant the user {grants}.",
        )


def _delay(is_receiving: str, seconds_behind: str) -> int | None:
    return int(seconds_behind) if is_receiving == "Yes" and seconds_behind else None
