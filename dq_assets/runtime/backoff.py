"""How long the daemon waits before it starts failed work again."""

from datetime import datetime, timedelta

from dq_assets.model.problems import Attempt, LastFailure

FAILURE_GRACE = timedelta(hours=1)  # how long a transient failure goes without an alert

# The first wait, which doubles with each attempt, and the longest.
_WAITS = {
    "transient": (timedelta(seconds=30), timedelta(minutes=10)),
    "permanent": (timedelta(minutes=15), timedelta(hours=4)),
}


def is_ready(
    attempt: Attempt | None, fingerprint: str, last_failure: LastFailure | None, now: datetime
) -> bool:
    """Whether the wait is over. A new `fingerprint` of the work's inputs ends it at once.

    A run that died without recording a failure counts as a transient failure.
    """
    if attempt is None or attempt.fingerprint != fingerprint:
        return True
    first, longest = _WAITS[last_failure.failure.kind if last_failure else "transient"]
    wait = min(first * 2 ** min(attempt.attempts - 1, 10), longest)
    times = [attempt.at, last_failure.at] if last_failure else [attempt.at]
    return all(abs(now - at) >= wait for at in times)  # a time far ahead is from a fast clock


def next_attempt(attempt: Attempt | None, fingerprint: str, now: datetime) -> Attempt:
    earlier = attempt.attempts if attempt and attempt.fingerprint == fingerprint else 0
    return Attempt(now, fingerprint, earlier + 1)
