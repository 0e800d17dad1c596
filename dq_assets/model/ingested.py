"""The results of ingesting a file, and of replaying a dead letter."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from dq_assets.model.lines import LeftOut, left_out_sentence
from dq_assets.model.outcomes import Failure, Validity

NOTHING_NEW = "It brings no new record."  # a note of a file that is not the day's delivery


@dataclass(frozen=True)
class Ingested:
    """The result of ingesting one file. `str(ingested)` is the line that `dq ingest` prints.

    Attributes:
        name: The feed or manifest set.
        file: The file's name.
        outcome: `landed` if the file was loaded, `known` if there was nothing to load from it, and
            `waiting` if it is still being written. `rejected` is an invalid manifest. `refused` is
            a file of which nothing was loaded; dq tries it again when the file or its feed is
            edited. `no_schema` is a file that matches no feed. `failed` is an error, such as a full
            disk. `replayed` is a spreadsheet of mended dead letters.
        validity: How many records were valid, and how many became dead letters.
        failure: The cause and the remedy, if the file was rejected or refused, or failed.
    """

    name: str
    file: str
    outcome: Literal[
        "landed", "known", "waiting", "rejected", "refused", "no_schema", "failed", "replayed"
    ]
    validity: Validity | None = None
    failure: Failure | None = None
    invalid_records: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of a manifest
    notes: tuple[str, ...] = ()  # sentences on what it repeats, replaces or resolves
    error: Exception | None = field(default=None, compare=False, repr=False)  # if it failed
    left_out: tuple[LeftOut, ...] = ()  # the lines that neither landed nor are dead letters

    @property
    def is_finding(self) -> bool:
        is_short = self.validity is not None and not self.validity.passed
        return is_short or self.outcome in ("rejected", "refused", "no_schema")

    def __str__(self) -> str:
        outcome = {
            "known": "already ingested",
            "replayed": "a sheet of dead letters",
            "waiting": "still being written; it is taken once it is complete",
            "no_schema": "no feed claims it, so it is a dead letter",
        }.get(self.outcome, self.outcome)
        validity = None if self.outcome == "replayed" else self.validity  # its note has the counts
        detail = self.failure.message if self.failure else validity
        sentences = [str(detail or ""), left_out_sentence(self.left_out), *self.notes]
        stop = ":" if self.outcome in ("refused", "failed") else "."  # its cause follows
        return " ".join([f"{self.file}: {outcome}{stop}", *filter(None, sentences)])


@dataclass(frozen=True)
class Replayed:
    """The result of replaying one dead letter, or of one row that was added to a spreadsheet.

    Attributes:
        id: The dead letter's id.
        name: The feed or manifest set.
        outcome: `replayed` or `added` if the record was loaded, and `invalid` if it still breaks a
            rule. `skipped` if there was nothing to do, and `refused` if it cannot be replayed.
        errors: Why the record was not loaded.
    """

    id: str
    name: str
    outcome: Literal["replayed", "added", "invalid", "skipped", "refused"]
    errors: tuple[str, ...] = ()
    origin: str = ""  # its file and line


def replay_summary(counts: Counter[str], dry_run: bool = False) -> str:
    """Words the numbers of a replay's results, given by their outcome."""
    added = f"{counts['added']:,} added, " if counts["added"] else ""
    return (
        f"{counts['replayed']:,} {'would be replayed' if dry_run else 'replayed'}, {added}"
        f"{counts['invalid']:,} still invalid, {counts['refused']:,} cannot be replayed, "
        f"{counts['skipped']:,} skipped."
    )
