"""`dq ingest`, `dq dead-letters` and `dq replay`."""

import shutil
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from dq_assets.cli.progress import showing
from dq_assets.cli.render import count, failure_json, show_json, show_table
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
from dq_assets.cli.syncing import describe
from dq_assets.model.feeds import Ingested, Replayed
from dq_assets.model.outcomes import Failed, Outcome

_SHOWN = 10


@click.command()
@click.argument("name", default="*")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@json_option
@pass_shell
def ingest(shell: Shell, name: str, files: tuple[str, ...], as_json: bool) -> None:
    """Take new feed and manifest files. The file - is JSON Lines on stdin.

    \b
    Example: tail -f orders.jsonl | dq ingest orders -
    """
    given = [sys.stdin.buffer if file == "-" else file for file in files]
    reports, code, is_idle = list[object](), Exit.FINE, True
    with showing("Ingesting", {}) as progress:
        for one in shell.project.iter_ingest(name, *given, on_records=progress.read):
            failed = Exit.NOT_DONE if one.outcome == "failed" else Exit.FINE
            code = max(code, failed, Exit(one.is_finding))
            reports += [_as_json(one)] if as_json else []
            is_idle = False
            with progress.reporting(one.name):
                if not as_json or failed:
                    (complain if failed else say)(describe_file(one))
            if shell.debug and one.error:
                traceback.print_exception(one.error)
    for outcome in shell.project.follow_feeds():
        if isinstance(outcome, Failed):
            complain(str(outcome))
            code = Exit.NOT_DONE
        elif not as_json:
            say(describe(outcome))
    if as_json:
        show_json(files=reports)
    elif is_idle:
        say("There are no new files.")
    leave(code)


def describe_file(one: Ingested) -> str:
    lines = [f"{one.name}  {one}"]
    if one.invalid_records:
        lines += [
            f"{id_}: {error}" for id_, errors in one.invalid_records.items() for error in errors
        ]
    elif one.validity and one.is_finding and not (one.failure and not one.validity.invalid > 1):
        lines += ["; ".join(sample.errors) for sample in one.validity.samples[:3]]
    more = [f"And {len(lines) - 51:,} more, in its dead letter."] if len(lines) > 51 else []
    return "\n  ".join(lines[:51] + more)


def _as_json(one: Ingested) -> dict[str, object]:
    return {
        "name": one.name,
        "file": one.file,
        "outcome": one.outcome,
        "valid": one.validity.valid if one.validity else 0,
        "invalid": one.validity.invalid if one.validity else 0,
        "failure": failure_json(one.failure),
        "invalid_records": one.invalid_records,
        "notes": one.notes,
    }


@click.group("dead-letters")
def dead_letters() -> None:
    """List, export or dismiss the open dead letters.

    \b
    Example: dq dead-letters list orders
    """


def _chosen(command: Callable[..., None]) -> click.Command:
    command = click.option("--to", "end", metavar="DAY", help="The last day.")(pass_shell(command))
    command = click.option("--from", "start", metavar="DAY", help="The first day.")(command)
    name = command.__name__.rstrip("_")
    return dead_letters.command(name)(names_argument(command))


@_chosen
@json_option
def list_(shell: Shell, names: tuple[str, ...], as_json: bool, **days: Any) -> None:
    """Count them by error.

    \b
    Example: dq dead-letters list orders --from 2026-04-27
    """
    groups = shell.project.dead_letters(*names, **days).groups()
    if as_json:
        show_json(dead_letters=[asdict(group) for group in groups])
    elif groups:
        show_table(
            ("name", "reason", "count", "from", "to", "error, for example"),
            [(g.name, g.reason, g.count, g.first_day, g.last_day, g.example) for g in groups],
        )
    else:
        say("There are no open dead letters.")


@_chosen
def export(shell: Shell, names: tuple[str, ...], **days: Any) -> None:
    """Write them as JSON Lines, to fix and replay.

    \b
    Example: dq dead-letters export orders > letters.jsonl
    """
    shell.project.dead_letters(*names, **days).write(sys.stdout.buffer)


@_chosen
@click.option("--id", "ids", multiple=True, help="Only the letter with this id. Can be repeated.")
def dismiss(shell: Shell, names: tuple[str, ...], ids: tuple[str, ...], **days: Any) -> None:
    """Close them without a replay. They stay in the table.

    \b
    Example: dq dead-letters dismiss orders --to 2026-03-31
    """
    dismissed = shell.project.dead_letters(*names, **days).dismiss(ids)
    say(f"Dismissed {count(dismissed, 'dead letter')}.")


@click.command()
@click.argument("file")
@click.option("--fix", metavar="SCRIPT.py:FUNC", help="Pass each letter's raw text through FUNC.")
@click.option("--dry-run", is_flag=True, help="Validate the fixes, and change nothing.")
@json_option
@pass_shell
def replay(shell: Shell, file: str, fix: str | None, dry_run: bool, as_json: bool) -> None:
    """Replay exported dead letters, whose `raw` was edited or is passed through FUNC.

    \b
    Example: dq replay letters.jsonl --fix fix.py:mend --dry-run
    """
    from dq_assets.ingest.dead_letters import load_fix, read_letters

    project = shell.project
    function = load_fix(fix, project.config.path.parent) if fix else None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(file)
        if file == "-":  # read to its end first, since the export may still hold the warehouse
            with (path := Path(folder, "stdin")).open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        results = project.iter_replay(read_letters(path), function, dry_run)
        leave(_report_replay(results, dry_run, as_json))


def _report_replay(results: Iterable[Replayed | Outcome], dry_run: bool, as_json: bool) -> Exit:
    counts = Counter(dict.fromkeys(("replayed", "invalid", "skipped", "refused"), 0))
    shown, lines, code = list[Replayed](), [], Exit.FINE
    for result in results:
        if isinstance(result, Replayed):
            counts[result.outcome] += 1
            if result.outcome in ("invalid", "refused"):
                code = max(code, Exit.FINDING)
                shown += [result] * (len(shown) < _SHOWN)
        elif isinstance(result, Failed):
            complain(str(result))
            code = Exit.NOT_DONE
        else:
            lines.append(describe(result))
    if as_json:
        show_json(**counts, dry_run=dry_run, examples=[asdict(result) for result in shown])
        return code
    say(
        f"{counts['replayed']:,} {'would be ' * dry_run}replayed, {counts['invalid']:,} still "
        f"invalid, {counts['refused']:,} cannot be replayed, {counts['skipped']:,} skipped."
    )
    for line in [
        *(f"  {r.name} {r.origin or r.id}: {'; '.join(r.errors[:5])}" for r in shown),
        *lines,
    ]:
        say(line)
    return code
