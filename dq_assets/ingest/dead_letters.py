"""Lists, exports and dismisses dead letters, and reads an export and a fix for `dq replay`."""

import runpy
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import IO, Any

from dq_assets.errors import StorageError, UsageError
from dq_assets.ingest.losses import record_losses
from dq_assets.model.dismissals import Dismissal
from dq_assets.model.feeds import UNCLAIMED, Feed
from dq_assets.outputs.publish import publish
from dq_assets.remote import files
from dq_assets.runtime.context import ProjectContext, matching
from dq_assets.warehouse.letters import dead_letters, dismissals
from dq_assets.warehouse.letters.dead_letters import Choice, Group

Letter = dict[str, Any]
Fix = Callable[[str], object]
Day = date | str | None


class DeadLetters:
    """A choice of open dead letters. `Project.dead_letters` makes one.

    It holds only the choice. Each method reads the dead letters that match at that moment.
    """

    def __init__(
        self,
        context: ProjectContext,
        names: Iterable[str],
        start: Day = None,
        end: Day = None,
        origin: str | None = None,
        received_at: datetime | str | None = None,
    ) -> None:
        self._context = context
        known = [*context.named(), UNCLAIMED]
        chosen = matching(names, known, "element, feed or manifest set") if names else None
        days = (parse_day(start) or date.min, parse_day(end) or date.max)
        at = None if received_at is None else instant(received_at)
        self._choice = Choice(chosen, *days, origin, at)

    def groups(self) -> list[Group]:
        """Count the dead letters by feed or element, and by error.

        Returns:
            A group for each error, the commonest first. It has the `name`, `reason`, `count`,
            `first_day`, `last_day` and an `example` of the error.

        Example:
            >>> [(group.name, group.count) for group in project.dead_letters().groups()]
            [('orders', 1)]
        """
        with self._context.warehouse.read() as session:
            groups = dead_letters.groups(session, self._choice) if session else []
        feeds = self._context.config.sensitive_feeds
        return [
            group.hidden(feeds[group.name]) if group.name in feeds else group for group in groups
        ]

    def export(self) -> Iterator[Letter]:
        """Yield the dead letters in order of arrival. You can replay them while you iterate.

        Yields:
            A dict for each dead letter, with its `id`, `name`, `origin`, `received_at`, `errors`
            and `raw`, which is the rejected record as text.

        Example:
            >>> [letter] = project.dead_letters("orders").export()
            >>> letter["origin"], "6 each" in letter["raw"]
            ('inbox/orders/a.csv:3', True)
        """
        from dq_assets.batches.spool import Spool

        with self._context.warehouse.read() as session:
            batches = dead_letters.export(session, self._choice) if session else iter(())
            if (first := next(batches, None)) is None:
                return
            self._context.journal.store.make_folder()
            spool = Spool(first.schema, self._context.journal.folder)
            spool.add(first)
            for batch in batches:
                spool.add(batch)
        with spool:
            for batch in spool:
                yield from batch.to_pylist()

    def write(self, file: IO[bytes]) -> int:
        """Write the dead letters as JSON Lines to an open binary file, and return how many.

        Example:
            >>> with open("letters.jsonl", "wb") as file:
            ...     project.dead_letters().write(file)
            1
        """
        import orjson

        lines = (orjson.dumps(x, option=orjson.OPT_APPEND_NEWLINE) for x in self.export())
        return sum(1 for _ in map(file.write, lines))

    def save(self, path: str | Path) -> int:
        """Write the dead letters to a file that you can fix and pass to `Project.replay`.

        Args:
            path: A name that ends in `.xlsx` or `.csv` gives a spreadsheet, which holds the dead
                letters of one feed. One that ends in `.jsonl` gives JSON Lines, with no such limit.

        Returns:
            How many dead letters were written.

        Raises:
            DqError: The name has another ending, or a spreadsheet would not be of exactly one feed.

        Example:
            >>> project.dead_letters("orders").save("letters.xlsx")
            1
        """
        from dq_assets.outputs.sheets.writer import write_sheet

        target = Path(path)
        if (ending := target.suffix.lower()) not in (".xlsx", ".csv", ".jsonl"):
            remedy = "End the name in .xlsx, .csv or .jsonl."
            raise UsageError(
                f"the format to write cannot be told from the name {target.name}.", remedy
            )
        try:
            with tempfile.TemporaryDirectory() as folder:
                if (new := Path(folder, f"letters{ending}")).suffix == ".jsonl":
                    with new.open("wb") as file:
                        count = self.write(file)
                else:
                    count = write_sheet(self._context, self._only_feed(), self._choice.sql, new)
                files.put(new, target)
        except OSError as error:
            raise StorageError(f"cannot write {target}: {error.strerror}.") from error
        return count

    def _only_feed(self) -> Feed:
        names, feeds = self._choice.names, self._context.config.feeds
        chosen = [feed for feed in feeds if not names or feed.inbox.name in names]
        if len(chosen) != 1:
            known = ", ".join(feed.inbox.name for feed in chosen or feeds)
            raise UsageError(
                "a spreadsheet holds the dead letters of exactly one feed.",
                f"Name one of: {known}." if known else "Export other dead letters as .jsonl.",
            )
        return chosen[0]

    def require_open(self) -> None:
        """Raises if none of the letters is open, and says what became of them."""
        with self._context.warehouse.read() as session:
            if not (session and session.count(f"dead_letters WHERE {self._choice.sql}")):
                raise dismissals.none_has_status(session, self._choice, "open")

    def dismiss(self, ids: Iterable[str] = (), *, dry_run: bool = False, undo: bool = False) -> int:
        """Close the dead letters without loading their records. They stay in the table.

        Args:
            ids: Only the dead letters with these ids.
            dry_run: Count the dead letters, and change nothing.
            undo: Reopen the dead letters that were dismissed.

        Returns:
            How many dead letters were changed.

        Raises:
            DqError: An id is unknown, or its dead letter is not open (with `undo`, not dismissed).
                No dead letter is changed then.

        Example:
            >>> letters = project.dead_letters("orders")
            >>> letters.dismiss(), letters.dismiss(undo=True)
            (1, 1)
        """
        return self.dismissal(ids, dry_run=dry_run, undo=undo).count

    def dismissal(
        self, ids: Iterable[str] = (), *, dry_run: bool = False, undo: bool = False
    ) -> Dismissal:
        """Does what `dismiss` does, and reports the letters and their files."""
        config, warehouse = self._context.config, self._context.warehouse
        ids, done = [ids] if isinstance(ids, str) else list(ids), Dismissal(undo, dry_run)
        try:
            record_losses(self._context, config.intakes)
            if not warehouse.exists():
                if ids or self._choice.is_of_file:
                    raise dismissals.none_has_status(None, self._choice, "open")
                return done
            with warehouse.transaction(*config.intakes, UNCLAIMED) as session:
                done = dismissals.change(session, self._choice, ids, config.elements, done)
                if not dry_run:
                    warehouse.commit_intake(session)
        finally:
            warehouse.release()
        if not dry_run:
            publish(self._context)
        feeds = config.sensitive_feeds
        samples = [s.hidden(feeds[s.name]) if s.name in feeds else s for s in done.samples]
        return replace(done, samples=samples)


def instant(given: datetime | str) -> datetime:
    """Parses the `received_at` of a letter. Without an offset, it is in UTC."""
    try:
        at = datetime.fromisoformat(given) if isinstance(given, str) else given
    except ValueError:
        remedy = "Copy `received_at` from a dead letter, like 2026-04-27T06:00:12.345678+00:00."
        raise UsageError(f"{given!r} is not a time.", remedy) from None
    return at if at.tzinfo else at.replace(tzinfo=UTC)


def parse_day(given: Day) -> date | None:
    try:
        return date.fromisoformat(given) if isinstance(given, str) else given
    except ValueError:
        raise UsageError(f"{given!r} is not a day.", "Write it like 2026-04-27.") from None


def load_fix(reference: str, home: Path) -> Fix:
    """Returns the function that `SCRIPT.py:FUNC` names."""
    script, _, name = reference.rpartition(":")
    path = next((p for p in (Path(script), home / script) if p.is_file()), None)
    if path is None:
        raise UsageError(f"there is no script for {reference!r}.", "Write it like fix.py:mend.")
    try:
        function = runpy.run_path(str(path)).get(name)
    except Exception as error:
        raise UsageError(f"{script} cannot be run: {error!r}.", "Fix the script.") from error
    if not callable(function):
        raise UsageError(f"{script} has no function {name!r}.", f"Define `{name}(raw)` in it.")
    return function  # type: ignore[no-any-return]


def read_letters(path: Path) -> Iterator[Letter]:
    """Reads an export that may have been edited. Checks every line before yielding the first."""
    if not path.exists():
        raise UsageError(f"there is no file {path}.", "Make one with `dq dead-letters export`.")
    for _ in _letters_in(path):
        pass
    return _letters_in(path)


def _letters_in(path: Path) -> Iterator[Letter]:
    from dq_assets.ingest.formats.content import open_text
    from dq_assets.ingest.formats.jsonl import parse_record

    with open_text(path) as text:
        for number, line in enumerate(text, 1):
            try:
                letter = parse_record(line, longest=len(line)) if line.strip() else None
                is_letter = isinstance(letter, dict) and {"id", "raw"} <= letter.keys()
                if letter is not None and not is_letter:
                    raise ValueError("it lacks `id` or `raw`")
            except ValueError as error:
                raise UsageError(
                    f"{path.name}:{number}  this is not an exported dead letter: {error}.",
                    "Keep each dead letter on one line, and edit only its `raw`. Nothing was "
                    "replayed.",
                ) from None
            if letter is not None:
                yield letter
