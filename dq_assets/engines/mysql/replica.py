"""Checks that a MySQL or MariaDB replica has all that its primary committed by a given time.

A delay of zero is no evidence. It says that all that has arrived is applied, and nothing about
what is still on its way. Two things are evidence:

- The replica has applied a commit that the primary made after that time.
- A heartbeat arrives while the position stands still, and all up to that position is applied.
  A server sends a heartbeat only when it has nothing else to send. So does a replica that is cut
  off, so a heartbeat counts only if the last transaction came straight from a primary.
  A heartbeat has no time in it. A burst of them has queued on the link, where commits may be
  queued behind it, so it does not count.
"""

import threading
from typing import Any

import pymysql

from dq_assets.engines.evidence import Evidence, Progress
from dq_assets.engines.mysql.channels import Channel, mariadb_channels, mysql_channels
from dq_assets.engines.mysql.connection import STATEMENT_DENIED, TABLE_DENIED, text_rows, variables
from dq_assets.errors import SourceRefusedError, SourceUnavailableError

_SHORTEST_HEARTBEAT_PERIOD = 0.05  # seconds. Heartbeats that arrive faster are a burst

# The high bits of a short uuid are the time at which the server started.
_NOW = """
SELECT UNIX_TIMESTAMP(NOW(6)) AS now,
       CONCAT_WS(' ', @@hostname, @@server_id, UUID_SHORT() >> 24) AS process
"""


class ReplicaCheck:
    """Inspects the replication state of one connection's server. A primary always passes."""

    def __init__(self, connection: Any, source_name: str, is_mariadb: bool) -> None:
        self._connection = connection
        self._name = source_name
        self._is_mariadb = is_mariadb
        self._earlier: dict[str, tuple[float, Channel]] = {}  # the last look at each, and its time

    def require(
        self, closed: float | None, evidence: Evidence, interrupted: threading.Event
    ) -> None:
        """Raises unless all commits up to the epoch time `closed` are here.

        With None, it only checks that the user may see the replica's state.
        """
        if not self._channels(now=0) or closed is None:
            return
        if evidence.wait(lambda: self._look(closed), closed, interrupted) is None:
            return
        remedy = (
            "Check the replica's connection to its primary. The next run catches up once the "
            "replica is up to date."
        )
        if self._is_mariadb:
            remedy += (
                " Before MariaDB 11.6, if the primary is never idle for long, the replica needs "
                f"`CHANGE MASTER TO MASTER_HEARTBEAT_PERIOD = {_SHORTEST_HEARTBEAT_PERIOD}`, or "
                "else `MASTER_DELAY = 1`."
            )
        raise self._unavailable(
            "it has shown neither a commit nor a heartbeat from after the period closed (or, for "
            "a refresh, a recent one)",
            remedy,
        )

    def _look(self, closed: float) -> list[Progress]:
        [server] = text_rows(self._connection, _NOW)
        now, seen = float(server["now"]), []
        for channel in self._channels(now):
            self._refuse_stale(channel, now, closed)
            then, earlier = self._earlier.get(channel.name, (now, channel))
            self._earlier[channel.name] = now, channel
            heartbeats = channel.heartbeats - earlier.heartbeats
            is_idle = (
                channel.is_direct
                and 0 < heartbeats <= 1 + (now - then) / _SHORTEST_HEARTBEAT_PERIOD
                and earlier.received == channel.received == channel.applied
            )
            until = then if is_idle else channel.last_commit
            seen.append(Progress(channel.name, server["process"], until))
        return seen

    def _refuse_stale(self, channel: Channel, now: float, closed: float) -> None:
        """Raises where waiting for evidence would be in vain."""
        if channel.delay is None or now - channel.delay < closed:
            state = "its replication is stopped" if channel.delay is None else "it is behind"
            raise self._unavailable(
                state, "The next run catches up once the replica is up to date."
            )
        if not channel.is_direct and channel.last_commit < closed:
            raise self._unavailable(
                "nothing from the primary itself shows that it is up to date",
                "Read from the primary or a direct replica of it. If the primary is idle, commit "
                "something there, as a heartbeat table does.",
            )

    def _unavailable(self, state: str, remedy: str) -> SourceUnavailableError:
        return SourceUnavailableError(f"the source {self._name} is a replica, and {state}.", remedy)

    def _channels(self, now: float) -> list[Channel]:
        try:
            if self._is_mariadb:
                return mariadb_channels(self._connection, now)
            return mysql_channels(self._connection)
        except pymysql.Error as error:
            if error.args[0] not in (TABLE_DENIED, STATEMENT_DENIED):
                raise
            # Only a replica gets as far as being denied a table.
            if error.args[0] == TABLE_DENIED or self._looks_like_replica():
                raise self._missing_grant() from None
            return []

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
            else "REPLICATION CLIENT ON *.*, "
            "SELECT ON performance_schema.replication_applier_status_by_worker and "
            "SELECT ON performance_schema.replication_connection_status"
        )
        return SourceRefusedError(
            f"the source {self._name} looks like a replica, and its user lacks the right to see "
            "whether the replica is up to date.",
            f"Grant the user {grants}.",
        )
