"""`dq test` and `dq plan`."""

from dataclasses import asdict

from dq_assets.cli.render import (
    complain,
    complain_by_cause,
    failure_json,
    say,
    show_json,
    show_table,
)
from dq_assets.cli.shell import Exit, Shell, command, json_option, names_argument
from dq_assets.model.checks import Tested
from dq_assets.model.outcomes import Failed
from dq_assets.model.plurals import count
from dq_assets.model.previews import EditPlan, Preview


@command
@names_argument
@json_option
def test(shell: Shell, names: tuple[str, ...], as_json: bool) -> Exit:
    """Run the checks that you declared under `checks:` in dq.yaml.

    NAME is a check, or a table, view or feed that has checks. dq prints some of the rows that
    violate each check, and records the result for `dq status`. It changes no table.

    It exits with 1 if a check finds violations. Otherwise it exits with 3 if a check could not
    run.

    \b
    Example: dq test
    Example: dq test orders__wide
    """
    project = shell.project
    results = project.test(*names)
    tested = [result for result in results if isinstance(result, Tested)]
    if as_json:
        severities = {name: check.severity for name, check in project.config.checks.items()}
        show_json(checks=[_tested_json(result, severities[result.name]) for result in tested])
    elif not results:
        say("No check is declared. Add some under `checks:` in dq.yaml.")
    for result in () if as_json else tested:
        _show_tested(result, project.config.checks[result.name].severity)
    failures = [result for result in results if isinstance(result, Failed)]
    for failed in failures:
        complain(f"{failed.element} was not run: {failed.failure.message}")
    if any(result.violations.count for result in tested):
        return Exit.FINDING
    return Exit.NOT_DONE if failures or any(result.failure for result in tested) else Exit.FINE


def _show_tested(result: Tested, severity: str) -> None:
    word = "broken" if result.failure else "ok" if result.passed else severity
    say(f"{word:<6}  {result.asset}: {result}")
    if samples := result.violations.samples:
        say("")
        show_table(list(samples[0]), [list(sample.values()) for sample in samples])
        say("")


def _tested_json(result: Tested, severity: str) -> dict[str, object]:
    return {
        "name": result.name,
        "asset": result.asset,
        "severity": severity,
        "passed": result.passed,
        "violations": result.violations.count,
        "samples": result.violations.samples,
        "failure": failure_json(result.failure),
    }


@command
@names_argument
@json_option
def plan(shell: Shell, names: tuple[str, ...], as_json: bool) -> Exit:
    """Preview what the next sync would do after an edit of dq.yaml.

    dq counts the rows that would be added, changed, removed or rejected, and names your views
    and checks that would break. For a followed table, it also previews a migration of the
    source. The command reads the source, and changes nothing.

    It exits with 1 if a view or check would break, or if dq would refuse the sync.

    \b
    Example: dq plan
    Example: dq plan orders
    """
    found = shell.project.plan(*names)
    if as_json:
        show_json(
            elements=[_preview_json(each) for each in found.elements],
            breaks=[asdict(breakage) for breakage in found.breaks],
            failures=[
                {"name": f.element, **(failure_json(f.failure) or {})} for f in found.failures
            ],
            notices=[str(notice) for notice in found.notices],
        )
    elif found.elements:
        _show_plan(found)
    elif not found.failures:
        say("No element is edited. An edit of a feed applies to its later files.")
    for notice in () if as_json else found.notices:
        say(f"notice  {notice}")
    complain_by_cause((failed.element, failed.failure, str(failed)) for failed in found.failures)
    is_finding = found.breaks or any(each.refusal for each in found.elements)
    return Exit.NOT_DONE if found.failures else Exit.FINDING if is_finding else Exit.FINE


def _show_plan(found: EditPlan) -> None:
    header = ("element", "action", "added", "changed", "removed", "rows after", "new dead letters")
    show_table(header, map(_preview_row, found.elements))
    notes = [f"{each.name}: {note}" for each in found.elements for note in _notes(each)]
    notes += [f"The {b.kind} {b.name} would {b.effect}. {b.why}" for b in found.breaks]
    if notes:
        say("\n".join(["", *notes]))


def _preview_row(each: Preview) -> list[object]:
    if each.validity is None:
        return [each.name, each.action, *[None] * 5]
    changes, rows = each.changes, each.validity.valid
    counts = (changes.inserted, changes.updated, changes.deleted, rows, each.new_letters)
    return [each.name, each.action, *(f"{number:,}" for number in counts)]


def _notes(each: Preview) -> list[str]:
    notes = [f"{change}." for change in each.types]
    if each.action == "leftover":
        notes.append(f"its table stays as it is, until `dq drop {each.name}`.")
    if each.refusal:
        notes.append(f"the sync would fail, since {each.refusal}")
    if each.samples:
        lines = (f"\n  {sample.raw[:200]}  {sample.errors[0]}" for sample in each.samples)
        notes.append(f"{count(each.new_letters, 'new dead letter')}, such as:{''.join(lines)}")
    return notes


def _preview_json(each: Preview) -> dict[str, object]:
    return {
        "name": each.name,
        "action": each.action,
        "added": each.changes.inserted,
        "changed": each.changes.updated,
        "removed": each.changes.deleted,
        "dead_letters": each.new_letters,
        "samples": [asdict(sample) for sample in each.samples],
        "rows": each.validity.valid if each.validity else None,
        "types": each.types,
        "refusal": each.refusal or None,
    }
