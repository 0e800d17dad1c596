"""The checks of elements and wide views, worked out from the ledger and the journal."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial

import dagster as dg

from dq_assets.model.elements import Element
from dq_assets.model.outcomes import Validity
from dq_assets.model.trouble import LastFailure
from dq_assets.model.wide import Wide
from dq_assets.monitor.problems import ElementState, problems_of
from dq_assets.orchestration import metadata
from dq_assets.orchestration.keys import Keys, checks_of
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

_DESCRIPTIONS = {
    "schema": "At least `min_valid` of the rows pass the Pandera schema.",
    "lag": "The oldest period that is not done closed under `lag.warn` ago, and nothing is broken.",
    "cross_check": "The last cross-check found no fault, value by value, and none is overdue. "
    "Execute it by itself to run one now.",
    "references": "Every id is in its anchor, and at least `min_coverage` of those have a row. "
    "It is checked when the table stands at the same period as its anchors.",
}


def check_specs(keys: Keys, element: Element) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(name, asset=keys.of(element.name), description=_DESCRIPTIONS[name])
        for name in checks_of(element)
    ]


def of_element(keys: Keys, project: Project, facts: ElementState) -> list[Verdict]:
    verdicts = [
        _schema(keys, project, facts),
        _lag(keys, facts),
        _cross_check(keys, project, facts),
    ]
    return [*verdicts, _references(facts)] if facts.element.anchors else verdicts


def of_failure(keys: Keys, name: str, last_failure: LastFailure) -> Finding:
    failure = last_failure.failure
    advice = remedy(keys, failure.remedy, name)
    text = f"{plain(failure.cause[:1].upper() + failure.cause[1:])} {advice}"
    severity = ERROR if failure.kind == "permanent" else WARN
    return (
        severity,
        f"{text}\n\nIt has been failing since {moment(last_failure.since or last_failure.at)}.",
    )


def _schema(keys: Keys, project: Project, facts: ElementState) -> Verdict:
    element, entry, name = facts.element, facts.entry, facts.element.name
    severity: dg.AssetCheckSeverity | None
    if facts.last_failure and (validity := facts.last_failure.validity):
        severity, text = ERROR, f"{validity} None of them has landed, since on_invalid is halt."
    elif entry:
        validity = Validity(entry.verified_rows, entry.verified_invalid, element.min_valid)
        period = element.cadence.last_closed(entry.verified_until).label
        severity, text = None if validity.passed else ERROR, f"As of {period}: {validity}"
    else:
        return Verdict("schema", None, "", is_checked=False)
    counts = {
        "valid_share": validity.share,
        "min_valid": float(validity.min_valid),
        "valid": validity.valid,
        "invalid": validity.invalid,
    }
    if not validity.invalid:
        return Verdict("schema", severity, text, counts)
    text += (
        "\n\nMend the source, the query or the schema, and materialize the latest partition. "
        f"{job_link(keys, 'List all the invalid rows', 'dead_letters', name)}."
    )
    return Verdict("schema", severity, text, counts, partial(letter_tables, project, name))


def _lag(keys: Keys, facts: ElementState) -> Verdict:
    status = facts.status
    done = f"Done through {status.last_period}."
    lag_seconds = {"lag_seconds": int(status.lag.total_seconds())}
    verdict = of_findings("lag", list(_lag_findings(keys, facts)), done, lag_seconds)
    return replace(verdict, is_checked=bool(facts.entry or verdict.severity))


def _lag_findings(keys: Keys, facts: ElementState) -> Iterator[Finding]:
    element, status = facts.element, facts.status
    next_step = "Materialize its latest partition, since catch_up is off."
    if element.catch_up:
        next_step = (
            "The sensor `dq_catch_up` mends that if it is on; or materialize the latest partition."
        )
    if facts.last_failure:
        yield of_failure(keys, element.name, facts.last_failure)
    elif status.change:
        proven = (
            f" It was last proven at {moment(status.verified_at)}." if status.verified_at else ""
        )
        yield WARN if element.catch_up else ERROR, f"{status.change}{proven} {next_step}"
    if status.due_at and status.lag >= element.lag.warn:
        done = (
            f"It is done through {status.last_period}" if status.last_period else "It never loaded"
        )
        text = (
            f"The lag is {roughly(status.lag)}. {done}, and behind since {moment(status.due_at)}."
        )
        is_explained = facts.last_failure or status.change
        severity = ERROR if status.lag >= element.lag.error else WARN
        yield severity, text if is_explained else f"{text} {next_step}"
    if failure := facts.changed_at_failure:
        yield WARN, f"{plain(failure.cause)} {remedy(keys, failure.remedy, element.name)}"


def _cross_check(keys: Keys, project: Project, facts: ElementState) -> Verdict:
    name, history, due = facts.element.name, facts.cross_checks, facts.cross_check_due
    run_it = job_link(keys, "Cross-check it now", "cross_check", name)
    problems = {problem.topic: problem for problem in problems_of(facts, project.now())}
    findings: list[Finding] = []
    if "cross-check" in problems:
        text = f"At {moment(history[-1].at)} the table differed from its query: {history[-1]}"
        repair = job_link(keys, "Re-sync it", "resync", name)
        findings.append((ERROR, f"{text} {repair}, and find out who else writes to it."))
    if edit := problems.get("edit"):
        findings.append((WARN, f"The table was changed from outside. {edit.detail} {edit.remedy}"))
    if due and "overdue" in problems:
        findings.append((WARN, f"A cross-check has been due since {moment(due)}. {run_it}."))
    if not history:
        return replace(of_findings("cross_check", findings, ""), is_checked=bool(findings))
    last = history[-1]
    counts: metadata.Metadata = {
        **{name: getattr(last, name) for name in ("missing", "extra", "different", "pending")},
        "faults": last.faults,
        "faults_so_far": " ".join(str(one.faults) for one in history[-12:]),
        "checked_at": last.at.isoformat(),
    }
    if last.samples:
        counts["samples"] = metadata.table([asdict(sample) for sample in last.samples])
    return of_findings("cross_check", findings, f"At {moment(last.at)}: {last}", counts)


def _references(facts: ElementState) -> Verdict:
    if (found := facts.references) is None:
        return Verdict("references", None, "", is_checked=False)
    counts: metadata.Metadata = {
        "orphans": found.orphans,
        "coverage": float(found.coverage),
        "checked_at": found.at.isoformat(),
    }
    if found.examples:
        counts["samples"] = metadata.table([{"orphan": id_[:200]} for id_ in found.examples[:10]])
    text = f"At {moment(found.at)}: {plain(str(found))}"
    if found.passed:
        return Verdict("references", None, text, counts)
    advice = "Mend the source, or make the queries agree on which ids exist."
    since = f"It has been failing since {moment(found.failing_since or found.at)}."
    return Verdict("references", ERROR, f"{text} {advice}\n\n{since}", counts)


def of_view(
    keys: Keys, view: Wide, parts: Sequence[ElementState], broken: LastFailure | None
) -> Verdict:
    """A view is as late, or as broken, as the worst of its elements."""
    findings = [of_failure(keys, view.name, broken)] if broken else []
    behind = [one for one in parts if one.status.state not in ("ok", "new")]
    if behind:
        worst = {_lag(keys, one).severity for one in behind}
        names = ", ".join(f"`{one.element.name}`" for one in behind[:10])
        more = f" and {len(behind) - 10} more" if len(behind) > 10 else ""
        dues = [one.status.due_at for one in behind if one.status.due_at and one.status.lag]
        dues += [
            one.last_failure.since or one.last_failure.at for one in behind if one.last_failure
        ]
        since = f", since {moment(min(dues))}" if dues else ""
        text = f"It waits for {names}{more}{since}. The check `lag` of each says what to do."
        findings.append((ERROR if ERROR in worst else WARN, text))
    verdict = of_findings("lag", findings, "All its elements are on time.")
    return replace(verdict, is_checked=bool(findings or parts[0].entry))
