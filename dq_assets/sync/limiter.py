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
    """Hands out each source's `max_concurrent` locks, which all processes share.

    The threads of one run queue on a semaphore first, so they poll only against other runs.
    """

    def __init__(self, journal: Journal, raise_if_stopped: Callable[[], None]) -> None:
        self._journal = journal
        self._raise_if_stopped = raise_if_stopped
        self._semaphores: dict[str, threading.Semaphore] = {}

    @contextmanager
    def acquire(self, source: Source) -> Iterator[None]:
        semaphore = self._semaphores.setdefault(
            source.name, threading.Semaphore(source.max_concurrent)
        )
        while not semaphore.acquire(timeout=_LONGEST_PAUSE):
            self._raise_if_stopped()
        try:
            with self._shared_lock(source):
                yield
        finally:
            semaphore.release()

    @contextmanager
    def _shared_lock(self, source: Source) -> Iterator[None]:
        deadline, pause = time.monotonic() + source.timeout.total_seconds(), 0.005
        while time.monotonic() < deadline:
            for number in range(source.max_concurrent):
                with self._journal.store.try_lock(f"seat.{source.name}.{number}") as is_acquired:
                    if is_acquired:
                        yield
                        return
            self._raise_if_stopped()
            time.sleep(pause := min(pause * 1.2, _LONGEST_PAUSE))
        raise SourceUnavailableError(
            f"other runs kept the source {source.name} busy for the whole of its `timeout`.",
            "The next run catches up. If this keeps happening, raise the source's "
            "`max_concurrent`.",
        )
