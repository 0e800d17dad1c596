"""Silences a library's logging during our calls, without changing the host program's logging."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_MUTED = ContextVar("dq_assets_is_muted", default=False)
_LOCK = threading.Lock()


@contextmanager
def muted(*names: str) -> Iterator[None]:
    """Drops the records that this block sends to the named loggers, or by default to any.

    Other threads log as before, unless they copy this block's context, as Apprise's do.
    """

    def is_kept(_: logging.LogRecord) -> bool:
        return not _IS_MUTED.get()

    known = map(logging.getLogger, names) if names else [*logging.root.manager.loggerDict.values()]
    loggers = [logger for logger in known if isinstance(logger, logging.Logger)]
    token = _IS_MUTED.set(True)
    with _LOCK:  # replace each list, since another thread may be iterating over it
        for logger in loggers:
            logger.filters = [*logger.filters, is_kept]
    try:
        yield
    finally:
        _IS_MUTED.reset(token)
        with _LOCK:
            for logger in loggers:
                logger.filters = [other for other in logger.filters if other is not is_kept]
