"""When work that got nowhere is started again."""

from datetime import datetime, timedelta

from dq_assets.model.trouble import Launch, Setback

# The first wait, which doubles with each attempt, and the longest.
_WAITS = {
    "transient": (timedelta(seconds=30), timedelta(minutes=10)),
    "permanent": (timedelta(minutes=15), timedelta(hours=4)),
}


def is_ready(launch: Launch | None, basis: str, setback: Setback | None, now: datetime) -> bool:
    """A run that died without a word counts as a transient failure."""
    if launch is None or launch.basis != basis:
        return True
    first, longest = _WAITS[setback.failure.kind if setback else "transient"]
    wait = min(first * 2 ** min(launch.attempts - 1, 10), longest)
    times = [launch.at, setback.at] if setback else [launch.at]
    return all(abs(now - at) >= wait for at in times)  # a time far ahead is from a fast clock


def next_launch(launch: Launch | None, basis: str, now: datetime) -> Launch:
    return Launch(now, basis, launch.attempts + 1 if launch and launch.basis == basis else 1)
