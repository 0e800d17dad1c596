"""The check `schema`: whether enough of an element's rows are valid."""

from functools import partial

from dq_assets.checks.base import Check, CheckResult, Finding, Metadata
from dq_assets.checks.markdown import JobLink
from dq_assets.checks.state import ElementState
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Validity
from dq_assets.model.problems import Problem
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse.letters import dead_letters


class SchemaCheck(Check[ElementState]):
    """Each sync validates an element's rows, and this judges its counts."""

    name = "schema"
    asset_type = Element
    description = "At least `min_valid` of the rows pass the Pandera schema."
    is_reported_by_syncs = True

    def evaluate(self, state: ElementState, link: JobLink) -> CheckResult:
        element, entry = state.asset, state.entry
        validity, summary, alert = None, "", None
        if entry:
            valid, invalid = entry.verified_rows, entry.verified_invalid
            validity = Validity(
                valid, invalid, element.min_valid, (), min(entry.incomplete, invalid, valid)
            )
            summary = f"As of {element.cadence.last_closed(entry.verified_until).label}: {validity}"
            alert = None if validity.passed else _invalid_rows_alert(element, validity)
        findings = [Finding("error", summary, alert)] if alert else []
        if state.last_failure and state.last_failure.validity:
            validity = state.last_failure.validity
            text = f"{validity} No row was loaded, since on_invalid is halt."
            findings = [Finding("error", text, alert)]
        if validity is None:
            return CheckResult()
        if not validity.invalid:
            return CheckResult(findings, summary, validity_metadata(validity))
        footer = (
            "Fix the source, the query or the schema, and materialize the latest partition. "
            f"{link('List all the invalid rows', 'dead_letters', element.name)}."
        )
        details = partial(dead_letter_tables, state.context, element.name)
        return CheckResult(findings, summary, validity_metadata(validity), footer, details)


def _invalid_rows_alert(element: Element, validity: Validity) -> Problem:
    remedy = "Read the invalid rows in the table dead_letters, and fix the source or the query."
    return Problem.of(element, "validity", "too many invalid rows", str(validity), remedy)


def validity_metadata(validity: Validity, of_manifests: bool = False) -> Metadata:
    unit = "_manifests" if of_manifests else ""
    return {
        "valid_share": validity.share,
        "min_valid": float(validity.min_valid),
        f"valid{unit}": validity.valid,
        f"invalid{unit}": validity.invalid,
    }


def dead_letter_tables(context: ProjectContext, name: str, wait: float | None) -> Metadata:
    """Read the open dead letters, counted by error, and a few of them with their origins."""
    with context.warehouse.read_session(wait) as session:
        if session is None:
            return {}
        groups = dead_letters.groups(session, dead_letters.Choice([name]))
        samples = dead_letters.samples(session, name)
    if (fields := context.config.sensitive_feeds.get(name)) is not None:
        groups = [g.hidden(fields) for g in groups]
        samples = tuple(s.hidden(fields) for s in samples)
    counts = [{"count": g.count, "since": str(g.first_day), "error": g.example} for g in groups]
    rows = [
        {
            "origin": s.origin[:200],
            "errors": "; ".join(s.errors)[:1000],
            "row": s.raw[:500],
            "id": s.id,
        }
        for s in samples
    ]
    return {"errors": counts[:20], "failing_samples": rows} if groups else {}
