"""Which failures are tried again within a run, and which spare the other elements the wait."""

import random
import time
from collections.abc import Callable
from typing import TypeVar

from dq_assets.errors import (
    DqError,
    SourceRefusedError,
    SourceTimeoutError,
    SourceUnavailableError,
    SupersededError,
    TransientError,
    WarehouseBusyError,
    WarehouseUnavailableError,
)

T = TypeVar("T")

ATTEMPTS = 4
FIRST_WAIT = 0.25  # seconds; it doubles each time

_RACES = 100


class Retrier:
    """Lasts for one run."""

    def __init__(self, attempts: int = ATTEMPTS) -> None:
        self._attempts = attempts
        self._down: dict[str | None, DqError] = {}  # by source; None is the warehouse

    @property
    def is_warehouse_down(self) -> bool:
        return None in self._down

    def call(self, source: str, work: Callable[[], T]) -> T:
        if error := self._down.get(None) or self._down.get(source):
            raise error
        try:
            return _with_backoff(work, self._attempts)
        except (WarehouseBusyError, WarehouseUnavailableError) as error:
            self._down[None] = error
            raise
        except (SourceUnavailableError, SourceRefusedError) as error:
            self._down[source] = error
            raise


def _with_backoff(work: Callable[[], T], attempts: int) -> T:
    for retry in range(attempts - 1):
        try:
            return _until_unrivalled(work)
        except DqError as error:
            if not _is_worth_retrying(error):
                raise
        time.sleep(FIRST_WAIT * (2**retry + random.random()))
    return _until_unrivalled(work)


def _is_worth_retrying(error: BaseException) -> bool:
    has_waited = isinstance(error, SourceTimeoutError | WarehouseBusyError)
    return isinstance(error, TransientError) and not has_waited


def _until_unrivalled(work: Callable[[], T]) -> T:
    """Losing a race means that the other process got something done, so there is no backoff."""
    for _ in range(_RACES):
        try:
            return work()
        except SupersededError:
            continue
    raise SupersededError
