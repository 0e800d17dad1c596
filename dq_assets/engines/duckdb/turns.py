"""A lock that threads hold beside each other, or alone."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Turns:
    """While one waits to be alone, nobody else comes in."""

    def __init__(self) -> None:
        self._door = threading.RLock()
        self._room = threading.Condition()
        self._sharing = 0

    @contextmanager
    def take(self, may_share: Callable[[], bool]) -> Iterator[bool]:
        """Gives whether the turn is shared. One that is must not ask for another."""
        with self._door:
            if not may_share():
                with self._room:
                    self._room.wait_for(lambda: not self._sharing)
                yield False
                return
            self._count(1)
        try:
            yield True
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._room:
            self._sharing += change
            self._room.notify()
