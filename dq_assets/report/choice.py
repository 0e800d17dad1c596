"""Which tables, feeds and days a report is about."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from zoneinfo import ZoneInfo

from dq_assets.config import Config
from dq_assets.config.mistakes import suggest_name
from dq_assets.errors import UsageError
from dq_assets.model.troubles import Trouble
from dq_assets.report.days import Calendar
from dq_assets.runtime.context import matching

_USUAL_DAYS = 90
_FEWEST_DAYS = 7


@dataclass(frozen=True)
class Choice:
    """What `dq report` is asked for. By default that is everything, over the last 90 days."""

    names: tuple[str, ...] = ()
    owner: str | None = None
    start: date | None = None
    end: date | None = None

    def __str__(self) -> str:
        owned = f"owned by {self.owner}" if self.owner else ""
        return ", ".join(filter(None, [*self.names, owned]))

    def tables(self, config: Config, leftovers: Collection[str]) -> set[str]:
        """The chosen tables and feeds. The name or owner of a column or check chooses its table."""
        table_of = {name: element.synced_with for name, element in config.elements.items()}
        table_of |= {name: name for name in [*config.intakes, *leftovers]}
        chosen = {table_of[name] for name in matching(self.names, table_of, "table or feed")}
        if self.owner is None:
            return chosen
        owned = _owned(config, table_of)
        if self.owner not in owned:
            raise UsageError(
                f"nothing in dq.yaml has the owner {self.owner!r}.", suggest_name(self.owner, owned)
            )
        return chosen & owned[self.owner]

    def troubles(self, troubles: Iterable[Trouble], tables: Collection[str]) -> list[Trouble]:
        """Those of the chosen tables, and of the project as a whole, which concern them all."""
        return [trouble for trouble in troubles if not trouble.table or trouble.table in tables]

    def calendar(self, today: date, oldest: date, zone: ZoneInfo) -> Calendar:
        """The chosen days, without those yet to come, or long before the `oldest` that has data."""
        end = min(self.end or today, today)
        if end.year < 1971:
            raise UsageError(
                f"{end} is too early: dq has no records from then.", "Name a later day."
            )
        if self.start and self.start > end:
            raise UsageError(
                f"the first day, {self.start}, is after the last day, {end}.",
                "Name an earlier first day.",
            )
        start = self.start or end - timedelta(days=_USUAL_DAYS - 1)
        return Calendar(max(start, min(oldest, end - timedelta(days=_FEWEST_DAYS - 1))), end, zone)


def _owned(config: Config, table_of: Mapping[str, str]) -> dict[str, set[str]]:
    """The tables and feeds of each owner."""
    table_of = {**table_of, **{view.name: view.anchor.name for view in config.views}}
    pairs = [(element.owner, name) for name, element in config.elements.items()]
    pairs += [(intake.inbox.owner, name) for name, intake in config.intakes.items()]
    pairs += [(check.owner, check.asset) for check in config.checks.values()]
    owned: dict[str, set[str]] = {}
    for owner, name in pairs:
        if owner:
            owned.setdefault(owner, set()).add(table_of.get(name, name))
    return owned
