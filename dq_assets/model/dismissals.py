"""The report of dismissing dead letters, or of undoing that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from dq_assets.model.outcomes import Sample
from dq_assets.model.plurals import count


@dataclass(frozen=True)
class FileLetters:
    """How many dead letters of one file and day were chosen. An element's have no file."""

    name: str
    file: str
    day: date
    count: int


@dataclass(frozen=True)
class Dismissal:
    """The dead letters that were dismissed or reopened, or that a dry run would change.

    Attributes:
        files: The dead letters, counted by file.
        samples: The first few dead letters. They have no values if their feed is sensitive.
        left: How many dismissed dead letters could not be reopened, for each reason.
    """

    is_undo: bool
    is_dry_run: bool
    files: Sequence[FileLetters] = ()
    samples: Sequence[Sample] = ()
    left: Mapping[str, int] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return sum(file.count for file in self.files)

    def __str__(self) -> str:
        letters = count(self.count, "dead letter")
        sentences = [f"{'Reopened' if self.is_undo else 'Dismissed'} {letters}."]
        if self.is_dry_run:
            verb = "reopen" if self.is_undo else "dismiss"
            sentences = [f"This would {verb} {letters}. Nothing was changed."]
        sentences += [f"{n:,} cannot be reopened: {why}." for why, n in self.left.items()]
        return " ".join(sentences)
