"""`dq check`, `dq sync` and `dq resync`."""

import traceback
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import click

from dq_assets.cli.render import (
    complain,
    complain_by_cause,
    failure_json,
    say,
    show_json,
    tables_of_columns,
)
from dq_assets.cli.shell import Exit, Shell, all_option, command, json_option, names_argument
from dq_assets.cli.sync_lines import TableLines, describe, is_last
from dq_assets.errors import DqError, WarehouseBusyError
from dq_assets.model.following import Notice
from dq_assets.model.outcomes import Failed, Outcome, Probe, Synced
from dq_assets.model.plurals import count

_accept_source_option = click.option(
    "--accept-source",
    is_flag=True,
    help="If a source's URL now leads to another database, replace the rows with those of "
    "that database.",
)


@command
@names_argument
@json_option
def check(shell: Shell, names: tuple[str, ...], as_json: bool) -> Exit:
    """Test dq.yaml, the connections and the queries, without loading data.

    dq asks each source whether it accepts the queries. It also lists the source's tables and
    columns that dq.yaml does not mention ("drift"), and the warehouse's tables that dq.yaml no
    longer declares ("left over"). The command changes nothing.

    It exits with 2 if dq.yaml or a query needs a fix, and with 3 if a source cannot be reached
    for now.

    \b
    Example: dq check
    Example: dq check 'items*'
    """
    project, leftovers, former = shell.project, [], {}
    probes = project.check(*names)
    with suppress(WarehouseBusyError):
        leftovers, former = project.leftovers(wait=0), project.leftover_columns(wait=0)
    drift = _drift(shell, {probe.element for probe in probes}, with_tables=not names)
    not_copied = [] if names else _withheld_tables(shell)
    if as_json:
        elements = [_probe_json(probe, _withheld(shell, probe)) for probe in probes]
        show_json(
            elements=elements, leftovers=[*leftovers, *former], drift=drift, not_copied=not_copied
        )
    else:
        for name in leftovers:
            say(f"left over  {name} is no longer declared. `dq drop {name}` removes its table.")
        for name, columns in former.items():
            for column in columns:
                state = f"the old name of {column.same_as}" if column.same_as else "always NULL"
                say(f"left over  {column} is {state}. `dq drop {name}` removes it.")
        for name in () if names else project.config.intakes:
            if not any(probe.element == name for probe in probes):
                say(f"ok  {name}")
        for probe in probes:
            if probe.failure is None:
                say(_accepted(probe, _withheld(shell, probe)))
        for table in not_copied:
            say("not copied  {table} in {source} {reason}".format(**table))
        if not (project.config.elements or project.config.intakes):
            say("dq.yaml loads, and declares no table, query or feed.")
        for new in drift:
            say(f"drift  {new['name']} has a new {new['kind']}: {new['new']}")
        if drift:
            say("`dq init --update` adopts what is new, and `ignore` leaves it out.")
    for output, glob in () if names else project.config.unmatched_globs():
        complain(f"{glob!r} in the tables of the output {output} matches no table yet.")
    complain_by_cause([(p.element, p.failure, str(p)) for p in probes if p.failure])
    kinds = {probe.failure.kind for probe in probes if probe.failure}
    return Exit.USAGE if "permanent" in kinds else Exit.NOT_DONE if kinds else Exit.FINE


def _withheld(shell: Shell, probe: Probe) -> dict[str, str] | None:
    """Why `*` leaves out each of a table's columns, or None for an element without `*`."""
    element = shell.project.config.elements.get(probe.element)
    return dict(element.table.withheld) if element and element.table and element.has_star else None


def _withheld_tables(shell: Shell) -> list[dict[str, str]]:
    """The tables that `follow` matches and leaves out, each with the reason."""
    return [
        {"source": source, "table": str(table.path), "reason": table.withheld}
        for source, seen in shell.project.config.seen.items()
        for table in seen.tables
        if table.withheld and not table.is_gone
    ]


def _accepted(probe: Probe, withheld: dict[str, str] | None) -> str:
    line = f"ok  {probe.element} ({', '.join(column.name for column in probe.columns) or 'no key'})"
    if withheld is None:
        return line
    reasons = (f"\n      not copied: {name} {why}" for name, why in withheld.items())
    return f"{line}  '*' takes {count(len(probe.starred), 'column')}{''.join(reasons)}"


def _drift(shell: Shell, elements: set[str], with_tables: bool) -> list[dict[str, str]]:
    found = []
    for drift in shell.project.drift():
        columns = ((name, new) for name, new in drift.columns().items() if name in elements)
        found += [(name, "column", column) for name, new in columns for column in new]
        found += [(drift.source.name, "table", str(t)) for t in drift.tables() if with_tables]
    return [{"name": name, "kind": kind, "new": new} for name, kind, new in found]


@command
@names_argument
@click.option(
    "--through",
    metavar="PERIOD",
    help="Stop after this day or hour, such as 2026-04-27 or 2026-04-27-17:00 (UTC). It must "
    "have ended.",
)
@click.option(
    "--verify",
    is_flag=True,
    help="Also read the tables that are up to date, and apply any differences.",
)
@_accept_source_option
@all_option
@json_option
def sync(shell: Shell, names: tuple[str, ...], as_json: bool, **options: Any) -> Exit:
    """Bring tables up to date.

    dq reads each table that is due from its source, writes the changes to the warehouse, and
    verifies that the two are equal. A table is due once a day, unless dq.yaml says otherwise.
    After an outage, missed days are loaded oldest first. Invalid rows are set aside as dead
    letters.

    It exits with 1 if a table has a smaller share of valid rows than its min_valid. It exits
    with 3 if a table could not be synced; the other tables are still synced.

    \b
    Example: dq sync
    Example: dq sync items --through 2026-04-27
    """
    return _run(shell, names, as_json, **options)


@command
@names_argument
@click.option(
    "--force",
    is_flag=True,
    help="Go on even if a table loses more rows than its max_delete allows.",
)
@_accept_source_option
@click.option(
    "--accept-history",
    is_flag=True,
    help="If somebody has edited a history table, accept it as it now is.",
)
@all_option
@json_option
def resync(shell: Shell, names: tuple[str, ...], as_json: bool, **options: Any) -> Exit:
    """Rebuild tables from their source, even if they are up to date.

    dq reads all rows again, and replaces each table in one transaction. Use this command when
    `dq diff` has found differences, or when an error message asks for it. The exit codes are
    those of `dq sync`.

    \b
    Example: dq resync items
    Example: dq resync items --force
    """
    return _run(shell, names, as_json, resync=True, **options)


def _run(
    shell: Shell, names: tuple[str, ...], as_json: bool, show_all: bool, **options: Any
) -> Exit:
    from dq_assets.cli.progress import Progress

    project, outcomes = shell.project, []
    known = {name: entry.table_checksum.rows for name, entry in project.mirrored_ledger().items()}
    notices: list[Notice] = []
    stream = project.iter_sync(
        *names, on_rows=lambda *read: progress.read(*read), on_notice=notices.append, **options
    )
    left = [name for name in names if name in project.config.elements or name not in known]
    synced = project.synced_with(project.elements(*left))
    rows = {e.name: known.get(e.name) for element in synced for e in element.with_members}
    by_table = not (show_all or names or as_json)
    width = max(map(len, [element.name for element in synced] if by_table else rows), default=0)
    tables = TableLines(width)

    def lines_of(outcome: Outcome) -> Iterable[str]:
        elements = project.config.elements  # which change as a source is followed
        if by_table and (element := elements.get(outcome.element)):
            return tables.add(outcome, elements[element.synced_with])
        return [] if as_json or isinstance(outcome, Failed) else [describe(outcome, width)]

    try:
        with Progress("Syncing", rows) as progress:
            for outcome in stream:
                outcomes.append(outcome)
                with progress.reporting(outcome.element, finished=is_last(outcome)):
                    for line in lines_of(outcome):
                        say(line)
    except DqError:  # a view or the published copy, which come last
        if outcomes:
            _report(shell, outcomes, as_json, by_table)
        raise
    finally:
        for line in tables.rest():
            say(line)
        for notice in notices:
            (complain if as_json else say)(f"notice  {notice}")
    return _report(shell, outcomes, as_json, by_table)


def _report(shell: Shell, outcomes: list[Outcome], as_json: bool, by_table: bool) -> Exit:
    failures = [outcome for outcome in outcomes if isinstance(outcome, Failed)]
    place = {name: number for number, name in enumerate(shell.project.config.elements)}
    failures.sort(key=lambda failed: place.get(failed.element, 0))  # they come in no fixed order
    if as_json:
        show_json(outcomes=[_as_json(outcome) for outcome in outcomes])
    elif not shell.project.config.elements:
        say("There is nothing to sync: dq.yaml declares no table or query.")
    if shell.debug and failures:
        traceback.print_exception(failures[0].error)
    table_of = tables_of_columns(shell.project.elements()) if by_table else {}
    complain_by_cause(((f.element, f.failure, str(f)) for f in failures), table_of)
    shell.warn_of_sinks()
    judged = [o.validity for o in outcomes if is_last(o) and o.validity]
    is_short = not all(validity.passed for validity in judged)
    return Exit.NOT_DONE if failures else Exit.FINDING if is_short else Exit.FINE


def _probe_json(probe: Probe, withheld: dict[str, str] | None) -> dict[str, object]:
    columns = [column.name for column in probe.columns]
    report = {"name": probe.element, "columns": columns, "failure": failure_json(probe.failure)}
    starred = {"starred": [column.name for column in probe.starred], "withheld": withheld}
    return {**report, **({} if withheld is None else starred)}


def _as_json(outcome: Outcome) -> dict[str, object]:
    if isinstance(outcome, Failed):
        failure = failure_json(outcome.failure)
        return {"name": outcome.element, "outcome": "failed", "failure": failure}
    report: dict[str, object] = {
        "name": outcome.element,
        "outcome": "already_done",
        "period": outcome.period.label,
        "rows": outcome.validity.valid,
        "dead_letters": outcome.validity.invalid,
    }
    if isinstance(outcome, Synced):
        report |= asdict(outcome.changes) | {
            "outcome": "applied",
            "covered": [period.label for period in outcome.covered],
            "verified": outcome.verified,
            "resync": outcome.resync,
        }
    return report
