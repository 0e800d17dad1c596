"""The four checks of an element, from what the project knows."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import dagster as dg

from dq_assets.model.elements import Element
from dq_assets.model.feeds import Inbox
from dq_assets.model.findings import CrossCheck, References
from dq_assets.model.outcomes import Sample, Status, Validity
from dq_assets.model.periods import spell
from dq_assets.monitor.intakes import IntakeFacts, intake_problems
from dq_assets.orchestration import metadata
from dq_assets.orchestration.keys import Keys, checks_of

_DESCRIPTIONS = {
    "schema": "At least `min_valid` of the rows pass the Pandera schema.",
    "lag": "The oldest period that is not done closed under `lag.warn` ago, and nothing is broken.",
    "cross_check": "The table equals a whole new reading of its query, value by value.",
    "references": "Every id is in its anchor, and at least `min_coverage` of those have a row.",
}


def check_specs(keys: Keys, element: Element) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(name, asset=keys.of(element.name), description=_DESCRIPTIONS[name])
        for name in checks_of(element)
    ]


@dataclass(frozen=True)
class Verdict:
    """A check's result, which a run or a sensor can report."""

    check: str
    passed: bool
    description: str
    facts: metadata.Metadata
    severity: dg.AssetCheckSeverity = dg.AssetCheckSeverity.ERROR

    def evaluation(self, key: dg.AssetKey) -> dg.AssetCheckEvaluation:
        return dg.AssetCheckEvaluation(
            asset_key=key,
            check_name=self.check,
            passed=self.passed,
            description=self.description,
            metadata=self.facts,
            severity=self.severity,
        )


def of_validity(validity: Validity) -> Verdict:
    facts: metadata.Metadata = {
        "valid_share": validity.share,
        "min_valid": float(validity.min_valid),
        "valid": validity.valid,
        "invalid": validity.invalid,
    }
    if validity.samples:
        facts["failing_samples"] = metadata.table(
            [{"row": s.raw[:500], "errors": "; ".join(s.errors)[:1000]} for s in validity.samples]
        )
    return Verdict("schema", validity.passed, str(validity), facts)


def of_lag(element: Element, status: Status) -> Verdict:
    is_broken = status.failure is not None and status.failure.kind == "permanent"
    is_late = is_broken or status.lag >= element.lag.error
    done = f"done through {status.last_period}" if status.last_period else "never loaded"
    facts: metadata.Metadata = {"lag_seconds": int(status.lag.total_seconds())}
    if status.failure:
        facts["failure"] = dg.MetadataValue.text(status.failure.message)
    return Verdict(
        "lag",
        status.lag < element.lag.warn and not is_broken,
        f"The lag is {spell(status.lag)}; {done}.{' It is failing.' * is_broken}",
        facts,
        dg.AssetCheckSeverity.ERROR if is_late else dg.AssetCheckSeverity.WARN,
    )


def of_cross_check(history: Sequence[CrossCheck]) -> Verdict:
    last = history[-1]
    facts: metadata.Metadata = {
        **{name: getattr(last, name) for name in ("missing", "extra", "different", "pending")},
        "faults": last.faults,
        "faults_so_far": " ".join(str(one.faults) for one in history[-12:]),
        "checked_at": last.at.isoformat(),
    }
    if last.samples:
        facts["samples"] = metadata.table([asdict(sample) for sample in last.samples])
    return Verdict("cross_check", not last.faults, str(last), facts)


def of_references(found: References) -> Verdict:
    facts: metadata.Metadata = {
        "orphans": found.orphans,
        "coverage": float(found.coverage),
        "checked_at": found.at.isoformat(),
    }
    if found.examples:
        facts["samples"] = metadata.table([{"orphan": id_[:200]} for id_ in found.examples[:10]])
    return Verdict("references", found.passed, str(found), facts)


def intake_check_specs(keys: Keys, inbox: Inbox) -> list[dg.AssetCheckSpec]:
    wanted = {"schema": "No file has open dead letters past what `min_valid` allows."}
    if inbox.expect_by:
        wanted["lag"] = f"A file arrives each day by {inbox.expect_by:%H:%M}."
    return [
        dg.AssetCheckSpec(n, asset=keys.of(inbox.name), description=d) for n, d in wanted.items()
    ]


def of_deliveries(facts: IntakeFacts, samples: tuple[Sample, ...]) -> Verdict:
    """The newest day's rate, which passes only if every file is in order."""
    day = facts.standing.days[-1]
    rate = of_validity(Validity(day.valid, day.invalid, facts.inbox.min_valid, samples))
    short = [problem.detail for problem in intake_problems(facts) if problem.topic == "delivery"]
    files = (
        {"files_in_trouble": metadata.table([{"file": d} for d in short[-20:]])} if short else {}
    )
    description = f"On {day.day}, {day.valid:,} were valid and {day.invalid:,} were not."
    return Verdict("schema", not short, description, {**rate.facts, "day": str(day.day), **files})


def of_expected(status: Status) -> Verdict:
    said = f"The file is {spell(status.lag)} late." if status.lag else "No file is late."
    return Verdict("lag", not status.lag, said, {"lag_seconds": int(status.lag.total_seconds())})
