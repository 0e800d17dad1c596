"""What `dq forget` has done."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dq_assets.model.outcomes import Failed


@dataclass(frozen=True)
class Erasure:
    """It has counts and names, and no key."""

    is_dry_run: bool
    erased: Mapping[str, int]  # rows, by table
    kept: Mapping[str, int]  # current rows by element, which its source still has
    unreached: Sequence[str]  # the places that may still have the keys' data
    failures: Sequence[Failed]  # of the syncs that came first

    def __str__(self) -> str:
        verb = "Would erase" if self.is_dry_run else "Erased"
        lines = [f"{verb} {rows:,} from {table}." for table, rows in self.erased.items()]
        lines = lines or ["Nothing was found to erase."]
        if self.kept:
            names = ", ".join(list(self.kept)[:10]) + (" and more" if len(self.kept) > 10 else "")
            when = "the last sync" if self.is_dry_run or self.failures else "now"
            lines.append(
                f"Current rows stay in {names}, since the source has them as of {when}. "
                "Delete or blank them there, and forget the keys again."
            )
        return "\n".join([*lines, "Out of reach:", *(f"  {place}" for place in self.unreached)])
