"""Connections to sources. One to a server serves snapshot after snapshot, for as long as a run."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from weakref import WeakSet

from dq_assets.engines.base import Reader
from dq_assets.engines.registry import reader_for
from dq_assets.errors import PeriodOpenError, PermanentError, Stopped, TransientError
from dq_assets.extract.snapshot import Snapshot
from dq_assets.extract.watchdog import Watchdog
from dq_assets.model.elements import Column, Element, Source
from dq_assets.model.periods import format_duration


def connect(source: Source) -> Watchdog:
    return Watchdog(reader_for(source))


class Connections:
    def __init__(self) -> None:
        self._idle: defaultdict[str, list[Watchdog]] = defaultdict(list)
        self._opened: WeakSet[Watchdog] = WeakSet()
        self._lock = threading.Lock()
        self._is_closed = False

    def close(self) -> None:
        """Cancels what other threads are still reading, and closes the idle connections."""
        with self._lock:
            self._is_closed, opened = True, list(self._opened)
        for watchdog in opened:
            watchdog.cancel()
        for idle in list(self._idle.values()):
            while idle:
                idle.pop().close()

    @contextmanager
    def snapshot(self, element: Element, closed_at: datetime | None) -> Iterator[Snapshot]:
        """A snapshot that holds all that was committed by `closed_at`.

        Nothing read from it may be used unless the block ends without an error.
        """
        with ExitStack() as unless_kept:
            try:
                watchdog = self._begin(element.source, closed_at)
                unless_kept.callback(watchdog.close)
                snapshot = Snapshot(element, watchdog)
            except PermanentError as error:
                error.seen_by_probe = element.source.own_tables is None  # we do not probe ourselves
                raise
            yield snapshot
            if watchdog.call(watchdog.reader.end):
                unless_kept.pop_all()
                self._idle[element.source.name].append(watchdog)

    def _begin(self, source: Source, closed_at: datetime | None) -> Watchdog:
        with suppress(IndexError, TransientError):  # there is none, or the server has dropped it
            return _begun(self._idle[source.name].pop(), closed_at)
        with self._lock:
            if self._is_closed:
                raise Stopped
            self._opened.add(watchdog := connect(source))
        return _begun(watchdog, closed_at)


def _begun(watchdog: Watchdog, closed_at: datetime | None) -> Watchdog:
    try:
        watchdog.call(lambda: watchdog.reader.begin(closed_at))
        _require_closed(watchdog.reader, closed_at)
    except BaseException:
        watchdog.close()
        raise
    return watchdog


def _require_closed(reader: Reader, closed_at: datetime | None) -> None:
    if closed_at and (clock := reader.clock()) and clock < closed_at:
        raise PeriodOpenError(reader.source.name, format_duration(closed_at - clock))


@contextmanager
def open_snapshot(element: Element, closed_at: datetime | None) -> Iterator[Snapshot]:
    """A snapshot on a connection of its own."""
    with (
        closing(Connections()) as connections,
        connections.snapshot(element, closed_at) as snapshot,
    ):
        yield snapshot


def columns_of(element: Element) -> tuple[Column, ...]:
    """The columns that an element's query has now, with the types that its table would get."""
    with open_snapshot(element, None) as snapshot:
        return snapshot.columns
