"""Periods as Dagster partitions. A partition's key is its period's label."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.model.ledger import Entry
from dq_assets.model.periods import Cadence
from dq_assets.project import Project

_FIRST_SEEN = "(first seen by Dagster)"


def first_seen(project: Project) -> datetime:
    """Before anything is loaded, every process must still agree on where partitions begin."""
    with suppress(DqError):  # dq_watch tells of a journal that cannot be used
        project.journal.record_first_attempts([_FIRST_SEEN], project.now())
        return project.journal.first_attempts.all()[_FIRST_SEEN]
    return project.now()


def first_instant(project: Project, cadence: Cadence, ledger: Mapping[str, Entry]) -> datetime:
    """Where the partitions begin: at the first load, so that no earlier day shows as missing."""
    elements = project.config.elements
    loads = [
        entry.loaded_from
        for name, entry in ledger.items()
        if name in elements and elements[name].cadence == cadence
    ]
    return min([cadence.last_closed(first_seen(project)).start, *loads])


def partitions_of(cadence: Cadence, start: datetime) -> dg.TimeWindowPartitionsDefinition:
    first = cadence.period_at(start).label
    if cadence.every == "hour":
        return dg.HourlyPartitionsDefinition(start_date=first)
    return dg.DailyPartitionsDefinition(start_date=first, timezone=cadence.zone.key)
