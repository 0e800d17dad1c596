"""Works on many elements at once, within each source's `max_concurrent`."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

from dq_assets.errors import Stopped
from dq_assets.model.elements import Element

T = TypeVar("T")

_FINISHED = object()


class Crew:
    """Threads that take elements in order, and hand over results as they come."""

    def __init__(self, cancel: Callable[[], None]) -> None:
        """`cancel` ends whatever the threads are waiting for, once the caller has gone."""
        self._cancel = cancel
        self._results: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._stopping = threading.Event()

    def checkpoint(self) -> None:
        """Long work calls this now and then, and ends here if the caller has gone."""
        if self._stopping.is_set():
            raise Stopped

    def run(
        self, elements: Sequence[Element], work: Callable[[Element], Iterable[T]], spare: int = 0
    ) -> Iterator[T]:
        waiting: dict[str, deque[Element]] = {}
        for element in elements:
            waiting.setdefault(element.source.name, deque()).append(element)
        threads = [
            threading.Thread(target=self._work, args=(line, work), daemon=True)
            for line in waiting.values()
            for _ in range(min(line[0].source.max_concurrent + spare, len(line)))
        ]
        for thread in threads:
            thread.start()
        try:
            for _ in threads:
                while (result := self._results.get()) is not _FINISHED:
                    if isinstance(result, BaseException):
                        raise result
                    yield result  # type: ignore[misc]
        finally:
            self._stopping.set()
            self._cancel()
            for thread in threads:
                thread.join(timeout=2)

    def _work(self, line: deque[Element], work: Callable[[Element], Iterable[T]]) -> None:
        try:
            while (element := _next(line)) is not None:
                self.checkpoint()
                for result in work(element):
                    self._results.put(result)
                    self.checkpoint()
        except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
            self._results.put(error)
        self._results.put(_FINISHED)


def _next(line: deque[Element]) -> Element | None:
    with suppress(IndexError):
        return line.popleft()
    return None
