"""The result that a check should show. Runs and the sensor both report these."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.orchestration import metadata
from dq_assets.project import Project

ERROR, WARN = dg.AssetCheckSeverity.ERROR, dg.AssetCheckSeverity.WARN

Finding = tuple[dg.AssetCheckSeverity, str]


@dataclass(frozen=True)
class Verdict:
    """Its description changes only when there is news, since a change is reported as an event."""

    check: str
    severity: dg.AssetCheckSeverity | None  # None if it passes
    description: str
    facts: metadata.Metadata = field(default_factory=dict)
    details: Callable[[float | None], metadata.Metadata] | None = None  # read from the warehouse
    is_checked: bool = True  # False where there is nothing to judge yet. It then has no result

    def evaluation(self, key: dg.AssetKey, wait: float | None = None) -> dg.AssetCheckEvaluation:
        """`wait` limits the seconds for which a locked warehouse is waited for."""
        return dg.AssetCheckEvaluation(
            asset_key=key,
            check_name=self.check,
            passed=self.severity is None,
            description=self.description,
            metadata=self.facts | (self.details(wait) if self.details else {}),
            severity=self.severity or ERROR,
        )

    def is_shown_by(self, shown: dg.AssetCheckEvaluation | None) -> bool:
        if shown is None:
            return False
        severity = None if shown.passed else shown.severity
        return (severity, shown.description) == (self.severity, self.description)


def of_findings(
    check: str,
    findings: Sequence[Finding],
    otherwise: str,
    facts: metadata.Metadata | None = None,
) -> Verdict:
    """A check that fails with a paragraph for each finding, or else passes."""
    severities = {severity for severity, _ in findings}
    worst = next((severity for severity in (ERROR, WARN) if severity in severities), None)
    return Verdict(
        check, worst, "\n\n".join(text for _, text in findings) or otherwise, facts or {}
    )


def selected(
    asked: Container[dg.AssetCheckKey], key: dg.AssetKey, verdicts: Sequence[Verdict]
) -> Iterator[dg.AssetCheckEvaluation]:
    """The results that a run was asked for. Those that it leaves out show as skipped."""
    for verdict in verdicts:
        if verdict.is_checked and dg.AssetCheckKey(key, verdict.check) in asked:
            with suppress(DqError):  # the warehouse is away, and the sensor reports it later
                yield verdict.evaluation(key)


def roughly(lag: timedelta) -> str:
    """A lag in steps that grow, so that a long outage adds few events: `over 4 hours`."""
    for unit, length in (("day", timedelta(days=1)), ("hour", timedelta(hours=1))):
        if count := lag // length:
            count = 1 << (count.bit_length() - 1)
            return f"over {count} {unit}{'s' if count > 1 else ''}"
    return "under an hour"


def letter_tables(project: Project, name: str, wait: float | None) -> metadata.Metadata:
    """The open dead letters, counted by error, and some of them with their origins."""
    groups, samples = project.letter_summary(name, wait)
    if not groups:
        return {}
    counts = [{"count": g.count, "since": str(g.first_day), "error": g.example} for g in groups]
    rows = [
        {"origin": one.origin[:200], "errors": "; ".join(one.errors)[:1000], "row": one.raw[:500]}
        for one in samples
    ]
    return {"errors": metadata.table(counts[:20]), "failing_samples": metadata.table(rows)}
