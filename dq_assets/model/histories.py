"""The results of `dq drop --history` and `dq rekey`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from dq_assets.model.elements import HISTORY_SUFFIX

# With an element's name, the setting that marks its history as one of very long values.
LONG_VERSIONS = "long versions of "


@dataclass(frozen=True)
class PastColumn:
    """A column that a table's history has, and that `dq.yaml` no longer declares."""

    table: str
    column: str

    def __str__(self) -> str:
        return f"{self.table}{HISTORY_SUFFIX}.{self.column}"


@dataclass(frozen=True)
class DroppedHistory:
    """The report of `dq drop --history`.

    Attributes:
        tables: The tables that were dropped.
        columns: The columns that were erased from histories.
        unreached: The places that dq writes to and could not erase. They may still have the values.
    """

    tables: Sequence[str]
    columns: Sequence[PastColumn]
    unreached: Sequence[str]

    def __str__(self) -> str:
        lines = [f"Dropped {', '.join(self.tables)}."] if self.tables else []
        lines += [f"Erased {column}." for column in self.columns]
        lines += [f"Not reached: {place}" for place in self.unreached]
        if self.unreached:
            return "\n".join([*lines, "Fix the cause, and run the command again."])
        return "\n".join(
            [
                *lines,
                "No copy that dq writes has the values any more. Your backups may still have them.",
            ]
        )


@dataclass(frozen=True)
class EarlierKey:
    """A key that the older versions of one history have."""

    history: str
    key: str  # its columns, their types and the source's table, as far as they are known
    until: datetime | None  # None if the history has not been synced since the change
    is_same: bool  # whether `dq rekey --same` was given

    def __str__(self) -> str:
        until = f"until {self.until:%Y-%m-%d %H:%M}" if self.until else "until its last sync"
        return f"{self.history}  {self.key}  {until}{'  (same values)' if self.is_same else ''}"
