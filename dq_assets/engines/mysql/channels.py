"""Reads the state of a replica's channels, which MySQL and MariaDB report in different ways."""

from dataclasses import dataclass
from typing import Any

from dq_assets.engines.mysql.connection import text_rows, variables

_MYSQL_WORKERS = """
SELECT channel_name AS channel, count_received_heartbeats AS heartbeats,
       UNIX_TIMESTAMP(last_applied_transaction_original_commit_timestamp) AS at_primary,
       UNIX_TIMESTAMP(last_applied_transaction_immediate_commit_timestamp) AS at_upstream,
       UNIX_TIMESTAMP(applying_transaction_original_commit_timestamp) AS applying
FROM performance_schema.replication_applier_status_by_worker
JOIN performance_schema.replication_connection_status USING (channel_name)
ORDER BY last_applied_transaction_immediate_commit_timestamp
"""


@dataclass(frozen=True)
class Channel:
    """One replication link, at one moment."""

    name: str
    delay: int | None  # seconds, as the server reports it. None unless it receives and applies
    received: tuple[str, str]  # the file and position in the upstream server's log
    applied: tuple[str, str]
    heartbeats: int  # how many have arrived
    is_direct: bool  # whether the last transaction was first committed on the upstream server
    last_commit: float  # the primary's epoch time up to which all is applied, or 0 if unknown


def mariadb_channels(connection: Any, now: float) -> list[Channel]:
    """`now` is the server's epoch time, from just before this call."""
    rows = text_rows(connection, "SHOW ALL REPLICAS STATUS")
    if not rows:
        return []
    settings = variables(connection, "server_id", "slave_parallel_threads")
    # Our own id counts too, since two primaries may replicate each other.
    direct_ids = {settings["server_id"], *(row["Master_Server_Id"] for row in rows)}
    channels = []
    for row in rows:
        ignored = row["Replicate_Ignore_Domain_Ids"].replace(",", " ").split()
        gtids = (gtid.split("-") for gtid in row["Gtid_Slave_Pos"].split(",") if gtid)
        origins = [server for domain, server, _ in gtids if domain not in ignored]
        is_direct = bool(origins) and direct_ids.issuperset(origins)
        # The time of the last event is no evidence if it may come from a replica that is cut off,
        # or if parallel threads let one domain's commits overtake another's.
        is_in_order = len(origins) == 1 or settings["slave_parallel_threads"] == "0"
        event_time = _mariadb_event_time(connection, row, now) if is_direct and is_in_order else 0
        channels.append(
            Channel(
                row["Connection_name"],
                _delay(row["Slave_IO_Running"], row["Seconds_Behind_Master"]),
                received=(row["Master_Log_File"], row["Read_Master_Log_Pos"]),
                applied=(row["Relay_Master_Log_File"], row["Exec_Master_Log_Pos"]),
                heartbeats=int(row["Slave_received_heartbeats"]),
                is_direct=is_direct,
                last_commit=event_time,
            )
        )
    return channels


def _mariadb_event_time(connection: Any, status: dict[str, str], now: float) -> float:
    """When the primary logged the last event that was applied, or 0 if the server does not tell.

    From version 11.6 the status has that time. Before, only a delay above zero is made from it.
    """
    if last_event := status.get("Slave_last_event_time"):
        [row] = text_rows(connection, "SELECT UNIX_TIMESTAMP(%s) AS at", last_event)
        return float(row["at"] or 0)
    delay = int(status["Seconds_Behind_Master"] or 0)
    return int(now) - delay if delay else 0


def mysql_channels(connection: Any) -> list[Channel]:
    rows = text_rows(connection, "SHOW REPLICA STATUS")
    all_workers = text_rows(connection, _MYSQL_WORKERS) if rows else []
    channels = []
    for row in rows:
        workers = [worker for worker in all_workers if worker["channel"] == row["Channel_Name"]]
        latest = workers[-1] if workers else {}
        at_primary = float(latest.get("at_primary") or 0)
        # Workers may commit out of order, so an older transaction can still be under way.
        under_way = filter(None, (float(worker["applying"] or 0) for worker in workers))
        channels.append(
            Channel(
                row["Channel_Name"],
                _delay(row["Replica_IO_Running"], row["Seconds_Behind_Source"]),
                received=(row["Source_Log_File"], row["Read_Source_Log_Pos"]),
                applied=(row["Relay_Source_Log_File"], row["Exec_Source_Log_Pos"]),
                heartbeats=int(latest.get("heartbeats") or 0),
                is_direct=0 < at_primary == float(latest.get("at_upstream") or 0),
                last_commit=min([at_primary, *under_way]),
            )
        )
    return channels


def _delay(is_receiving: str, seconds_behind: str) -> int | None:
    return int(seconds_behind) if is_receiving == "Yes" and seconds_behind else None
