"""The part of the API that loads files, and handles their dead letters."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import IO

from dq_assets.errors import UsageError
from dq_assets.ingest import arrivals
from dq_assets.ingest.dead_letters import Day, DeadLetters, Fix, Letter, instant
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.ingested import Ingested, Replayed
from dq_assets.model.locations import Location, RemotePath
from dq_assets.model.outcomes import Outcome
from dq_assets.outputs.publish import publish
from dq_assets.project.monitoring import MonitoringApi
from dq_assets.project.syncing import OnRows, SyncApi
from dq_assets.remote.files import is_file
from dq_assets.runtime import file_names
from dq_assets.runtime.context import matching


class FeedApi(SyncApi, MonitoringApi):
    """A base class of `Project`."""

    def ingest(
        self, name: str = "*", *files: str | Location | IO[bytes], force: bool = False
    ) -> list[Ingested]:
        """Load the new files in the inboxes, or the given files.

        Valid records go into the feed's table, and invalid ones become dead letters. dq then syncs
        the elements that read the feed. If one of those syncs fails, `status` shows it.

        Args:
            name: A feed or manifest set. Without `files`, it may be a glob.
            files: Paths to load in place of what is new in the inbox. An open binary file is read
                as a stream of JSON Lines.
            force: Load a snapshot among `files` that was refused as too small, empty or cut off.

        Returns:
            An `Ingested` for each file, with its `outcome`, its `validity` and any `failure`.

        Raises:
            DqError: `name` matches no feed, or matches several and `files` are given.

        Example:
            >>> [result] = project.ingest("orders")
            >>> result.file, result.outcome, result.validity.valid
            ('inbox/orders/b.csv', 'landed', 2)
        """
        ingested = list(self.iter_ingest(name, *files, force=force))
        list(self.follow_feeds())
        return ingested

    def iter_ingest(
        self,
        name: str = "*",
        *files: str | Location | IO[bytes],
        force: bool = False,
        on_records: OnRows | None = None,
    ) -> Iterator[Ingested]:
        """Load files as `ingest` does, and yield each file's result as soon as it is known.

        Unlike `ingest`, this does not sync the elements that read the feed. `follow_feeds` does
        that. The arguments that are not listed here are those of `ingest`.

        Args:
            on_records: Called with a feed's name and a number of records, as those are read.

        Example:
            >>> for result in project.iter_ingest("orders"):
            ...     print(result.file, result.outcome)
            inbox/orders/b.csv landed
        """
        from dq_assets.ingest import runner

        intakes = self.config.intakes
        known = [*intakes] if files else [*intakes, UNCLAIMED]
        names = matching([name], known, "feed or manifest set")
        if force and not files:
            raise UsageError("only a named file can be forced.", "Name the feed and the file.")
        if not files:
            yield from runner.ingest_new(self, names, on_records)
            return
        if len(names) > 1:
            raise UsageError(
                f"{name!r} matches several feeds.", "Name the one that takes the files."
            )
        named = (file for file in files if isinstance(file, str | Path | RemotePath))
        given = [arrivals.named(self, names[0], file) for file in named]
        yield from runner.ingest_files(self, given, on_records, force)
        for stream in (file for file in files if not isinstance(file, str | Path | RemotePath)):
            yield from runner.ingest_stream(self, names[0], stream)

    def follow_feeds(self, include_manual: bool = False) -> Iterator[Outcome]:
        """Sync the elements that read a feed whose rows have changed, and yield the outcomes.

        Args:
            include_manual: Also sync the elements that have `catch_up: false`.

        Example:
            >>> ingested = list(project.iter_ingest())
            >>> outcomes = list(project.follow_feeds())
        """
        readers = [
            e.name
            for e in self.elements()
            if e.source.intake_tables and (e.catch_up or include_manual)
        ]
        states = self.element_states(*readers) if readers else []
        if stale := [state.name for state in states if state.has_new_input]:
            yield from self.iter_sync(*stale)

    def locate(self, name: str) -> Location:
        """Find a file by the name that dq shows for it. A sensitive feed's files have hidden names.

        Args:
            name: The file's name, as in a result of `ingest`, without a line number or a sheet.

        Returns:
            The file's real path or URL.

        Raises:
            DqError: The file no longer exists.

        Example:
            >>> [result] = project.ingest("orders")
            >>> project.locate(result.file).name
            'b.csv'
        """
        self.ledger()  # which gives a new journal the warehouse's secret
        if not is_file(path := file_names.known(self).locate(name)):
            remedy = (
                "Give the name without a line number or a sheet. "
                "A file that was moved or deleted cannot be found."
            )
            raise UsageError(f"there is no file {name}.", remedy)
        return path

    def accept(self, name: str, origin: str, received_at: datetime | str) -> Ingested:
        """Load a snapshot file that was refused as too small, empty or cut off.

        `ingest(force=True)` loads whatever file has the name by then. This method loads only the
        very bytes that were refused.

        Args:
            name: The feed.
            origin: The `origin` of the file's dead letter.
            received_at: The `received_at` of the file's dead letter.

        Returns:
            The result of loading the file.

        Raises:
            DqError: The file was overwritten or removed, or a later snapshot has been loaded.

        Example:
            After the snapshot feed `prices` has refused an empty file:

            >>> [letter] = project.dead_letters("prices").export()
            >>> project.accept("prices", letter["origin"], letter["received_at"]).outcome
            'landed'
        """
        from dq_assets.ingest.acceptance import accept

        [feed, *_] = matching([name], self.config.intakes, "feed")
        ingested = accept(self, feed, origin, instant(received_at), self.iter_ingest)
        list(self.follow_feeds())
        return ingested

    def dead_letters(
        self,
        *names: str,
        start: Day = None,
        end: Day = None,
        origin: str | None = None,
        received_at: datetime | str | None = None,
    ) -> DeadLetters:
        """Choose some of the open dead letters, which are the rows and records that dq rejected.

        Args:
            names: Feeds, manifest sets or elements, or globs. The default is all of them.
            start: The first day, as a `date` or as text such as `2026-04-27`.
            end: The last day.
            origin: Only the dead letters from files of this name, such as `inbox/orders/a.csv`.
            received_at: Only the dead letters from the file that arrived at this time.

        Returns:
            A `DeadLetters`. Its method `groups()` counts the dead letters by error, and `export()`
            yields each as a dict. `save(path)` writes a file to fix, and `dismiss()` closes them.

        Example:
            >>> letters = project.dead_letters("orders")
            >>> [letter["origin"] for letter in letters.export()]
            ['inbox/orders/a.csv:3']
            >>> letters.save("letters.xlsx")
            1
            >>> letters.dismiss()
            1
        """
        return DeadLetters(self, names, start, end, origin, received_at)

    def replay(
        self, letters: Iterable[Letter] | str | Path, fix: Fix | None = None, dry_run: bool = False
    ) -> list[Replayed | Outcome]:
        """Validate fixed dead letters again, and load the records that are now valid.

        dq then syncs the elements that read those feeds.

        Args:
            letters: What `DeadLetters.export()` yields, or the path of an export that you have
                fixed: a spreadsheet or JSON Lines.
            fix: A function that takes a dead letter's `raw` text. It returns text, a dict, or None
                to skip the dead letter. It cannot be used with a spreadsheet.
            dry_run: Validate the records, and change nothing.

        Returns:
            A `Replayed` for each dead letter, and for each row that was added to a spreadsheet. Its
            `outcome` is `replayed`, `added`, `invalid`, `skipped` or `refused`. The outcomes of the
            syncs come last.

        Example:
            >>> letters = project.dead_letters("orders").export()
            >>> [result] = project.replay(letters, fix=lambda raw: raw.replace(" each", ""))
            >>> result.outcome
            'replayed'
        """
        return list(self.iter_replay(letters, fix, dry_run))

    def iter_replay(
        self, letters: Iterable[Letter] | str | Path, fix: Fix | None = None, dry_run: bool = False
    ) -> Iterator[Replayed | Outcome]:
        """Do a `replay` with the same arguments, and yield each result as soon as it is known.

        Example:
            >>> for result in project.iter_replay(project.dead_letters().export(), dry_run=True):
            ...     print(result.origin, result.outcome)
            inbox/orders/a.csv:3 invalid
        """
        from dq_assets.ingest.replay import replay
        from dq_assets.ingest.sheets.runner import replay_file

        if isinstance(letters, str | Path):
            yield from replay_file(self, Path(letters), fix, dry_run)
        else:
            yield from replay(self, letters, fix, dry_run)
        if not dry_run:
            yield from self.follow_feeds(include_manual=True)
            publish(self)
