"""What is wrong now: the problems and states of `dq status`, by table, with no row's value."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from dq_assets.checks.state import ElementState, IntakeState
from dq_assets.errors import DqError
from dq_assets.model.feeds import STDIN, UNCLAIMED
from dq_assets.model.problems import Problem
from dq_assets.model.troubles import Trouble
from dq_assets.monitor.survey import Survey
from dq_assets.privacy.disclosure import HIDDEN, WHERE_TO_READ
from dq_assets.report.onsets import Onsets
from dq_assets.runtime.context import ProjectContext

# Among troubles of one level, wrong rows come before missing ones, and those before doubtful ones.
_WORST_FIRST = ("cross-check", "history", "failure", "lag", "expected", "delivery", "validity")
_NAMED = 3  # details of one trouble. The rest are counted
_HIDDEN_NAME = re.compile(r"hidden-[0-9a-f]{16}[^/]*$")  # see `privacy/file_names.py`
_PARTITION_VALUE = re.compile(r"([^/=\s]+)=[^/\n]+(?=/)")


def troubles(context: ProjectContext, survey: Survey) -> list[Trouble]:
    """All that is wrong in a survey, worst first. It reads the journal, and no database."""
    onsets = Onsets(survey, _noted(context))
    groups: dict[tuple[str, str, str], list[Problem]] = {}
    for problem in _with_unalerted(survey, survey.problems()):
        key = (problem.table or problem.name, problem.topic, problem.headline)
        groups.setdefault(key, []).append(problem)
    found = [(alike[0], _trouble(alike, survey, onsets)) for alike in groups.values()]
    return [trouble for _, trouble in sorted(found, key=lambda pair: _rank(*pair))]


def note_onsets(context: ProjectContext, survey: Survey, problems: Sequence[Problem]) -> None:
    """Records when each problem was first seen, for those that have no time of their own."""
    noted, now = _noted(context), context.now()
    keys = {Onsets.key(problem) for problem in _with_unalerted(survey, problems)}
    with suppress(DqError):  # a journal that cannot be used is among the problems
        context.journal.onsets.replace({key: min(noted.get(key, now), now) for key in keys})


def _noted(context: ProjectContext) -> Mapping[str, datetime]:
    with suppress(DqError):
        return context.journal.onsets.all()
    return {}


def _with_unalerted(survey: Survey, problems: Sequence[Problem]) -> list[Problem]:
    """Adds the states that `dq status` shows before any alert is sent of them."""
    told = {p.name for p in problems if p.topic in ("failure", "lag")}
    states: list[ElementState | IntakeState] = [*survey.elements, *survey.intakes]
    return [*problems, *(p for state in states for p in _unalerted(state, state.name in told))]


def _unalerted(state: ElementState | IntakeState, is_told: bool) -> Iterator[Problem]:
    status, found = state.status, []
    if status.failure and not is_told:
        cause, remedy = status.failure.public_cause, status.failure.public_remedy
        found.append(Problem.of(state.asset, "failure", "its last attempt failed", cause, remedy))
    if status.change:
        headline, remedy = "no longer proven", "Run `dq sync`."
        found.append(Problem.of(state.asset, "change", headline, status.change, remedy, "warning"))
    if isinstance(state, ElementState) and status.state == "warn" and not is_told:
        detail = f"It is loaded through {status.last_period}, and not yet compared with its source."
        headline, remedy = "not proven yet", "Run `dq sync`."
        found.append(Problem.of(state.asset, "unproven", headline, detail, remedy, "warning"))
    table = state.asset.synced_with if isinstance(state, ElementState) else state.name
    return (replace(problem, table=table) for problem in found)


def _trouble(alike: Sequence[Problem], survey: Survey, onsets: Onsets) -> Trouble:
    """Sums up the problems of one kind on one table."""
    worst = min(alike, key=lambda p: (p.level != "error", p.name != p.table))
    config, name = survey.config, worst.table or worst.name
    names = list(dict.fromkeys(problem.name for problem in alike))
    columns = () if name in names else tuple(n for n in names if n in config.elements)
    detail, next_step = _detail(alike, worst), worst.remedy
    if name in config.intakes or name == UNCLAIMED:
        detail, next_step = _public_names(detail, next_step, _exposed_files(survey, name))
    since, is_exact = min(filter(None, map(onsets.of, alike)), default=(None, True))
    owners = tuple(dict.fromkeys(p.owner for p in (worst, *alike) if p.owner))
    words = (worst.headline, detail, next_step)
    return Trouble(name, worst.level, *words, owners, since, not is_exact, columns, worst.table)


def _detail(alike: Sequence[Problem], worst: Problem) -> str:
    if worst.name == worst.table and worst.topic in ("failure", "lag"):
        return worst.detail  # its columns only repeat it, each with its own line of dq.yaml
    details = dict.fromkeys(problem.detail for problem in alike)
    if len(details) > 1 and len({problem.name for problem in alike}) > 1:
        details = dict.fromkeys(f"{problem.name}: {problem.detail}" for problem in alike)
    more = [f"And {len(details) - _NAMED:,} more."] if len(details) > _NAMED else []
    return " ".join([*list(details)[:_NAMED], *more])


def _exposed_files(survey: Survey, feed: str) -> list[str]:
    """The files of a sensitive feed that came before it was marked, and so kept their names."""
    states = (state for state in survey.intakes if state.name == feed and state.asset.sensitive)
    files = (delivery.file for state in states for delivery in state.summary.unresolved)
    return [file for file in files if file != STDIN and not _HIDDEN_NAME.search(file)]


def _public_names(detail: str, next_step: str, exposed: Sequence[str]) -> tuple[str, str]:
    """A folder such as `store=Oslo` gives its files' rows a value, so only its name is kept."""
    public = [detail, next_step]
    for file in exposed:
        public = [text.replace(shlex.quote(file), HIDDEN).replace(file, HIDDEN) for text in public]
    public = [_PARTITION_VALUE.sub(r"\1=…", text) for text in public]
    is_cut = public != [detail, next_step] and not next_step.endswith(WHERE_TO_READ)
    return public[0], f"{public[1]} {WHERE_TO_READ}" if is_cut else public[1]


def _rank(problem: Problem, trouble: Trouble) -> tuple[object, ...]:
    """Errors first. Of those, what stops the whole project, and then the oldest of each kind."""
    topic = problem.topic
    kind = _WORST_FIRST.index(topic) if topic in _WORST_FIRST else len(_WORST_FIRST)
    is_general = not trouble.table and problem.headline == "not working"
    since = trouble.since.timestamp() if trouble.since else float("inf")
    return trouble.level != "error", problem.is_notice, not is_general, kind, since, trouble.name
