"""Checks that the tables of a logical subscription have all that their publisher committed.

A subscriber reports when its publisher sent a message, and that says little: a publisher that is
hours behind sends messages too, and a worker that has just started reports its own start. Three
things are evidence:

- The last commit here came from the publisher after the time in question. Only a server with
  `track_commit_timestamp` tells, and it is the only evidence that a standby has.
- Two keepalives have the same position. The publisher had nothing to send between them.
- Two keepalives in a row came early. A publisher sends one when a timeout asks for it, and also
  each time that it has sent all the log that it knew of, and looks for more. So by the second
  early one, it has sent all that was committed at the first.
"""

import threading
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from dq_assets.engines.evidence import Evidence, Progress
from dq_assets.engines.postgres.connection import Connection, execute
from dq_assets.engines.postgres.definitions import RELATIONS_READ
from dq_assets.errors import SubscriptionBehindError

# This database's subscriptions. Another database may have one of the same name. The id comes from
# the view, since PostgreSQL 13 shows `pg_subscription.oid` only to superusers.
_SUBSCRIPTIONS = """(
    SELECT DISTINCT subid, subname, subenabled
    FROM pg_stat_subscription JOIN pg_subscription USING (subname)
    WHERE subid IN (SELECT srsubid FROM pg_subscription_rel)
      AND subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
)"""
# The subscribed tables among those that were read, their partitions and the tables that they are
# partitions of. A subscription lists either a partitioned table or its partitions.
_TABLES = f"""
WITH RECURSIVE locked(oid) AS (SELECT unnest({RELATIONS_READ})), below(oid) AS (
    TABLE locked UNION SELECT inhrelid FROM pg_inherits JOIN below ON inhparent = oid
), above(oid) AS (
    TABLE locked
    UNION SELECT inhparent FROM pg_inherits JOIN above ON inhrelid = above.oid
    JOIN pg_class ON pg_class.oid = inhparent AND relkind = 'p'
)
SELECT srrelid::regclass::text, srsubstate = 'r', subname::text
FROM pg_subscription_rel JOIN {_SUBSCRIPTIONS} s ON subid = srsubid
WHERE srrelid IN (TABLE below UNION TABLE above) ORDER BY 1
"""
# The worker that applies each of the subscriptions $1, if it has had a keepalive. A keepalive is
# shown only while the worker has nothing else to do: no later message, and no open transaction.
_WORKERS = f"""
SELECT subname::text, concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), w.pid),
       w.latest_end_lsn::text,
       CASE WHEN w.last_msg_send_time = w.latest_end_time
             AND NOT EXISTS (SELECT FROM pg_locks WHERE pid = w.pid AND locktype = 'virtualxid')
            THEN extract(epoch FROM w.latest_end_time)::float8 END,
       subenabled, EXISTS (SELECT FROM pg_stat_get_subscription(s.subid) WHERE relid IS NULL)
FROM {_SUBSCRIPTIONS} s LEFT JOIN pg_stat_get_subscription(NULL) w
  ON w.subid = s.subid AND w.relid IS NULL AND w.latest_end_lsn IS NOT NULL
WHERE subname = ANY($1::name[])
"""
# A keepalive is asked for after half of a timeout. The publisher's own timeout cannot be seen from
# here, so it is taken to be no shorter than ours, or than the default of 60 s.
_SETTINGS = """
SELECT least(min(setting::int), 60000) / 2000.0::float8, pg_is_in_recovery(),
       current_setting('track_commit_timestamp')::bool
       AND current_setting('server_version_num')::int >= 140000
FROM pg_settings WHERE name IN ('wal_sender_timeout', 'wal_receiver_timeout') AND setting <> '0'
"""
_LAST_COMMIT = f"""
SELECT subname::text, extract(epoch FROM timestamp)::float8
FROM pg_last_committed_xact() JOIN pg_replication_origin USING (roident)
JOIN {_SUBSCRIPTIONS} s ON roname = 'pg_' || subid
"""


class _Worker(NamedTuple):
    subscription: str
    process: str
    position: str | None  # in the publisher's log, as of the last keepalive
    idle_since: float | None  # when the publisher sent that keepalive
    is_enabled: bool
    is_running: bool


class _Keepalive(NamedTuple):
    position: str
    sent: float
    is_early: bool


class SubscriptionCheck:
    """The subscriptions of one snapshot's database. Create it before the snapshot is taken."""

    def __init__(
        self, connection: Connection, source_name: str, closed_at: datetime, evidence: Evidence
    ) -> None:
        self._connection = connection
        self._name = source_name
        self._closed = closed_at.timestamp()
        self._evidence = evidence
        self._known = evidence.current_at(self._closed)  # later evidence is not about this snapshot
        self._passed: set[str] = set()  # a worker that stops from then on changes nothing
        self._keepalives: dict[str, _Keepalive] = {}  # the last one that each process has shown

    def unproven(self) -> set[str]:
        """The subscriptions that feed the tables read, and that the snapshot may be too old for."""
        tables = execute(self._connection, _TABLES)
        for table, is_ready, subscription in tables:
            if not is_ready:
                raise self._behind(subscription, f"has not finished copying {table}")
        needed = {subscription for *_, subscription in tables}
        for worker in self._workers(needed - self._passed):
            if (worker.subscription, worker.process) in self._known:
                self._passed.add(worker.subscription)
        return needed - self._passed

    def wait(self, subscriptions: Collection[str], interrupted: threading.Event) -> None:
        """Waits until these are current. It ends the snapshot, whose locks could hold them up."""
        late = self._evidence.wait(lambda: self._look(subscriptions), self._closed, interrupted)
        if late is not None:
            raise self._behind(
                late,
                "has not shown that it has every commit up to the end of the period (or, for a "
                "refresh, up to a recent time)",
                "The next run catches up once the subscription is up to date. An idle publisher "
                "must send keepalives, so keep its `wal_sender_timeout` at a minute or less.",
            )

    def _look(self, subscriptions: Collection[str]) -> list[Progress]:
        execute(self._connection, "ROLLBACK AND CHAIN")
        [(interval, is_standby, has_commit_times)] = execute(self._connection, _SETTINGS)
        last = execute(self._connection, _LAST_COMMIT) if has_commit_times else []
        commits: dict[str, float] = dict(last)
        seen = []
        for worker in self._workers(subscriptions):
            self._refuse_stopped(worker, is_standby, has_commit_times)
            until = max(commits.get(worker.subscription, 0), self._sent_until(worker, interval))
            seen.append(Progress(worker.subscription, worker.process, until))
        return seen

    def _refuse_stopped(self, worker: _Worker, is_standby: bool, has_commit_times: bool) -> None:
        """Raises where waiting for evidence would be in vain. A standby runs no workers."""
        name = worker.subscription
        or_drop = "If this server has replaced its publisher, drop the subscription."
        if not worker.is_enabled:
            raise self._behind(name, "is disabled", f"Enable it. {or_drop}")
        if not (is_standby or worker.is_running):
            raise self._behind(name, "is not running", f"The server's log says why. {or_drop}")
        if is_standby and not has_commit_times:
            raise self._behind(
                name,
                "cannot be checked for lag from a standby",
                "Read from the subscriber itself. Or, from PostgreSQL 14 on, set "
                "`track_commit_timestamp = on` on the subscriber and its standby.",
            )

    def _sent_until(self, worker: _Worker, interval: float) -> float:
        """The time up to which a worker's keepalives show that it has every commit, or 0."""
        if worker.position is None or (sent := worker.idle_since) is None:
            return 0
        last = self._keepalives.get(worker.process)
        if last and last.sent == sent:
            return 0
        is_early = last is not None and sent - last.sent < interval
        self._keepalives[worker.process] = _Keepalive(worker.position, sent, is_early)
        if last and last.position == worker.position:
            return sent
        return last.sent if last and last.is_early and is_early else 0

    def _workers(self, subscriptions: Collection[str]) -> list[_Worker]:
        rows = execute(self._connection, _WORKERS, list(subscriptions)) if subscriptions else []
        return [_Worker(*row) for row in rows]

    def _behind(
        self,
        subscription: str,
        state: str,
        remedy: str = "The next run catches up once the subscription is up to date.",
    ) -> SubscriptionBehindError:
        cause = f"the subscription {subscription} of the source {self._name} {state}."
        return SubscriptionBehindError(cause, remedy)
