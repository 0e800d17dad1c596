"""Keeps a library from logging what we ask of it, and leaves the host program's logging alone."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_IS_MUTED = ContextVar("dq_assets_is_muted", default=False)
_LOCK = threading.Lock()


@contextmanager
def muted(*names: str) -> Iterator[None]:
    """Drops the records that this block sends to the named loggers, or to any that exists.

    Other threads log as before, unless the block hands them its context, as Apprise does.
    """

    def is_kept(_: logging.LogRecord) -> bool:
        return not _IS_MUTED.get()

    found = map(logging.getLogger, names) if names else [*logging.root.manager.loggerDict.values()]
    loggers = [logger for logger in found if isinstance(logger, logging.Logger)]
    token = _IS_MUTED.set(True)
    with _LOCK:  # each gets a new list, since another thread may be going through the old one
        for logger in loggers:
            logger.filters = [*logger.filters, is_kept]
    try:
        yield
    finally:
        _IS_MUTED.reset(token)
        with _LOCK:
            for logger in loggers:
                logger.filters = [one for one in logger.filters if one is not is_kept]
