"""Keeps a file whose reading kills the process from stopping the files behind it.

The journal notes each read before it starts, and the note is deleted when the read is over. A file
that still has a note was being read when a process died, which may or may not be its fault. It is
read again in a child process, where an innocent file lands and a harmful one fails alone. After two
unfinished reads it also waits until the other files are done, since whatever kills the child may
kill its parent too.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from dq_assets.errors import SetupError, StorageError
from dq_assets.ingest import arrivals
from dq_assets.ingest.arrivals import Arrival
from dq_assets.ingest.isolation import ChildDiedError, call_in_child
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import Attempt
from dq_assets.remote.files import file_stat
from dq_assets.runtime import file_names
from dq_assets.runtime.context import ProjectContext, fingerprint

T = TypeVar("T")

_READS_IN_TURN = 2  # after this many unfinished reads, a file goes last
_REMEDY = (
    "Split the file, or give dq more memory. dq tries the file again until it is loaded or removed."
)


class CrashGuard:
    """Counts each file's unfinished reads, and reads a suspect file in a child process."""

    def __init__(self, project: ProjectContext) -> None:
        self._project = project
        self._names = file_names.known(project)
        self._notes = project.journal.attempts.all()
        self._finished: list[str] = []  # notes to delete with the next write, which saves one

    def postpone(self, files: Sequence[Arrival]) -> list[Arrival]:
        """Returns the files that must go last, and notes them as failed in case the run dies.

        Those with the fewest reads come first, so that each gets its turn.
        """
        postponed = [file for file in files if self._unfinished(file) >= _READS_IN_TURN]
        for file in postponed:
            cause = f"{self._unfinished(file)} runs in a row have died while reading it."
            arrivals.note_failure(self._project, file, Failure.of(SetupError(cause, _REMEDY)))
        return sorted(postponed, key=self._unfinished)

    def read(
        self,
        file: Arrival,
        work: Callable[[ProjectContext], T],
        in_child: Callable[[ProjectContext], T],
    ) -> T:
        """Ingests a file with `work`, or with its picklable form `in_child` after a crash."""
        project, key, unfinished = self._project, self._key_of(file), self._unfinished(file)
        self._write({key: Attempt(project.now(), _version_of(file), unfinished + 1)})
        try:
            result = call_in_child(project, in_child) if unfinished else work(project)
        except ChildDiedError as error:
            raise SetupError(f"the process that read it {error.how}.", _REMEDY) from None
        except Exception as error:
            if unfinished:  # this read did not kill a process, and did not clear the file either
                self._write({key: self._notes[key]})
            else:
                self._finished.append(key)
            if isinstance(error, MemoryError):
                raise SetupError("there was not enough memory to read it.", _REMEDY) from None
            raise
        self._finished.append(key)
        return result

    def close(self) -> None:
        """Deletes the note of the run's last read."""
        self._write({})

    def _unfinished(self, file: Arrival) -> int:
        note = self._notes.get(self._key_of(file))
        return note.attempts if note and note.fingerprint == _version_of(file) else 0

    def _write(self, notes: dict[str, Attempt]) -> None:
        with suppress(StorageError):  # a full disk fails the file in its own way
            self._project.journal.attempts.put(notes, delete={*self._finished} - notes.keys())
        self._finished.clear()

    def _key_of(self, file: Arrival) -> str:
        return f"(reading) {file.key(self._names)}"


def _version_of(file: Arrival) -> str:
    return fingerprint(file_stat(file.path))
