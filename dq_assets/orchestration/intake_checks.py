"""The checks of feeds and manifest sets."""

from dataclasses import replace
from functools import partial

import dagster as dg

from dq_assets.model.feeds import Inbox
from dq_assets.model.trouble import Problem
from dq_assets.monitor.intakes import IntakeState, intake_problems
from dq_assets.orchestration import metadata
from dq_assets.orchestration.checks import of_failure
from dq_assets.orchestration.keys import Keys
from dq_assets.orchestration.markdown import job_link, moment, plain, remedy
from dq_assets.orchestration.verdicts import (
    ERROR,
    WARN,
    Finding,
    Verdict,
    letter_tables,
    of_findings,
    roughly,
)
from dq_assets.project import Project

_DESCRIBED = 5  # files in trouble. The rest are in a table


def check_specs(keys: Keys, inbox: Inbox) -> list[dg.AssetCheckSpec]:
    wanted = {
        "schema": "Every file has landed, with no more open dead letters than `min_valid` allows."
    }
    if inbox.expect_by:
        wanted["lag"] = f"A file arrives each day by {inbox.expect_by:%H:%M}."
    return [
        dg.AssetCheckSpec(n, asset=keys.of(inbox.name), description=d) for n, d in wanted.items()
    ]


def of_intake(keys: Keys, project: Project, facts: IntakeState) -> list[Verdict]:
    schema = _schema(keys, project, facts)
    return [schema, _lag(facts)] if facts.inbox.expect_by else [schema]


def _schema(keys: Keys, project: Project, facts: IntakeState) -> Verdict:
    name, days, validity = facts.inbox.name, facts.summary.days, facts.status.validity
    troubles = [problem for problem in intake_problems(facts) if problem.topic == "delivery"]
    findings = [of_failure(keys, name, facts.last_failure)] if facts.last_failure else []
    findings += [_of_trouble(keys, name, problem) for problem in troubles[:_DESCRIBED]]
    if len(troubles) > _DESCRIBED:
        findings.append((ERROR, f"{len(troubles) - _DESCRIBED:,} more files are in trouble."))
    verdict = of_findings("schema", findings, "")
    if validity is None:
        return replace(verdict, is_checked=bool(findings))
    valid, still_open = sum(day.landed for day in days), sum(day.open for day in days)
    summary = f"Valid so far: {valid:,}. Open dead letters: {still_open:,}"
    if still_open:
        since = min(day.day for day in days if day.open)
        link = partial(job_link, keys, name=name)
        summary += (
            f", since {since}. {link('List them', 'dead_letters')}, "
            f"{link('replay the bad records', 'replay')}, or "
            f"{link('dismiss all, or some by id', 'dismiss')}"
        )
    counts: metadata.Metadata = {
        "valid_share": validity.share,
        "min_valid": float(validity.min_valid),
        "valid": validity.valid,
        "invalid": validity.invalid,
    }
    if troubles:
        counts["files_in_trouble"] = metadata.table(
            [{"file": p.evidence or p.detail} for p in troubles[-200:]]
        )
    text = "\n\n".join(filter(None, (verdict.description, f"{summary}.")))
    details = partial(letter_tables, project, name) if still_open else None
    return Verdict("schema", verdict.severity, text, counts, details)


def _of_trouble(keys: Keys, name: str, problem: Problem) -> Finding:
    text = f"{problem.headline.capitalize()}. {problem.evidence or problem.detail}"
    is_about_letters = "dq dead-letters list" in problem.remedy  # the summary has those links
    advice = "" if is_about_letters else remedy(keys, problem.own_remedy, name)
    return ERROR, f"{plain(text)} {advice}".strip()


def _lag(facts: IntakeState) -> Verdict:
    status, limits, findings = facts.status, facts.inbox.lag, list[Finding]()
    if status.due_at and status.lag and status.lag >= limits.warn:
        text = (
            f"A file was expected by {moment(status.due_at)}, {roughly(status.lag)} ago. "
            f"{plain(facts.why_late)} Ask the supplier, and check that the sensor `dq_inbox` is on."
        )
        findings.append((ERROR if status.lag >= limits.error else WARN, text))
    last = (
        f"The last file came on {status.last_period}." if status.last_period else "None is due yet."
    )
    return of_findings("lag", findings, last, {"lag_seconds": int(status.lag.total_seconds())})
