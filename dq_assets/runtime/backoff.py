"""When work that got nowhere is started again."""

from datetime import datetime, timedelta

from dq_assets.model.trouble import Attempt, LastFailure

FAILURE_GRACE = timedelta(hours=1)  # for which a failure that may pass by itself is not alerted

# The first wait, which doubles with each attempt, and the longest.
_WAITS = {
    "transient": (timedelta(seconds=30), timedelta(minutes=10)),
    "permanent": (timedelta(minutes=15), timedelta(hours=4)),
}


def is_ready(
    launch: Attempt | None, fingerprint: str, last_failure: LastFailure | None, now: datetime
) -> bool:
    """A run that died without a word counts as a transient failure."""
    if launch is None or launch.fingerprint != fingerprint:
        return True
    first, longest = _WAITS[last_failure.failure.kind if last_failure else "transient"]
    wait = min(first * 2 ** min(launch.attempts - 1, 10), longest)
    times = [launch.at, last_failure.at] if last_failure else [launch.at]
    return all(abs(now - at) >= wait for at in times)  # a time far ahead is from a fast clock


def next_attempt(launch: Attempt | None, fingerprint: str, now: datetime) -> Attempt:
    return Attempt(
        now, fingerprint, launch.attempts + 1 if launch and launch.fingerprint == fingerprint else 1
    )
