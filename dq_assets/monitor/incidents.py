"""Decides what to say: one message per cause when it starts, gets worse and ends."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from dq_assets.model.periods import spell
from dq_assets.model.trouble import Alert, Incident, Problem

_STALE = ("failure", "lag")  # two faces of one trouble: the table is not being kept current
_LISTED = 10


def reconcile(
    problems: Iterable[Problem],
    told: Mapping[str, Incident],
    routes: Collection[str],
    now: datetime,
) -> tuple[dict[str, Incident], list[Alert]]:
    """The incidents that are open now, and the alerts that the change from `told` calls for."""
    incidents: dict[str, Incident] = {}
    news: defaultdict[tuple[str, str, str], list[Problem]] = defaultdict(list)
    for key, (route, alike) in _by_cause(problems, told, routes).items():
        worst = min(alike, key=lambda problem: problem.level != "error")
        names = tuple(problem.name for problem in alike)
        before = told.get(key)
        incident = before or Incident(route, worst.topic, names, worst.level, worst.headline, now)
        if before is None or (before.level, worst.level) == ("warning", "error"):
            incident = replace(incident, level=worst.level)
            news[route, worst.topic, worst.headline] += alike
        incidents[key] = replace(incident, names=tuple(dict.fromkeys(incident.names + names)))
    alerts = [_start(route, alike) for (route, *_), alike in news.items()]
    return incidents, alerts + _recoveries(told, incidents, now)


def _by_cause(
    problems: Iterable[Problem], told: Mapping[str, Incident], routes: Collection[str]
) -> dict[str, tuple[str, list[Problem]]]:
    # What is still catching up after a failure has not yet recovered from it.
    failed = {name: key for key, i in told.items() if i.topic == "failure" for name in i.names}
    problems = list(problems)
    stale = {problem.name for problem in problems if problem.topic in _STALE}
    groups: dict[str, tuple[str, list[Problem]]] = {}
    for problem in problems:
        route = problem.owner if problem.owner and problem.owner in routes else "default"
        key = f"{route} {problem.topic} {problem.cause}"
        if problem.topic == "lag":
            key = failed.get(problem.name, key)
        if route in routes and not (problem.topic == "overdue" and problem.name in stale):
            groups.setdefault(key, (route, []))[1].append(problem)
    return groups


def _start(route: str, alike: Sequence[Problem]) -> Alert:
    worst = min(alike, key=lambda problem: problem.level != "error")
    lines = [f"{problem.name}: {problem.detail}" for problem in alike[:_LISTED]]
    if len(alike) > _LISTED:
        lines.append(f"And {len(alike) - _LISTED} more; `dq status` lists them.")
    title = f"{_subject([problem.name for problem in alike])}: {worst.headline}"
    cause = f"{worst.headline[0].upper()}{worst.headline[1:].rstrip('.')}."
    return Alert(route, worst.level, title[:200], "\n".join([cause, *lines, worst.remedy]))


def _recoveries(
    told: Mapping[str, Incident], still: Mapping[str, Incident], now: datetime
) -> list[Alert]:
    stale = {name for i in still.values() if i.topic in _STALE for name in i.names}
    ended: defaultdict[tuple[str, str], list[Incident]] = defaultdict(list)
    for key, incident in told.items():
        goes_on = incident.topic in _STALE and not stale.isdisjoint(incident.names)
        if key not in still and not goes_on:
            ended[incident.route, incident.headline].append(incident)
    alerts = []
    for (route, headline), incidents in ended.items():
        subject = _subject([name for incident in incidents for name in incident.names])
        lasted = spell(now - min(now, *(incident.since for incident in incidents)))
        body = f"Recovered after {lasted}: {subject}.\nIt was: {headline}"
        alerts.append(Alert(route, "recovered", f"{subject}: recovered", body))
    return alerts


def _subject(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
