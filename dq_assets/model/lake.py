"""The lake: where it is, which tables it has, and what was last published."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Literal

from dq_assets.model.elements import Element


@dataclass(frozen=True)
class Lake:
    location: str  # an absolute path, or an s3:// URL
    retention: timedelta  # of old versions

    @property
    def folder(self) -> Path | None:
        return None if self.location.startswith("s3://") else Path(self.location)


@dataclass(frozen=True)
class LakeTable:
    name: str
    kind: Literal["view", "link", "history", "intake", "ledger"]
    elements: tuple[Element, ...] = ()  # whose proofs it rests on


@dataclass(frozen=True)
class LakeVersion:
    """A table's newest version. The journal stores it, so a change needs a migration."""

    version: int
    period: str
    verified_at: datetime | None
    rows: int
