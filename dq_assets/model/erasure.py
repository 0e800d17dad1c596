"""What `dq forget` has done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dq_assets.model.outcomes import Failed, Failure


@dataclass(frozen=True)
class Erasure:
    """The report of one erasure. It holds counts and table names, and never a key."""

    is_dry_run: bool
    erased: Mapping[str, int]  # rows, by table
    kept: Mapping[str, int]  # current rows by element, which its source still has
    unreached: Sequence[str]  # the places that may still have the keys' data
    failures: Sequence[Failed]  # of the syncs that came first
    stale_copy: Failure | None  # why the published copy could not be replaced

    def __str__(self) -> str:
        verb = "Would erase" if self.is_dry_run else "Erased"
        lines = [f"{verb} {rows:,} from {table}." for table, rows in self.erased.items()]
        lines = lines or [f"Nothing was found to erase{' yet' if self.is_dry_run else ''}."]
        names = ", ".join(list(self.kept)[:10]) + (" and more" if len(self.kept) > 10 else "")
        if self.kept and self.is_dry_run:
            lines.append(
                f"As of the last sync, current rows are in {names}. A real run syncs first, "
                "and also erases those that the source has lost or changed."
            )
        elif self.kept:
            lines.append(
                f"Current rows stay in {names}, since the source has them as of the last sync. "
                "Delete or blank them there, and forget the keys again."
            )
        if self.stale_copy:
            lines.append(f"The published copy still has the data: {self.stale_copy.cause}")
        return "\n".join([*lines, "Out of reach:", *(f"  {place}" for place in self.unreached)])
