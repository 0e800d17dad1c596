"""Checks that a PostgreSQL standby has all that its primary committed by a given time."""

from datetime import datetime

from dq_assets.engines.postgres.connection import Connection, bind, execute_if_supported
from dq_assets.errors import SourceUnavailableError

# Each query tells whether a standby has all that its primary had committed by $1. A standby's own
# receiver proves nothing, since the server that it streams from may be a standby that is cut off.
_HAS_REPLAYED = (
    "SELECT pg_last_xact_replay_timestamp() >= $1 AND NOT pg_is_wal_replay_paused()",
    """
    SELECT now() - replica_lag_in_msec * interval '1 ms' >= $1 FROM aurora_replica_status()
    WHERE server_id = aurora_db_instance_identifier()
      AND 'MASTER_SESSION_ID' IN (SELECT session_id FROM aurora_replica_status())
    """,
)


def require_current_standby(connection: Connection, source_name: str, closed_at: datetime) -> None:
    answers = (execute_if_supported(connection, bind(sql, closed_at)) for sql in _HAS_REPLAYED)
    if [[(True,)]] not in answers:
        raise SourceUnavailableError(
            f"the source {source_name} is a standby that is paused, or has replayed no commit "
            "from after the period closed (or, for a refresh, no recent commit).",
            "Check its replication. The next run catches up once the standby is up to date. An "
            "idle primary needs a commit in each period and before each refresh, so schedule "
            "`SELECT pg_current_xact_id()` there.",
        )
