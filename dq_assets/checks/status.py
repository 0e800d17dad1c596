"""The check `status` of `dq_project`: the report's first section, as Markdown for Dagster.

It sums up the other checks, so it is not among `CHECKS`, and has no alert or metric of its own.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from dq_assets.checks.base import CheckResult, Finding
from dq_assets.checks.markdown import escape, format_lag, format_remedy, format_time, no_link
from dq_assets.model.outcomes import Status
from dq_assets.model.periods import format_duration
from dq_assets.model.plurals import count
from dq_assets.model.troubles import Trouble

NAME = "status"
DESCRIPTION = (
    "Lists everything that is wrong now, worst first. Each name links to the check that found it."
)

_KINDS = 25  # of troubles that are shown
_IN_FULL = 2  # of one kind, so that an outage hides nothing else. Dagster shows about 12 lines
_NAMED = 10  # further tables of that kind, or columns of one table

PageOf = Callable[[Trouble], str]  # the URL of the check that found a trouble


def evaluate(
    troubles: Sequence[Trouble],
    statuses: Sequence[Status],
    own: Iterable[CheckResult],
    page_of: PageOf,
) -> CheckResult:
    """List the troubles in their order. The text does not change as time alone passes.

    `own` are the results of the project's other checks. What they find and cannot alert, such as
    that alerts cannot be sent, is no trouble of the report, and comes first.
    """
    findings = [finding for result in own for finding in result.findings if not finding.alert]
    if troubles:
        findings.append(_listed(troubles, statuses, page_of))
    if any(status.state == "new" for status in statuses):
        return CheckResult(findings, "Nothing is wrong, but not everything has loaded yet.")
    return CheckResult(findings, "Nothing is wrong.")


def _listed(troubles: Sequence[Trouble], statuses: Sequence[Status], page_of: PageOf) -> Finding:
    errors = sum(trouble.level == "error" for trouble in troubles)
    counts = ((errors, "error"), (len(troubles) - errors, "warning"))
    title = " and ".join(count(number, word) for number, word in counts if number)
    lags = {format_duration(s.lag): format_lag(s.lag) for s in statuses if s.lag}
    text = "\n".join([f"**{title}**\n", *_items(troubles, lags, page_of)])
    return Finding("error" if errors else "warning", text)


def _items(troubles: Sequence[Trouble], lags: Mapping[str, str], page_of: PageOf) -> Iterator[str]:
    kinds: dict[tuple[str, str], list[Trouble]] = {}
    for trouble in troubles:
        kinds.setdefault((trouble.level, trouble.headline), []).append(trouble)
    groups = list(kinds.values())
    for alike in groups[:_KINDS]:
        yield from (_item(trouble, lags, page_of(trouble)) for trouble in alike[:_IN_FULL])
        if rest := alike[_IN_FULL:]:
            links = [f"[{escape(trouble.name)}]({page_of(trouble)})" for trouble in rest]
            yield f"- **The same on {len(rest):,} more:** {_first(links)}."
    if unshown := sum(map(len, groups[_KINDS:])):
        yield f"- `dq report` has {unshown:,} more."


def _item(trouble: Trouble, lags: Mapping[str, str], page: str) -> str:
    """Two lines: what is wrong, whose it is and since when; and the details, with the next step."""
    name = f"[{escape(trouble.name)}]({page})"
    if trouble.columns:
        name += f" ({_first([escape(column) for column in trouble.columns])})"
    facts = [f"**{trouble.level.title()}:** {name}: {escape(trouble.headline.rstrip('.'))}"]
    if trouble.owner:
        facts.append(f"owner {escape(trouble.owner)}")
    if trouble.since:
        facts.append(f"since {format_time(trouble.since)}{' or earlier' * trouble.may_be_older}")
    # A lag to the minute would make a new event every minute, so it is rounded as in `lag`.
    detail = re.sub(r"\b\d+[hms]( \d+[ms])?\b", lambda at: lags.get(at[0], at[0]), trouble.detail)
    step = format_remedy(trouble.next_step, trouble.name, no_link)
    # The second line starts with a word of ours, so that no text can start a list or a heading.
    return f"- {' · '.join(facts)}  \n  *Found:* {escape(detail)}" + f" *Next:* {step}" * bool(step)


def _first(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED:,} others" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
