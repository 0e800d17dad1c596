"""The messages that close incidents. Each names what has ended, and what is still open."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Literal

from dq_assets.model.periods import format_duration
from dq_assets.model.problems import Alert, Incident

_LISTED = 10

# Whether nothing is left open on an incident's table, or something is, or nothing has recovered.
Ending = Literal["whole", "in part", "silent"]


def recoveries(
    ended: Iterable[Incident],
    ongoing: Mapping[str, Incident],
    judged: Collection[str],
    now: datetime,
) -> list[Alert]:
    """An on-call incident is resolved when the last asset that it covers has recovered.

    A notice has not recovered, and neither has what a check found before it was taken out of the
    project. Those are only resolved. `judged` are the checks that the project has.
    """
    held = {key for incident in ongoing.values() for key in incident.paging_keys}
    still_open = [incident for incident in ongoing.values() if not incident.is_notice]
    in_trouble = set(map(_table, still_open))
    groups: defaultdict[tuple[str, Ending], list[Incident]] = defaultdict(list)
    for incident in ended:
        ending: Ending = "in part" if _table(incident) in in_trouble else "whole"
        if incident.is_notice or (incident.check and incident.check not in judged):
            ending = "silent"
        for route in dict.fromkeys([incident.route, *incident.paging_keys.values()]):
            groups[route, ending].append(incident)
    alerts = []
    for (route, ending), incidents in groups.items():
        keys = {key for i in incidents for key, to in i.paging_keys.items() if to == route}
        if (resolved := tuple(sorted(keys - held))) or ending != "silent":
            title, body = _message(ending, incidents, still_open, now)
            alerts.append(Alert(route, "recovered", title, body, (), resolved, ending == "silent"))
    return alerts


def _message(
    ending: Ending, ended: Sequence[Incident], still_open: Sequence[Incident], now: datetime
) -> tuple[str, str]:
    """The title and the body."""
    subject = subject_of([incident.name for incident in ended])
    since = min(incident.since for incident in ended)
    is_clock_set_back = since > now
    lasted = "" if is_clock_set_back else f" after {format_duration(now - since)}"
    if ending == "silent":
        return (
            f"{subject}: closed",
            "This alert was only a notice, or its check was removed from dq.yaml.",
        )
    if ending == "whole":
        was = list(dict.fromkeys(f"It was: {incident.headline}" for incident in ended))
        return f"{subject}: recovered", "\n".join([f"Recovered{lasted}: {subject}.", *listed(was)])
    tables = dict.fromkeys(map(_table, ended))
    others = [incident for incident in still_open if _table(incident) in tables]
    count = "1 problem is" if len(others) == 1 else f"{len(others):,} problems are"
    lines = [f"Ended{lasted}:", *_lines(ended), "Still open:", *_lines(others)]
    return f"{subject_of(list(tables))}: {count} still open", "\n".join(lines)


def _table(incident: Incident) -> str:
    return incident.table or incident.name


def _lines(incidents: Sequence[Incident]) -> list[str]:
    return listed([f"{i.name}: {i.headline.rstrip('.')}. {i.detail}".strip() for i in incidents])


def listed(lines: list[str]) -> list[str]:
    """The first few lines of a list in a message, and a count of the rest."""
    more = len(lines) - _LISTED
    return [*lines[:_LISTED], f"And {more} more; `dq status` lists them."] if more > 0 else lines


def subject_of(names: Sequence[str]) -> str:
    """The names for a title: all of a few, or else the first and a count."""
    names = list(dict.fromkeys(names))
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
