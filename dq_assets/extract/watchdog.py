"""Runs a driver in a thread of its own, so that a frozen server cannot freeze us."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from dq_assets.engines.base import Reader
from dq_assets.errors import SourceTimeoutError, Stopped

T = TypeVar("T")

_GRACE = 1.0  # seconds in which a live server reports its own timeout


class Watchdog:
    """Makes each call to a reader with a time limit, and turns the driver's errors into ours.

    Its thread is a daemon, unlike an executor's, so that a frozen call cannot block the exit.
    """

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self._limit = reader.source.timeout.total_seconds()
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._calls = queue.SimpleQueue()
        self._last: Future[Any] | None = None
        self._is_cancelled = False
        self._streams: list[Any] = []
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def call(self, function: Callable[[], T]) -> T:
        return self._await(self._submit(function))

    def stream(self, batches: Iterator[T]) -> Iterator[T]:
        """Yields the batches, reading each one while the caller works on the one before."""
        self._streams.append(batches)
        ahead = self._submit(lambda: next(batches, None))
        while (batch := self._await(ahead)) is not None:
            ahead = self._submit(lambda: next(batches, None))
            yield batch
        self._streams.remove(batches)

    def cancel(self) -> None:
        """Cancels the running statement, from any thread. Every call then raises `Stopped`."""
        self._is_cancelled = True
        if self._last is not None and not self._last.done():
            with suppress(*self.reader.driver_errors):
                self.reader.interrupt()

    def close(self) -> None:
        """Closes the connection, now or whenever a frozen driver lets it."""
        self.cancel()
        self._calls.put(None)
        self._thread.join(_GRACE)

    def _submit(self, function: Callable[[], T]) -> Future[T]:
        if self._is_cancelled:
            raise Stopped
        future: Future[T] = Future()
        self._calls.put((function, future))
        self._last = future
        return future

    def _await(self, future: Future[T]) -> T:
        try:
            error = future.exception(self._limit + _GRACE)
        except TimeoutError:
            raise SourceTimeoutError(self._limit) from None
        if self._is_cancelled:
            raise Stopped
        if isinstance(error, self.reader.driver_errors):
            explained = self.reader.explain(error).caused_by(error)
            explained.cause = self.reader.source.address.redact(explained.cause)
            explained.args = (explained.cause, explained.remedy)
            raise explained from None  # the driver's own text is not redacted
        return future.result()

    def _serve(self) -> None:
        while call := self._calls.get():
            function, future = call
            try:
                future.set_result(function())
            except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
                future.set_exception(error)
        for closable in (*self._streams, self.reader):
            with suppress(*self.reader.driver_errors):
                closable.close()
