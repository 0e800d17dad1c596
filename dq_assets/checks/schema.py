"""An element's check `schema`. Each sync validates the rows, and this judges its counts."""

from collections.abc import Iterator
from datetime import date
from functools import partial

from dq_assets.checks.base import Check, CheckResult, Finding, Metadata, Metric
from dq_assets.checks.markdown import JobLink
from dq_assets.checks.state import ElementState
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Validity
from dq_assets.model.problems import Problem
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import dead_letters


class SchemaCheck(Check[ElementState]):
    name = "schema"
    asset_type = Element
    description = "At least `min_valid` of the rows pass the Pandera schema."
    is_reported_by_syncs = True

    def evaluate(self, state: ElementState, link: JobLink) -> CheckResult:
        element, entry = state.asset, state.entry
        validity, summary, alert = None, "", None
        if entry:
            validity = Validity(entry.verified_rows, entry.verified_invalid, element.min_valid)
            summary = f"As of {element.cadence.last_closed(entry.verified_until).label}: {validity}"
            alert = None if validity.passed else _alert(element, validity)
        findings = [Finding("error", summary, alert)] if alert else []
        if state.last_failure and state.last_failure.validity:
            validity = state.last_failure.validity
            text = f"{validity} None of them has landed, since on_invalid is halt."
            findings = [Finding("error", text, alert)]
        if validity is None:
            return CheckResult()
        if not validity.invalid:
            return CheckResult(findings, summary, validity_metadata(validity))
        footer = (
            "Mend the source, the query or the schema, and materialize the latest partition. "
            f"{link('List all the invalid rows', 'dead_letters', element.name)}."
        )
        details = partial(dead_letter_tables, state.context, element.name)
        return CheckResult(findings, summary, validity_metadata(validity), footer, details)

    def metrics(self, state: ElementState) -> Iterator[Metric]:
        return validity_metrics(state.status.validity)


def _alert(element: Element, validity: Validity) -> Problem:
    remedy = "Read them in the table dead_letters, and mend the source or the query."
    return Problem.of(element, "validity", "too many invalid rows", str(validity), remedy)


def validity_metadata(validity: Validity) -> Metadata:
    return {
        "valid_share": validity.share,
        "min_valid": float(validity.min_valid),
        "valid": validity.valid,
        "invalid": validity.invalid,
    }


def validity_metrics(validity: Validity | None) -> Iterator[Metric]:
    if validity:
        help_ = "The share of rows or records that are valid."
        yield Metric("dq_valid_ratio", help_, validity.share)


def dead_letter_tables(context: ProjectContext, name: str, wait: float | None) -> Metadata:
    """Read the open dead letters, counted by error, and a few of them with their origins."""
    with context.warehouse.read_session(wait) as session:
        if session is None:
            return {}
        groups = dead_letters.groups(session, dead_letters.Choice([name], date.min, date.max))
        samples = dead_letters.samples(session, name)
    counts = [{"count": g.count, "since": str(g.first_day), "error": g.example} for g in groups]
    rows = [
        {"origin": s.origin[:200], "errors": "; ".join(s.errors)[:1000], "row": s.raw[:500]}
        for s in samples
    ]
    return {"errors": counts[:20], "failing_samples": rows} if groups else {}
