"""What the journal keeps about the files of feeds and manifest sets."""

from collections.abc import Collection

from dq_assets.journal import Journal, Namespace
from dq_assets.journal.store import StateStore
from dq_assets.model.feeds import FailedFile, Receipt, UnusableFile


class IntakeJournal:
    def __init__(self, journal: Journal) -> None:
        # Receipts reveal a warehouse restored from a backup, so they must not be stored in it.
        self.receipts = Namespace(StateStore(journal.folder), "receipts", Receipt)
        self.failed = Namespace(journal.store, "failed_files", FailedFile)
        self.unusable = Namespace(journal.store, "unusable_files", UnusableFile)
        # The number of deliveries that were dated to a future day, because a clock was fast.
        self.premature = Namespace(journal.store, "premature_days", int)

    def forget(self, names: Collection[str]) -> None:
        """Deletes the receipts of dropped tables, so that their files are not reported lost."""
        self.receipts.put({}, [key for key, r in self.receipts.all().items() if r.name in names])
