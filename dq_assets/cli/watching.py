"""`dq status`, `dq diff` and `dq metrics`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from dq_assets.cli.progress import showing
from dq_assets.cli.render import complain_by_cause, count, failure_json, show_json, show_table
from dq_assets.cli.shell import (
    Exit,
    Shell,
    complain,
    json_option,
    leave,
    names_argument,
    pass_shell,
    say,
)
from dq_assets.errors import ConfigError, WarehouseUnavailableError
from dq_assets.model.findings import CrossCheck
from dq_assets.model.outcomes import Failed, Failure, Status
from dq_assets.model.periods import format_duration
from dq_assets.model.trouble import Problem

if TYPE_CHECKING:
    from dq_assets.monitor.alerts import Notified


@click.command()
@names_argument
@click.option("--notify", is_flag=True, help="Also probe, and send the alerts that are due.")
@json_option
@pass_shell
def status(shell: Shell, names: tuple[str, ...], notify: bool, as_json: bool) -> None:
    """Show each element's lag and state. Works while the warehouse is locked.

    \b
    Example: dq status --notify
    """
    from dq_assets.monitor import alerts as watching

    try:
        project = shell.project
    except ConfigError as mistake:
        if notify:
            watching.notify_mistake(shell.folder, mistake, shell.now)
        raise
    project.named(*names)
    if notify and project.is_rehearsal:
        complain("This is a rehearsal. Its alerts say so, and none goes to an on-call service.")
    sent, is_away = project.notify() if notify else watching.Notified(), False
    try:
        facts, intakes = project.states_named(*names)
    except WarehouseUnavailableError as away:
        complain(f"{away}\nThis is what was last known on this machine.")
        facts, intakes = project.states_named(*names, ledger=project.journal.ledger.all())
        is_away = True
    elements, feeds = [one.status for one in facts], [one.status for one in intakes]
    found, problems = elements + feeds, watching.problems(project, facts, intakes)
    if as_json:
        report = {"elements": elements, "feeds": feeds} if feeds else {"elements": elements}
        show_json(**{part: [*map(_status_json, some)] for part, some in report.items()})
    else:
        _show_statuses(("element", "state", "last period", "lag", "rows", "invalid"), elements)
        if elements and feeds:
            say("")
        _show_statuses(("feed", "state", "last file", "late by", "valid", "invalid"), feeds)
        failures = [(s.name, s.failure, s.failure.message) for s in found if s.failure]
        failures += [
            (s.name, Failure("transient", s.change, ""), f"{s.change} Run `dq sync`.")
            for s in found
            if s.change
        ]
        failures += [
            (p.name, Failure("permanent", p.topic, p.cause), _describe(p))
            for p in problems
            if p.topic not in ("lag", "failure")
        ]
        complain_by_cause((name, cause, f"{name}: {text}") for name, cause, text in failures)
    _complain_of_delivery(sent)
    is_bad = any(p.level == "error" for p in problems) or any(one.failure for one in found)
    is_undone = sent.undelivered or sent.journal_error or is_away
    leave(Exit.FINDING if is_bad else Exit.NOT_DONE if is_undone else Exit.FINE)


def _describe(problem: Problem) -> str:
    return f"{problem.headline}. {problem.evidence or problem.detail} {problem.own_remedy}"


def _complain_of_delivery(sent: "Notified") -> None:
    if sent.journal_error:
        complain(sent.journal_error)
    if sent.undelivered:
        complain(f"{count(sent.undelivered, 'alert')} could not be sent, and will be sent later.")
    if sent.heartbeat_missed:
        complain("The heartbeat could not be reached. Check its URL.")


def _show_statuses(header: Sequence[str], found: Sequence[Status]) -> None:
    rows = [
        (s.name, s.state, s.last_period, format_duration(s.lag), s.rows, s.invalid) for s in found
    ]
    if rows:
        show_table(header, rows)


def _status_json(one: Status) -> dict[str, object]:
    return {
        "name": one.name,
        "last_period": one.last_period,
        "lag_seconds": int(one.lag.total_seconds()),
        "state": one.state,
        "failure": failure_json(one.failure),
        "rows": one.rows,
        "invalid": one.invalid,
        "verified_at": one.verified_at and one.verified_at.isoformat(),
    }


@click.command()
@names_argument
@json_option
@pass_shell
def diff(shell: Shell, names: tuple[str, ...], as_json: bool) -> None:
    """Cross-check each table against its query, value by value. Changes no rows.

    \b
    Example: dq diff items__sku
    """
    project, results = shell.project, {}
    rows = {one.element.name: one.status.rows for one in project.element_states(*names)}
    with showing("Cross-checking", rows) as progress:
        for result in project.iter_diff(*names, on_rows=progress.read):
            with progress.reporting(result.element):
                results[result.element] = result
    found = [one for name in rows if isinstance(one := results[name], CrossCheck)]
    failures = [one for one in results.values() if isinstance(one, Failed)]
    stored = project.journal.cross_checks.all()
    history = {one.element: [c.faults for c in stored[one.element]] for one in found}
    if as_json:
        show_json(elements=[_diff_json(one, history[one.element]) for one in found])
    elif found:
        _show_diff(found, history)
    complain_by_cause((failed.element, failed.failure, str(failed)) for failed in failures)
    differs = any(one.faults for one in found)
    leave(Exit.NOT_DONE if failures else Exit.FINDING if differs else Exit.FINE)


def _show_diff(found: Sequence[CrossCheck], history: dict[str, list[int]]) -> None:
    trends = {name: " ".join(map(str, faults[-8:])) for name, faults in history.items()}
    show_table(
        ("element", "missing", "extra", "different", "pending", "faults so far, oldest first"),
        [(c.element, c.missing, c.extra, c.different, c.pending, trends[c.element]) for c in found],
    )
    if samples := [(c.element, *asdict(s).values()) for c in found for s in c.samples]:
        say("")
        show_table(("element", "fault", "key", "source", "warehouse"), samples)
    if faulty := [one.element for one in found if one.faults]:
        complain(f"To repair: dq resync {' '.join(faulty)}")


def _diff_json(one: CrossCheck, history: list[int]) -> dict[str, object]:
    fields = asdict(one)
    del fields["at"], fields["commit"]
    return {"name": fields.pop("element"), **fields, "history": history}


@click.command()
@pass_shell
def metrics(shell: Shell) -> None:
    """Write lag, validity, dead letters and audit results as Prometheus text.

    \b
    Example: dq metrics > /var/lib/node_exporter/dq.prom
    """
    click.echo(shell.project.metrics(), nl=False)
