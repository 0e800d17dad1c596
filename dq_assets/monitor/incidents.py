"""Decides what to say when a thing's trouble starts, gets worse and ends: one message a cause."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from dq_assets.model.periods import format_duration
from dq_assets.model.trouble import Alert, Incident, Problem

_STALE = ("failure", "lag")  # two faces of one trouble: the table is not being kept current
_LISTED = 10
_OF = "\x1f"  # in an incident's key, between the cause and the name


def reconcile(
    problems: Iterable[Problem],
    stored: Mapping[str, Incident],
    routes: Collection[str],
    now: datetime,
    project: str,
) -> tuple[dict[str, Incident], list[Alert]]:
    """The incidents that are open now, and the alerts that the change from `stored` calls for.

    `project` sets our paging keys apart from those of others who use the same on-call service.
    """
    told, incidents = dict(_one_by_one(stored)), {}
    news: defaultdict[tuple[str, str, str], dict[str, Problem]] = defaultdict(dict)
    for cause, (route, alike) in _by_cause(problems, told, routes).items():
        headline = _worst(alike).headline
        for problem in sorted(alike, key=lambda problem: problem.level == "error"):
            before = told.get(key := f"{cause}{_OF}{problem.name}")
            incident = before or Incident(
                route, problem.topic, (problem.name,), problem.level, headline, now
            )
            if before is None or (before.level, problem.level) == ("warning", "error"):
                incident = replace(incident, level=problem.level)
                news[route, problem.topic, headline][key] = problem
            incidents[key] = replace(incident, since=min(incident.since, now))
    alerts = []
    for (route, _, headline), new in news.items():
        # What got worse keeps its paging keys, and what is new shares the first of the alert's.
        held = [k for key in new for k, to in incidents[key].paging_keys.items() if to == route]
        keys = list(dict.fromkeys(held)) or [paging_key(project, *sorted(new))]
        for key in (key for key in new if not incidents[key].paging_keys):
            first = {keys[0]: route}
            incidents[key] = replace(incidents[key], headline=headline, paging_keys=first)
        alerts.append(alert_of(route, list(new.values()), keys))
    ended = _hand_over([one for key, one in told.items() if key not in incidents], incidents)
    return incidents, alerts + _recoveries(ended, incidents, now)


def paging_key(*parts: str) -> str:
    """It is the same each time, so that an alert that is sent twice opens one incident."""
    return f"dq-assets-{hashlib.sha256(repr(parts).encode()).hexdigest()[:20]}"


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


def alert_of(route: str, alike: Sequence[Problem], paging_keys: Iterable[str]) -> Alert:
    worst = _worst(alike)
    is_one_remedy = all(problem.remedy == worst.remedy for problem in alike[:_LISTED])
    lines = [
        f"{problem.name}: {problem.detail}" + ("" if is_one_remedy else f" {problem.remedy}")
        for problem in alike[:_LISTED]
    ]
    if len(alike) > _LISTED:
        lines.append(f"And {len(alike) - _LISTED} more; `dq status` lists them.")
    title = f"{_subject([problem.name for problem in alike])}: {worst.headline}"
    cause = f"{worst.headline[0].upper()}{worst.headline[1:].rstrip('.')}."
    body = "\n".join([cause, *lines, worst.remedy] if is_one_remedy else [cause, *lines])
    return Alert(route, worst.level, title[:200], body, paging_keys=tuple(paging_keys))


def _hand_over(gone: Iterable[Incident], still: dict[str, Incident]) -> list[Incident]:
    """Gives the incidents that have ended.

    A table that is stale for another cause has not recovered. Its incident in `still` takes over
    the paging keys, to resolve them later.
    """
    stale = {one.names: key for key, one in still.items() if one.topic in _STALE}
    ended = []
    for incident in gone:
        if incident.topic in _STALE and (key := stale.get(incident.names)):
            keys = still[key].paging_keys | incident.paging_keys
            # With paging keys, a headline is repeated in the recovery, so it must not be 0.4.0's.
            headline = (still[key] if still[key].paging_keys else incident).headline
            still[key] = replace(still[key], headline=headline, paging_keys=keys)
        else:
            ended.append(incident)
    return ended


def _recoveries(
    ended: Iterable[Incident], still: Mapping[str, Incident], now: datetime
) -> list[Alert]:
    """An on-call incident is resolved when the last thing that it covers has recovered."""
    held = {key for incident in still.values() for key in incident.paging_keys}
    groups: defaultdict[tuple[str, str], list[Incident]] = defaultdict(list)
    for incident in ended:
        # One without paging keys is from 0.4.0 or before, when a headline could hold a value.
        was = f"\nIt was: {incident.headline}" if incident.paging_keys else ""
        for route in dict.fromkeys([incident.route, *incident.paging_keys.values()]):
            groups[route, was].append(incident)
    alerts = []
    for (route, was), incidents in groups.items():
        subject = _subject([name for incident in incidents for name in incident.names])
        since = min(incident.since for incident in incidents)
        lasted = (
            f" after {format_duration(now - since)}" if since <= now else ""
        )  # the clock was set back
        keys = {key for one in incidents for key, to in one.paging_keys.items() if to == route}
        title, body = f"{subject}: recovered", f"Recovered{lasted}: {subject}.{was}"
        alerts.append(Alert(route, "recovered", title, body, (), tuple(sorted(keys - held))))
    return alerts


def _subject(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    return ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1} more"
