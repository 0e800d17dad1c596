"""Retries transient failures within a run, and fails fast once a database is known to be down."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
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

_RACES = 100  # how often a commit may lose to another process before it gives up


class Retrier:
    """Calls work with retries. It remembers which databases are down, so each run makes its own."""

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
            return _retry_lost_races(work)
        except (SourceTimeoutError, WarehouseBusyError):
            raise  # these have already waited for as long as the project allows
        except TransientError:
            time.sleep(FIRST_WAIT * (2**retry + random.random()))
    return _retry_lost_races(work)


def _retry_lost_races(work: Callable[[], T]) -> T:
    """Retries with no backoff when another process commits first, since that is progress too."""
    for _ in range(_RACES):
        with suppress(SupersededError):
            return work()
    raise SupersededError
