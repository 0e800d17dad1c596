"""Keeps the snapshots of each source within its `max_concurrent`, among all processes."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dq_assets.errors import SourceUnavailableError
from dq_assets.journal import Journal
from dq_assets.model.elements import Source

_LONGEST_PAUSE = 0.1  # seconds


class SourceLimiter:
    """One run's way to the seats. Its own threads queue in memory, and only other runs poll."""

    def __init__(self, journal: Journal, checkpoint: Callable[[], None]) -> None:
        self._journal = journal
        self._checkpoint = checkpoint
        self._queues: dict[str, threading.Semaphore] = {}

    @contextmanager
    def at(self, source: Source) -> Iterator[None]:
        queue = self._queues.setdefault(source.name, threading.Semaphore(source.max_concurrent))
        while not queue.acquire(timeout=_LONGEST_PAUSE):
            self._checkpoint()
        try:
            with self._claimed(source):
                yield
        finally:
            queue.release()

    @contextmanager
    def _claimed(self, source: Source) -> Iterator[None]:
        deadline, pause = time.monotonic() + source.timeout.total_seconds(), 0.005
        while time.monotonic() < deadline:
            for number in range(source.max_concurrent):
                with self._journal.store.claim(f"seat.{source.name}.{number}") as ours:
                    if ours:
                        yield
                        return
            self._checkpoint()
            time.sleep(pause := min(pause * 1.2, _LONGEST_PAUSE))
        raise SourceUnavailableError(
            f"other runs kept the source {source.name} busy for all of its timeout.",
            "The next run catches up. If it stays so, raise the source's `max_concurrent`.",
        )
