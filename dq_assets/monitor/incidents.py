"""Turns problems into alerts: one for each cause when it starts, gets worse and ends.

An incident is a problem of one asset that has been alerted. A paging key identifies an incident at
an on-call service, and the incidents that were alerted together share one.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from dq_assets.model.problems import OVERDUE, Alert, Incident, Problem, Verdicts
from dq_assets.monitor.recoveries import listed, recoveries, subject_of

_STALE = ("failure", "lag")  # both topics mean that the table is not being kept current
_SEPARATOR = "\x1f"  # in an incident's key, between the cause and the name


def reconcile(
    verdicts: Verdicts,
    stored: Mapping[str, Incident],
    routes: Collection[str],
    now: datetime,
    project: str,
) -> tuple[dict[str, Incident], list[Alert]]:
    """Return the open incidents, and the alerts that the change from `stored` calls for.

    `project` sets our paging keys apart from those of others who use the same on-call service.
    """
    problems = verdicts.problems
    # What a check has found is taken to go on for as long as that check cannot judge.
    incidents = {key: old for key, old in stored.items() if old.check in verdicts.unknown}
    to_alert: defaultdict[tuple[str, str, str], dict[str, Problem]] = defaultdict(dict)
    for cause, (route, alike) in _by_cause(problems, stored, routes).items():
        headline = _worst(alike).headline
        for problem in sorted(alike, key=lambda problem: problem.level == "error"):
            before = stored.get(key := f"{cause}{_SEPARATOR}{problem.name}")
            incident = before or Incident(
                route, problem.topic, problem.name, problem.level, headline, now
            )
            if before is None or (before.level, problem.level) == ("warning", "error"):
                incident = replace(incident, level=problem.level)
                to_alert[route, problem.topic, headline][key] = problem
            incidents[key] = replace(
                incident,
                since=min(incident.since, now),
                detail=problem.detail,
                table=problem.table,
                check=problem.check,
                is_notice=problem.is_notice,
            )
    alerts = []
    for (route, _, _), new in to_alert.items():
        # What got worse keeps its paging keys, and what is new shares the first of the alert's.
        held = [k for key in new for k, to in incidents[key].paging_keys.items() if to == route]
        keys = list(dict.fromkeys(held)) or [paging_key(project, *sorted(new))]
        for key in (key for key in new if not incidents[key].paging_keys):
            incidents[key] = replace(incidents[key], paging_keys={keys[0]: route})
        alerts.append(alert_of(route, list(new.values()), keys))
    ended = _ended([old for key, old in stored.items() if key not in incidents], incidents)
    # Recoveries go first, so that the last message is of what is still wrong.
    return incidents, recoveries(ended, incidents, verdicts.judged, now) + alerts


def paging_key(*parts: str) -> str:
    """A key that depends on `parts` alone, so that an alert sent twice opens one incident."""
    return f"dq-assets-{hashlib.sha256(repr(parts).encode()).hexdigest()[:20]}"


def _by_cause(
    problems: Sequence[Problem], stored: Mapping[str, Incident], routes: Collection[str]
) -> dict[str, tuple[str, list[Problem]]]:
    """Group the problems, each group with its route."""
    # An element that is still catching up after a failure has not yet recovered from it.
    failed = {
        incident.name: key.partition(_SEPARATOR)[0]
        for key, incident in stored.items()
        if incident.topic == "failure"
    }
    stale = {problem.name for problem in problems if problem.topic in _STALE}
    groups: dict[str, tuple[str, list[Problem]]] = {}
    for problem in problems:
        route = problem.owner if problem.owner and problem.owner in routes else "default"
        key = f"{route} {problem.topic} {problem.cause}".replace(_SEPARATOR, " ")
        if problem.topic == "lag":
            key = failed.get(problem.name, key)
        is_new = f"{key}{_SEPARATOR}{problem.name}" not in stored
        if route in routes and not (problem.topic == OVERDUE and problem.name in stale and is_new):
            groups.setdefault(key, (route, []))[1].append(problem)
    return groups


def _worst(alike: Sequence[Problem]) -> Problem:
    return min(alike, key=lambda problem: (problem.level != "error", problem.topic == "lag"))


def alert_of(route: str, alike: Sequence[Problem], paging_keys: Iterable[str]) -> Alert:
    worst = _worst(alike)
    is_one_remedy = all(problem.remedy == worst.remedy for problem in alike)
    lines = [
        f"{problem.name}: {problem.detail}" + ("" if is_one_remedy else f" {problem.remedy}")
        for problem in alike
    ]
    lines = listed(lines)
    title = f"{subject_of([problem.name for problem in alike])}: {worst.headline}"
    cause = f"{worst.headline[0].upper()}{worst.headline[1:].rstrip('.')}."
    body = "\n".join([cause, *lines, worst.remedy] if is_one_remedy else [cause, *lines])
    return Alert(route, worst.level, title[:200], body, paging_keys=tuple(paging_keys))


def _ended(gone: Iterable[Incident], ongoing: dict[str, Incident]) -> list[Incident]:
    """Return those of the `gone` incidents that have really ended.

    A table that is stale for another cause has not recovered. Its open incident takes over
    the paging keys, to resolve them later.
    """
    stale = {other.name: key for key, other in ongoing.items() if other.topic in _STALE}
    ended = []
    for incident in gone:
        if incident.topic in _STALE and (key := stale.get(incident.name)):
            keys = ongoing[key].paging_keys | incident.paging_keys
            ongoing[key] = replace(ongoing[key], paging_keys=keys)
        else:
            ended.append(incident)
    return ended
