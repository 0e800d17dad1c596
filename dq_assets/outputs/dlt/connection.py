"""A connection to an output's destination, which cannot hang its caller or leak through errors."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from dlt.destinations.job_client_impl import SqlJobClientBase

from dq_assets.errors import DqError, SetupError
from dq_assets.model.outputs import Output
from dq_assets.outputs.dlt.dialects import dialect_named
from dq_assets.outputs.dlt.failures import kind_of, message_of
from dq_assets.outputs.dlt.settings import isolate_thread, new_client
from dq_assets.outputs.sink import SinkUnavailableError

T = TypeVar("T")

PATIENCE = 20.0  # the seconds in which a destination must take a connection and answer on it
_REMEDY = "Fix the cause in the destination. dq tries again at the next update."


class Connection:
    """Runs each piece of work in a thread, and waits for as long as the destination is alive.

    No time limit suits both a load of a billion rows and a server that has frozen. So while work
    lasts, a second connection asks now and then whether the destination still answers.
    """

    def __init__(self, output: Output, home: Path) -> None:
        self._output, self._home = output, home
        self.client = self._start(lambda: new_client(output)).result()
        self.dialect_name = str(self.client.capabilities.sqlglot_dialect)
        self.dialect = dialect_named(self.dialect_name)
        self._is_open = False
        self._outage: SinkUnavailableError | None = None
        self._last: Future[object] | None = None

    def run(self, what: str, work: Callable[[], T], *, has_rows: bool = True) -> T:
        """Does `work`, which uses `client`.

        Args:
            what: What the destination is to do, for an error's message.
            has_rows: Whether the destination's message could quote a row, and is withheld.

        Raises:
            SinkUnavailableError: If the destination does not answer, now or earlier.
            SetupError: If it answers, and refuses this work.
        """
        if not self._is_open and not self._outage:
            self._expect_answer(self._begin(self._open))
        if self._outage:
            raise self._outage
        self._is_open = True
        running = self._begin(work)
        while not wait([running], PATIENCE).done:
            self._expect_answer(self._start(self._ping))
        if (error := running.exception()) is None:
            return running.result()
        self.close()  # dlt has reset the session's settings
        if isinstance(error, DqError):
            raise error
        self._expect_answer(self._start(self._ping))
        if not has_rows:
            raise self._quoted(what, error)
        raise SetupError(
            f"the destination could not {what} ({kind_of(error)}).",
            "The destination's message is withheld, since it may quote a row. Read it in the "
            f"destination's own log. {_REMEDY}",
        )

    @contextmanager
    def quoting(self, what: str) -> Iterator[None]:
        """Marks a part of some work that touches no row, so that its error can be quoted."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            raise self._quoted(what, error) from None

    def close(self) -> None:
        """Work that was given up on closes the connection when it ends."""
        last, was_open, self._is_open = self._last, self._is_open, False
        if last and not last.done():
            last.add_done_callback(lambda _: self._close())
        elif was_open:
            wait([self._start(self._close)], PATIENCE)

    @property
    def is_busy(self) -> bool:
        """Whether work that was given up on, or interrupted, still runs."""
        return bool(self._last and not self._last.done())

    def _quoted(self, what: str, error: BaseException) -> SetupError:
        message = message_of(error, self._output)
        return SetupError(f"the destination could not {what}: {message}.", _REMEDY)

    def _open(self) -> None:
        self.client.__enter__()
        for statement in self.dialect.settings:
            self.client.sql_client.execute_sql(statement)

    def _close(self) -> None:
        with suppress(Exception):
            _disconnect(self.client)

    def _ping(self) -> None:
        client = new_client(self._output)
        try:
            client.__enter__().sql_client.execute_sql("SELECT 1")
        finally:
            _disconnect(client)

    def _expect_answer(self, asked: Future[object]) -> None:
        if not wait([asked], PATIENCE).done:
            why = f"it did not answer within {PATIENCE:g} s"
        elif error := asked.exception():
            why = message_of(error, self._output)
        else:
            return
        self._outage = SinkUnavailableError(f"cannot reach the output {self._output.name}: {why}.")
        self._outage.remedy = (
            "Check the destination and its credentials. The output then catches up by itself."
        )
        raise self._outage

    def _begin(self, work: Callable[[], T]) -> Future[T]:
        self._last = running = self._start(work)  # type: ignore[assignment]
        return running

    def _start(self, work: Callable[[], T]) -> Future[T]:
        """Unlike a pool's thread, this one does not keep the process from ending."""
        future = Future[T]()

        def run() -> None:
            try:
                isolate_thread(self._output, self._home)
                future.set_result(work())
            except BaseException as error:  # noqa: BLE001
                future.set_exception(error)

        threading.Thread(target=run, name=f"output {self._output.name}", daemon=True).start()
        return future


def _disconnect(client: SqlJobClientBase) -> None:
    client.__exit__(None, None, None)
