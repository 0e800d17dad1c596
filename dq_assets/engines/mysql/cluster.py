"""Checks that a member of a Galera, Group Replication or Aurora cluster is current.

Such a member has no channel to inspect. Galera and Group Replication can make a read wait until
the member has caught up, but only while it is part of its cluster.
"""

from typing import Any

import pymysql

from dq_assets.engines.mysql.connection import TABLE_DENIED, text_rows, variables
from dq_assets.errors import SourceRefusedError, SourceUnavailableError

_GROUP_NAME = "group_replication_group_name"
_GROUP_MEMBERS = "performance_schema.replication_group_members"
_AURORA_READER = ("aurora_server_id", "innodb_read_only")  # a reader has both
_AURORA_READ_UP_TO = """
SELECT TIMESTAMPDIFF(SECOND, '1970-01-01', last_update_timestamp)
       - replica_lag_in_milliseconds / 1000 AS at
FROM information_schema.replica_host_status WHERE server_id = @@aurora_server_id
"""
_GALERA_STATE = """
SHOW GLOBAL STATUS WHERE Variable_name IN ('wsrep_cluster_status', 'wsrep_ready')
"""


def require_current_member(connection: Any, source_name: str, closed: float | None) -> None:
    """Raises unless the next read will see all commits up to the epoch time `closed`.

    With None, it only checks that the user may see the member's state. A server that is in no
    cluster always passes.
    """
    settings = variables(connection, "wsrep_provider", "wsrep_on", _GROUP_NAME, *_AURORA_READER)
    if settings[_GROUP_NAME]:
        _require_online(connection, source_name, closed)
    if closed is None:
        return
    if settings["wsrep_provider"].lower() not in ("", "none"):
        _require_galera_node(connection, source_name, is_on=settings["wsrep_on"] == "ON")
    if all(settings[name] not in ("", "OFF") for name in _AURORA_READER):
        rows = text_rows(connection, _AURORA_READ_UP_TO)
        if not any(float(row["at"] or 0) >= closed for row in rows):
            raise SourceUnavailableError(
                f"the source {source_name} is a replica, and it is behind.",
                "The next run catches up once the replica is up to date.",
            )


def _require_online(connection: Any, source_name: str, closed: float | None) -> None:
    state = _member_state(connection, source_name)
    if closed is None:
        return
    if state == "ONLINE":
        text_rows(connection, "SET SESSION group_replication_consistency = 'BEFORE'")
        text_rows(connection, "START TRANSACTION READ ONLY")  # which waits for the backlog
        connection.rollback()
        text_rows(connection, "SET SESSION group_replication_consistency = 'EVENTUAL'")
        # A member that has left in the meantime has not waited.
        state = _member_state(connection, source_name)
    if state != "ONLINE":
        raise SourceUnavailableError(
            f"the source {source_name} is a member of a replication group, and it is {state}.",
            "The next run catches up once it is ONLINE. If it has left the group for good, remove "
            f"its `{_GROUP_NAME}`.",
        )


def _member_state(connection: Any, source_name: str) -> str:
    sql = f"SELECT member_state AS state FROM {_GROUP_MEMBERS} WHERE member_id = @@server_uuid"
    try:
        return next((row["state"] for row in text_rows(connection, sql)), "OFFLINE")
    except pymysql.Error as error:
        if error.args[0] != TABLE_DENIED:
            raise
        raise SourceRefusedError(
            f"the source {source_name} is a member of a replication group, and its user lacks the "
            "right to see whether the member is online.",
            f"Grant the user SELECT ON {_GROUP_MEMBERS}.",
        ) from None


def _require_galera_node(connection: Any, source_name: str, is_on: bool) -> None:
    status = {row["Variable_name"]: row["Value"] for row in text_rows(connection, _GALERA_STATE)}
    if not is_on or status != {"wsrep_cluster_status": "Primary", "wsrep_ready": "ON"}:
        raise SourceUnavailableError(
            f"the source {source_name} is a Galera node that is not ready in its cluster.",
            "The next run catches up once `wsrep_on` and `wsrep_ready` are ON, and "
            "`wsrep_cluster_status` is Primary. If it has left the cluster for good, remove its "
            "`wsrep_provider`.",
        )
    # With dirty reads, a node that drops out after this check would still answer.
    text_rows(connection, "SET SESSION wsrep_sync_wait = 1, wsrep_dirty_reads = OFF")
