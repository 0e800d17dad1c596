"""`dq status`, `dq diff` and `dq metrics`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from operator import attrgetter

import click

from dq_assets.cli.output_diff import report_output_diff
from dq_assets.cli.render import (
    complain,
    complain_by_cause,
    failure_json,
    say,
    show_json,
    show_table,
    tables_of_columns,
)
from dq_assets.cli.shell import Exit, Shell, all_option, command, json_option, names_argument
from dq_assets.errors import ConfigError, WarehouseUnavailableError
from dq_assets.model.findings import CrossCheck
from dq_assets.model.ledger import remedy_for_edited_history
from dq_assets.model.outcomes import Failed, Status
from dq_assets.model.periods import format_duration
from dq_assets.model.plurals import count
from dq_assets.model.problems import Notified, Problem


@command
@names_argument
@click.option(
    "--notify",
    is_flag=True,
    help="Also test the sources, run the quick checks and send the alerts that are due. Use it "
    "from cron if you do not run Dagster.",
)
@all_option
@json_option
def status(
    shell: Shell, names: tuple[str, ...], notify: bool, show_all: bool, as_json: bool
) -> Exit:
    """Show whether each table and feed is up to date, and what is wrong.

    The lag is how long the oldest day or hour that is not loaded has been due. The command
    changes no table, and also works while another process has locked the warehouse.

    It exits with 1 if something is late or failing, or if a check reports an error. A warning
    alone does not change the exit code.

    \b
    Example: dq status
    Example: dq status --notify
    """
    from dq_assets.project import notify_mistake

    try:
        project = shell.project
    except ConfigError as mistake:
        if notify:
            notify_mistake(shell.folder, mistake, shell.now)
        raise
    project.named(*names)  # refuses a bad name before any alert is sent
    if notify and project.is_rehearsal:
        complain("This is a rehearsal. Its alerts say so, and none goes to an on-call service.")
    sent = project.notify() if notify else Notified()
    is_undone = bool(sent.undelivered or sent.journal_error)
    try:
        survey = project.survey(*names)
    except WarehouseUnavailableError as error:
        complain(f"{error}\nThis is what was last known on this machine.")
        survey, is_undone = project.survey(*names, from_mirror=True), True
    elements, feeds = [s.status for s in survey.elements], [s.status for s in survey.intakes]
    statuses, problems = elements + feeds, survey.problems()
    if as_json:
        report = {"elements": elements, "feeds": feeds} if feeds else {"elements": elements}
        show_json(**{key: [*map(_status_json, part)] for key, part in report.items()})
    else:
        header = ("element", "state", "last period", "lag", "rows", "invalid")
        has_refresh = any(state.asset.refresh for state in survey.elements)
        table_of = {} if show_all or names else tables_of_columns(s.asset for s in survey.elements)
        _show_statuses(
            header, _by_table(elements, table_of), project.now() if has_refresh else None
        )
        if elements and feeds:
            say("")
        _show_statuses(("feed", "state", "last file", "late by", "valid", "invalid"), feeds)
        _explain(statuses, problems, table_of)
    _complain_of_delivery(sent)
    is_bad = any(p.level == "error" for p in problems) or any(s.failure for s in statuses)
    return Exit.FINDING if is_bad else Exit.NOT_DONE if is_undone else Exit.FINE


def _by_table(statuses: Sequence[Status], table_of: Mapping[str, str]) -> list[Status]:
    """Each table's status, followed by those of the columns in `table_of` that differ from it."""
    groups = {status.name: [status] for status in statuses if status.name not in table_of}
    for column in (status for status in statuses if status.name in table_of):
        group = groups[table_of[column.name]]
        if _differs(column, group[0]):
            group.append(column)
    return [status for group in groups.values() for status in group]


def _differs(column: Status, table: Status) -> bool:
    """Whether a column needs a line of its own. Fewer rows are no reason, since NULL is no row."""
    compared = attrgetter("state", "last_period", "lag", "failure")
    return bool(column.invalid) or compared(column) != compared(table)


def _explain(
    statuses: Sequence[Status], problems: Sequence[Problem], table_of: Mapping[str, str]
) -> None:
    """Print what the table of statuses does not show: failures, edits and other problems."""
    notes: list[tuple[str, object, str]] = []
    notes += [(s.name, s.failure, s.failure.message) for s in statuses if s.failure]
    notes += [(s.name, s.change, f"{s.change} Run `dq sync`.") for s in statuses if s.change]
    notes += [
        (p.name, (p.topic, p.cause), f"{p.headline}. {p.full_detail} {p.operator_remedy}")
        for p in problems
        if p.topic not in ("lag", "failure")
    ]
    complain_by_cause(((name, cause, f"{name}: {text}") for name, cause, text in notes), table_of)


def _complain_of_delivery(sent: Notified) -> None:
    if sent.journal_error:
        complain(sent.journal_error)
    if sent.undelivered:
        complain(f"{count(sent.undelivered, 'alert')} could not be sent, and will be sent later.")
    if sent.heartbeat_missed:
        complain("The heartbeat could not be reached. Check its URL.")


def _show_statuses(
    header: Sequence[str], statuses: Sequence[Status], now: datetime | None = None
) -> None:
    """With `now`, a last column says how long ago each was verified."""
    rows = [
        [s.name, s.state, s.last_period, format_duration(s.lag), s.rows, s.invalid]
        for s in statuses
    ]
    if now:
        header = (*header, "verified")
        for row, at in zip(rows, (s.verified_at for s in statuses), strict=True):
            row.append(f"{format_duration(max(now - at, timedelta(0)))} ago" if at else None)
    if rows:
        show_table(header, rows)


def _status_json(status: Status) -> dict[str, object]:
    return {
        "name": status.name,
        "last_period": status.last_period,
        "lag_seconds": int(status.lag.total_seconds()),
        "state": status.state,
        "failure": failure_json(status.failure),
        "rows": status.rows,
        "invalid": status.invalid,
        "verified_at": status.verified_at and status.verified_at.isoformat(),
    }


@command
@names_argument
@click.option(
    "--output",
    metavar="NAME",
    help="Instead, compare the warehouse with its copy in this entry of `outputs:` in dq.yaml.",
)
@json_option
def diff(shell: Shell, names: tuple[str, ...], output: str | None, as_json: bool) -> Exit:
    """Compare tables with their source, value by value.

    This cross-check reads all rows on both sides. Rows that are missing, extra or different are
    faults. Rows that changed in the source since the last sync are pending, which is normal. dq
    records the result, and changes no rows.

    It exits with 1 if it finds a fault, which `dq resync` repairs, or a history table that
    somebody has edited.

    \b
    Example: dq diff items__sku
    Example: dq diff --output analytics
    """
    from dq_assets.cli.progress import Progress

    if output is not None:
        return report_output_diff(shell.project.diff_output(output, *names), as_json)
    project, results = shell.project, {}
    rows = {state.name: state.status.rows for state in project.element_states(*names)}
    with Progress("Cross-checking", rows) as progress:
        for result in project.iter_diff(*names, on_rows=progress.read):
            with progress.reporting(result.element):
                results[result.element] = result
    checked = [result for name in rows if isinstance(result := results[name], CrossCheck)]
    failures = [result for result in results.values() if isinstance(result, Failed)]
    stored = project.diff_history()
    history = {result.element: [c.faults for c in stored[result.element]] for result in checked}
    if as_json:
        show_json(elements=[_diff_json(result, history[result.element]) for result in checked])
    elif checked:
        _show_diff(checked, history)
    complain_by_cause((failed.element, failed.failure, str(failed)) for failed in failures)
    differs = any(result.faults or result.history_edit for result in checked)
    return Exit.NOT_DONE if failures else Exit.FINDING if differs else Exit.FINE


def _show_diff(checked: Sequence[CrossCheck], history: dict[str, list[int]]) -> None:
    trends = {name: " ".join(map(str, faults[-8:])) for name, faults in history.items()}
    show_table(
        ("element", "missing", "extra", "different", "pending", "faults in recent diffs"),
        [
            (c.element, c.missing, c.extra, c.different, c.pending, trends[c.element])
            for c in checked
        ],
    )
    samples = [
        (".".join(filter(None, (c.element, s.column))), s.fault, s.key, *s.values)
        for c in checked
        for s in c.samples
    ]
    if samples:
        say("")
        show_table(("element", "fault", "key", "source", "warehouse"), samples)
    if faulty := [result.element for result in checked if result.faults]:
        complain(f"To repair: dq resync {' '.join(faulty)}")
    for result in (result for result in checked if result.history_edit):
        complain(
            f"The history of {result.element} was changed from outside: {result.history_edit}. "
            f"{remedy_for_edited_history(result.element)}"
        )


def _diff_json(result: CrossCheck, history: list[int]) -> dict[str, object]:
    fields = asdict(result)
    del fields["at"], fields["commit"], fields["rehearsed_at"]
    return {"name": fields.pop("element"), **fields, "history": history}


@command
def metrics(shell: Shell) -> None:
    """Print metrics in Prometheus's text format.

    The metrics cover each table's lag, state, rows and dead letters, and the results of the
    checks. The command changes no table.

    \b
    Example: dq metrics > /var/lib/node_exporter/dq.prom
    """
    click.echo(shell.project.metrics(), nl=False)
