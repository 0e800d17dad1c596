"""The messages that close incidents. Each names what has ended, and what is still open."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from dq_assets.model.periods import format_duration
from dq_assets.model.problems import Alert, Incident

_LISTED = 10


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
    still_open: defaultdict[tuple[str, ...], list[Incident]] = defaultdict(list)
    for incident in (incident for incident in ongoing.values() if not incident.is_notice):
        still_open[incident.names].append(incident)
    groups: defaultdict[tuple[str, str, bool, bool], list[Incident]] = defaultdict(list)
    for incident in ended:
        is_silent = incident.is_notice or (incident.check != "" and incident.check not in judged)
        for route in dict.fromkeys([incident.route, *incident.paging_keys.values()]):
            groups[route, _headline(incident), incident.names in still_open, is_silent].append(
                incident
            )
    alerts = []
    for (route, _, _, is_silent), incidents in groups.items():
        keys = {key for i in incidents for key, to in i.paging_keys.items() if to == route}
        others = [
            other
            for names in {i.names: 0 for i in incidents}
            for other in still_open.get(names, ())
        ]
        title, body = _closed(incidents) if is_silent else _recovered(incidents, others, now)
        resolved = tuple(sorted(keys - held))
        if resolved or not is_silent:
            alerts.append(Alert(route, "recovered", title, body, (), resolved, is_silent))
    return alerts


def _recovered(
    ended: Sequence[Incident], still_open: Sequence[Incident], now: datetime
) -> tuple[str, str]:
    subject = subject_of([name for incident in ended for name in incident.names])
    since = min(incident.since for incident in ended)
    is_clock_set_back = since > now
    lasted = "" if is_clock_set_back else f" after {format_duration(now - since)}"
    if not still_open:
        was = f"\nIt was: {_headline(ended[0])}" if _headline(ended[0]) else ""
        return f"{subject}: recovered", f"Recovered{lasted}: {subject}.{was}"
    count = "1 problem is" if len(still_open) == 1 else f"{len(still_open):,} problems are"
    lines = [f"Ended{lasted}:", *_lines(ended), "Still open:", *_lines(still_open)]
    return f"{subject}: {count} still open", "\n".join(lines)


def _closed(incidents: Sequence[Incident]) -> tuple[str, str]:
    subject = subject_of([name for incident in incidents for name in incident.names])
    return f"{subject}: closed", "It was a notice, or its check was taken out of dq.yaml."


def _lines(incidents: Sequence[Incident]) -> list[str]:
    lines = [
        f"- {i.names[0]}: {_headline(i).rstrip('.') or i.topic}. {i.detail}".strip()
        for i in incidents[:_LISTED]
    ]
    more = len(incidents) - _LISTED
    return [*lines, f"- And {more:,} more; `dq status` lists them."] if more > 0 else lines


def _headline(incident: Incident) -> str:
    """0.4.0 stored no paging keys, and its headlines may quote data."""
    return incident.headline if incident.paging_keys else ""


def subject_of(names: Sequence[str]) -> str:
    """The names for a title: all of a few, or else the first and a count."""
    names = list(dict.fromkeys(names))
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
