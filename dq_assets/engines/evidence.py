"""Waits for evidence that a replica is current, and remembers it for the rest of a run."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

LONGEST_WAIT = 65.0  # seconds. By default, an idle primary sends a heartbeat every 30
_POLL = 0.1


class Progress(NamedTuple):
    """What one look at a replication link has shown."""

    link: str  # the name of a channel or a subscription
    process: str  # changes at a restart, which may lose transactions that had been applied
    current_until: float  # all that the primary had committed by this epoch time is here


class Evidence:
    """How far each replication link of one source is known to have come.

    A run's connections share it. So the run waits for an idle primary's heartbeat once, and not
    for each table. It also gives up on a silent link once.
    """

    def __init__(self) -> None:
        self._current_until: dict[tuple[str, str], float] = {}
        self._deadlines: dict[str, float] = {}
        self._lock = threading.Lock()

    def current_at(self, closed: float) -> set[tuple[str, str]]:
        """The links, each with its process, that are known to have all commits up to `closed`."""
        with self._lock:
            return {key for key, until in self._current_until.items() if until >= closed}

    def wait(
        self, look: Callable[[], Sequence[Progress]], closed: float, interrupted: threading.Event
    ) -> str | None:
        """Calls `look` until its links have all commits up to `closed`.

        Returns the name of a link that has not shown that in time, or None if all have.
        """
        while late := [seen.link for seen in look() if not self._record(seen, closed)]:
            now = time.monotonic()
            for link in late:
                if now > self._deadlines.setdefault(link, now + LONGEST_WAIT):
                    return link
            if interrupted.wait(_POLL):
                return late[0]
        return None

    def _record(self, seen: Progress, closed: float) -> bool:
        """Returns whether this look, or an earlier one, has shown all commits up to `closed`."""
        key = seen.link, seen.process
        with self._lock:
            until = max(seen.current_until, self._current_until.get(key, 0))
            self._current_until[key] = until
        if until >= closed:
            self._deadlines.pop(seen.link, None)
        return until >= closed
