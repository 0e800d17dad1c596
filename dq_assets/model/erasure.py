"""What `dq forget` has done."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from dq_assets.model.outcomes import Failed
from dq_assets.model.plurals import count

_LISTED = 10  # tables in one sentence


@dataclass(frozen=True)
class Erasure:
    """The report of one erasure. It holds counts and table names, and never a key.

    Attributes:
        is_dry_run: Whether this was a dry run. The counts are then as of the last sync.
        erased: How many rows were erased, by table.
        kept: How many current rows have the keys, by element. These rows stay, because the source
            still has them.
        linked_kept: How many current rows link to the keys, or once did, by table.
        linked_past: If `linked` was not set, how many more rows it would erase, by table.
        unreached: The places that dq writes to and could not erase. They may still have the data.
        advice: The places that dq can never erase, such as backups.
        failures: The failures of the syncs that ran before the erasure.
    """

    is_dry_run: bool
    erased: Mapping[str, int]
    kept: Mapping[str, int]
    linked_kept: Mapping[str, int]
    linked_past: Mapping[str, int]
    unreached: Sequence[str]
    advice: Sequence[str]
    failures: Sequence[Failed]

    @property
    def exit_code(self) -> int:
        """The exit code of `dq forget`.

        It is 3 if any place is `unreached`. Otherwise it is 1 if `kept` or `linked_past` has any
        rows, and 0 if not. A dry run always has 0, since it does not ask the source.
        """
        if self.is_dry_run:
            return 0
        return 3 if self.unreached else 1 if self.kept or self.linked_past else 0

    @property
    def reasons(self) -> list[str]:
        """Why the keys are not wholly forgotten, and what to do. Empty if `exit_code` is 0."""
        return list(self._open_points()) if self.exit_code else []

    def __str__(self) -> str:
        verb = "Would erase" if self.is_dry_run else "Erased"
        lines = [
            f"{verb} {count(rows, 'row')} from {table}." for table, rows in self.erased.items()
        ]
        lines = lines or [f"Nothing was found to erase{' yet' if self.is_dry_run else ''}."]
        if self.linked_kept:
            state = "are current" if self.is_dry_run else "stay, since the source has them"
            lines.append(f"Linked rows {state}: {_counted(self.linked_kept)}.")
        lines += self._open_points()
        if self.is_dry_run and (self.kept or self.linked_kept):
            lines.append("A real run syncs first, and also erases what the source has deleted.")
        return "\n".join(
            [*lines, "Also remove the data from:", *(f"  {place}" for place in self.advice)]
        )

    def _open_points(self) -> Iterator[str]:
        if self.kept and self.is_dry_run:
            yield f"The keys' own rows are current in {_named(list(self.kept))}."
        elif self.kept:
            yield (
                f"Current rows stay in {_named(list(self.kept))}, since the source has them. "
                "Delete them there, and forget the keys again."
            )
        if self.linked_past:
            yield (
                f"Linked rows still have earlier data: {_counted(self.linked_past)}. "
                "Forget the keys with --linked to erase it."
            )
        yield from (f"Not reached: {place}" for place in self.unreached)


def _counted(rows: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} in {table}" for table, count in rows.items())


def _named(names: Sequence[str]) -> str:
    return ", ".join(names[:_LISTED]) + (" and more" if len(names) > _LISTED else "")
