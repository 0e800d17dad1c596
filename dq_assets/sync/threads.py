"""Works on many elements at once, with a pool of threads for each source."""

import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from multiprocessing.pool import ThreadPool
from typing import Any, TypeVar

from dq_assets.model.elements import Element
from dq_assets.sync.context import SyncContext

T = TypeVar("T")
_FINISHED = object()


def for_each(
    context: SyncContext,
    elements: Sequence[Element],
    work: Callable[[Element], Iterable[T]],
    extra_threads: int = 0,
) -> Iterator[T]:
    """Yields the results of `work` as they come. When the caller stops, so do the threads.

    Each source gets `max_concurrent` threads, and `extra_threads` more. They are daemons, unlike a
    `ThreadPoolExecutor`'s, so that one that waits for a locked warehouse cannot delay the exit.
    """
    results: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run(element: Element) -> None:
        try:
            context.raise_if_stopped()
            for result in work(element):
                results.put(result)
                context.raise_if_stopped()
        except BaseException as error:  # noqa: BLE001 - raised again in the caller's thread
            results.put(error)
        results.put(_FINISHED)

    with ExitStack() as cleanup:
        for name, source in {element.source.name: element.source for element in elements}.items():
            group = [element for element in elements if element.source.name == name]
            threads = min(source.max_concurrent + extra_threads, len(group))
            pool = cleanup.enter_context(ThreadPool(threads))
            cleanup.callback(pool.map_async(run, group, chunksize=1).wait, timeout=2)
        cleanup.callback(context.stop)
        for _ in elements:
            while (result := results.get()) is not _FINISHED:
                if isinstance(result, BaseException):
                    raise result
                yield result
