"""A project as it was when Dagster loaded it, with its partitions."""

from contextlib import suppress
from datetime import datetime
from functools import cached_property

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.model.deliveries import FeedSummary
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.model.periods import Cadence
from dq_assets.orchestration import freshness
from dq_assets.orchestration.keys import Keys
from dq_assets.project import Config, Project, ProjectReloader, project_name


class LoadedProject:
    """Dagster's definitions stay as they were loaded, while each run and tick uses `current()`.

    `config` is what the definitions were made from. It keeps the `leftovers`, the followed tables
    that the source has dropped and the warehouse still has. Each run loads the definitions anew,
    and Dagster would fail one that has selected an asset which is no longer there.
    """

    def __init__(self, project: Project, key_prefix: str | None) -> None:
        self.project = project  # whose `config` is replaced when a source changes
        self.reloader = ProjectReloader(project)
        self.ledger: dict[str, Entry] = {}
        with suppress(DqError):  # the sensors must still load, to say what cannot be read
            try:
                self.ledger = project.ledger()
            except DqError:
                self.ledger = project.mirrored_ledger()
        self.leftovers = project.gone_tables() & self.ledger.keys()
        self.config = project.config_with(self.leftovers)
        self.names = [*self.config.elements, *self.config.intakes]
        self.keys = Keys.among(self.config, key_prefix)
        self.views = {view.name: view for view in self.config.views}
        self.exports = project.planned_exports(self.config)
        self.warehouse_kind = self.config.warehouse.engine  # the label of our assets in the UI
        self.project_key = self.keys.of(project_name(self.names))
        # A tick costs more with each element, so a large project ticks less often.
        self.tick_seconds = min(max(len(self.config.elements) // 5, 15), 60)
        self.by_cadence: dict[Cadence, list[Element]] = {}
        for element in self.config.elements.values():
            self.by_cadence.setdefault(element.cadence, []).append(element)
        self.starts = {cadence: self._start(cadence) for cadence in self.by_cadence}
        self._rows: dict[str, tuple[FeedSummary, int]] = {}

    def current(self) -> Project:
        """The project as its files are now. Raises if they have a mistake."""
        project, mistake = self.reloader.current()
        if mistake:
            raise mistake
        return project

    def rows_of_intake(self, current: Project, name: str, summary: FeedSummary) -> int:
        """The rows of a feed or manifest set. Counting may be a scan, so its result is kept."""
        if name not in self._rows or self._rows[name][0] != summary:
            self._rows[name] = summary, current.intake_rows(name)
        return self._rows[name][1]

    def knows(self, element: Element) -> bool:
        """Whether Dagster has this element's asset. After an edit it may need reloading."""
        as_loaded = self.config.elements.get(element.name)
        return as_loaded is not None and as_loaded.cadence == element.cadence

    def unloaded_edits(self, current: Project) -> list[str]:
        """The names that `dq.yaml` has added, removed or given another cadence since the load."""
        names = [element.name for element in current.elements() if not self.knows(element)]
        names += current.config.intakes.keys() - self.config.intakes.keys()
        ours, theirs = (
            {(c.name, c.asset) for c in k.values()}
            for k in (self.config.checks, current.config.checks)
        )
        names += {name for name, _ in ours ^ theirs}
        names += {*self.names} - {*current.named()}
        followed = {*self.new_tables(current), *self.gone_tables(current)}
        return [name for name in names if name not in followed]

    def new_tables(self, current: Project) -> list[str]:
        """The followed tables that have no assets yet."""
        return _followed_only_in(current.config, self.config)

    def gone_tables(self, current: Project) -> list[str]:
        """The tables that have assets, and are no longer followed."""
        return _followed_only_in(self.config, current.config)

    def materialization_date(self, element: Element, due_at: datetime, now: datetime) -> datetime:
        """The date that makes the loaded freshness policy follow a lag that begins at `due_at`."""
        windows = freshness.of_element(self.config.elements[element.name])
        return windows.date([(due_at, element.lag)], now)

    def partitions(self, cadence: Cadence) -> dg.TimeWindowPartitionsDefinition:
        """The partitions of elements. A partition's key is its period's label."""
        first = cadence.period_at(self.starts[cadence]).label
        if cadence.every == "hour":
            return dg.HourlyPartitionsDefinition(start_date=first)
        return dg.DailyPartitionsDefinition(start_date=first, timezone=cadence.zone.key)

    @cached_property
    def arrival_days(self) -> dg.TimeWindowPartitionsDefinition:
        """The partitions of feeds and manifest sets. Today is one of them."""
        zone, first_days = self.config.zone, []
        with suppress(DqError):  # as for the ledger
            first_days = [summary.days[0].day for summary in self.project.feed_summaries().values()]
        first = min([self.project.first_seen().astimezone(zone).date(), *first_days])
        return dg.DailyPartitionsDefinition(start_date=str(first), timezone=zone.key, end_offset=1)

    def _start(self, cadence: Cadence) -> datetime:
        """Partitions begin at the first load, so that no earlier day shows as missing."""
        names = [element.name for element in self.by_cadence[cadence]]
        loads = [self.ledger[name].loaded_from for name in names if name in self.ledger]
        return min([cadence.last_closed(self.project.first_seen()).start, *loads])


def _followed_only_in(config: Config, other: Config) -> list[str]:
    followed = (e.name for e in config.elements.values() if e.table and e.table.is_followed)
    return [name for name in followed if name not in other.elements]
