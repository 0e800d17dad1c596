"""A project as it was when Dagster loaded it."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import TypeVar

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.model.elements import Element
from dq_assets.model.periods import Cadence
from dq_assets.orchestration.keys import Keys, project_name
from dq_assets.orchestration.partitions import first_instant, first_seen, partitions_of
from dq_assets.project import Project
from dq_assets.project.reloader import ProjectReloader

T = TypeVar("T")


class LoadedProject:
    def __init__(self, project: Project, keys: Keys) -> None:
        self.project = project
        self.keys = keys
        self.reloader = ProjectReloader(project)
        self.ledger = _first_readable(project.ledger, project.journal.ledger.all)
        self.by_cadence: dict[Cadence, list[Element]] = {}
        for element in project.elements():
            self.by_cadence.setdefault(element.cadence, []).append(element)
        self.starts: dict[Cadence, datetime] = {
            cadence: first_instant(project, cadence, self.ledger) for cadence in self.by_cadence
        }

    @property
    def tick_seconds(self) -> int:
        """A tick costs more with each element, so a large project ticks less often."""
        return min(max(len(self.project.config.elements) // 5, 15), 60)

    @property
    def kind(self) -> str:
        """The label that the warehouse's assets bear in the UI."""
        return self.project.config.warehouse.engine

    @property
    def project_key(self) -> dg.AssetKey:
        """Of the asset that stands for the project as a whole."""
        return self.keys.of(project_name(self.project.named()))

    def current(self) -> Project:
        """The project as its files are now."""
        project, mistake = self.reloader.current()
        if mistake:
            raise mistake
        return project

    def partitions(self, cadence: Cadence) -> dg.TimeWindowPartitionsDefinition:
        return partitions_of(cadence, self.starts[cadence])

    @cached_property
    def arrival_days(self) -> dg.TimeWindowPartitionsDefinition:
        """The partitions of feeds and manifest sets. Today is one of them."""
        zone = self.project.config.zone
        feed_summaries = _first_readable(self.project.feed_summaries)
        first_attempts = [summary.days[0].day for summary in feed_summaries.values()]
        first = min([first_seen(self.project).astimezone(zone).date(), *first_attempts])
        return dg.DailyPartitionsDefinition(start_date=str(first), timezone=zone.key, end_offset=1)

    def job(self, stem: str, op: dg.OpDefinition, description: str) -> dg.JobDefinition:
        @dg.job(
            name=self.keys.named(stem), executor_def=dg.in_process_executor, description=description
        )
        def job() -> None:
            op()

        return job

    def knows(self, element: Element) -> bool:
        """Whether Dagster has this element's asset. After an edit it may need reloading."""
        loaded = self.project.config.elements.get(element.name)
        return loaded is not None and loaded.cadence == element.cadence


def _first_readable(*reads: Callable[[], dict[str, T]]) -> dict[str, T]:
    """If the warehouse or the journal cannot be read, the sensors must still load, to say so."""
    for read in reads:
        with suppress(DqError):
            return read()
    return {}
