"""Decides what to say when a thing's trouble starts, gets worse and ends: one message a cause."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from dq_assets.model.periods import spell
from dq_assets.model.trouble import Alert, Incident, Problem

_STALE = ("failure", "lag")  # two faces of one trouble: the table is not being kept current
_LISTED = 10
_OF = "\x1f"  # in an incident's key, between the cause and the name


def reconcile(
    problems: Iterable[Problem],
    stored: Mapping[str, Incident],
    routes: Collection[str],
    now: datetime,
) -> tuple[dict[str, Incident], list[Alert]]:
    """The incidents that are open now, and the alerts that the change from `stored` calls for."""
    told, incidents = dict(_one_by_one(stored)), {}
    news: defaultdict[tuple[str, str, str], list[Problem]] = defaultdict(list)
    for cause, (route, alike) in _by_cause(problems, told, routes).items():
        headline = _worst(alike).headline
        for problem in sorted(alike, key=lambda problem: problem.level == "error"):
            before = told.get(key := f"{cause}{_OF}{problem.name}")
            incident = before or Incident(
                route, problem.topic, (problem.name,), problem.level, headline, now
            )
            if before is None or (before.level, problem.level) == ("warning", "error"):
                incident = replace(incident, level=problem.level)
                news[route, problem.topic, headline].append(problem)
            incidents[key] = incident
    alerts = [_start(route, alike) for (route, *_), alike in news.items()]
    return incidents, alerts + _recoveries(told, incidents, now)


def _one_by_one(stored: Mapping[str, Incident]) -> Iterator[tuple[str, Incident]]:
    """Up to 0.2.0, all the things with one cause were stored as one incident."""
    for key, incident in stored.items():
        for name in incident.names:
            yield f"{key.partition(_OF)[0]}{_OF}{name}", replace(incident, names=(name,))


def _by_cause(
    problems: Iterable[Problem], told: Mapping[str, Incident], routes: Collection[str]
) -> dict[str, tuple[str, list[Problem]]]:
    # What is still catching up after a failure has not yet recovered from it.
    failed = {i.names[0]: key.partition(_OF)[0] for key, i in told.items() if i.topic == "failure"}
    problems = list(problems)
    stale = {problem.name for problem in problems if problem.topic in _STALE}
    groups: dict[str, tuple[str, list[Problem]]] = {}
    for problem in problems:
        route = problem.owner if problem.owner and problem.owner in routes else "default"
        key = f"{route} {problem.topic} {problem.cause}".replace(_OF, " ")
        if problem.topic == "lag":
            key = failed.get(problem.name, key)
        if route in routes and not (problem.topic == "overdue" and problem.name in stale):
            groups.setdefault(key, (route, []))[1].append(problem)
    return groups


def _worst(alike: Sequence[Problem]) -> Problem:
    return min(alike, key=lambda problem: (problem.level != "error", problem.topic == "lag"))


def _start(route: str, alike: Sequence[Problem]) -> Alert:
    worst = _worst(alike)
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
