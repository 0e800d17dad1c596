"""`dq ingest`, `dq dead-letters` and `dq replay`."""

import shutil
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict, astuple
from pathlib import Path
from typing import Any

import click

from dq_assets.cli.render import complain, failure_json, say, show_json, show_table
from dq_assets.cli.shell import (
    Exit,
    Shell,
    command,
    json_option,
    main,
    names_argument,
)
from dq_assets.cli.sync_lines import describe
from dq_assets.model.ingested import Ingested, Replayed, replay_summary
from dq_assets.model.outcomes import Failed, Outcome
from dq_assets.model.plurals import count

_SHOWN = 10  # letters that a replay leaves open
_ERRORS_SHOWN = 50  # of ingested manifest


@command
@click.argument("name", default="*")
@click.argument("files", nargs=-1, metavar="[FILE]...")
@click.option(
    "--force",
    is_flag=True,
    help="Load the named FILE of a snapshot feed, although dq refused it as too small, empty or "
    "cut off. It replaces all rows of the table.",
)
@json_option
def ingest(shell: Shell, name: str, files: tuple[str, ...], force: bool, as_json: bool) -> Exit:
    """Load the new files of feeds and manifest sets.

    dq validates each record. Valid records go into the feed's table, and invalid ones are set
    aside as dead letters. dq then syncs the elements that read the feed.

    With no FILE, dq loads what is new in the inbox of the feed NAME, or of all feeds. Give - as
    FILE to read JSON Lines from stdin.

    It exits with 1 if a file was refused, belongs to no feed, or has a smaller share of valid
    records than min_valid. It exits with 3 if a file or a sync failed.

    \b
    Example: dq ingest
    Example: tail -f orders.jsonl | dq ingest orders -
    """
    from dq_assets.cli.progress import Progress

    given = [sys.stdin.buffer if file == "-" else file for file in files]
    reports, code, is_idle = list[object](), Exit.FINE, True
    with Progress("Ingesting", {}) as progress:
        results = shell.project.iter_ingest(name, *given, force=force, on_records=progress.read)
        for ingested in results:
            failed = Exit.NOT_DONE if ingested.outcome == "failed" else Exit.FINE
            code = max(code, failed, Exit(ingested.is_finding))
            if as_json:
                reports.append(_as_json(ingested))
            is_idle = False
            with progress.reporting(ingested.name):
                if not as_json or failed:
                    (complain if failed else say)(describe_file(ingested))
            if shell.debug and ingested.error:
                traceback.print_exception(ingested.error)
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
    shell.warn_of_sinks()
    return code


@command
@click.argument("name")
def locate(shell: Shell, name: str) -> None:
    """Print the real path of a file whose name dq hides.

    A file's name may identify a person, so dq shows the files of a sensitive feed under hidden
    names. NAME is such a name. The file must still exist.

    \b
    Example: dq locate inbox/signups/hidden-90be41c7d3a25f18.csv
    """
    say(str(shell.project.locate(name)))


def describe_file(ingested: Ingested) -> str:
    errors = [f"{id_}: {e}" for id_, of_id in ingested.invalid_records.items() for e in of_id]
    if ingested.validity and ingested.is_finding and not ingested.invalid_records:
        # A failure's message already quotes its only invalid record.
        is_quoted = ingested.failure and ingested.validity.invalid <= 1
        errors = [] if is_quoted else ["; ".join(s.errors) for s in ingested.validity.samples[:3]]
    if len(errors) > _ERRORS_SHOWN:
        errors[_ERRORS_SHOWN:] = [f"And {len(errors) - _ERRORS_SHOWN:,} more, in its dead letter."]
    return "\n  ".join([f"{ingested.name}  {ingested}", *errors])


def _as_json(ingested: Ingested) -> dict[str, object]:
    return {
        "name": ingested.name,
        "file": ingested.file,
        "outcome": ingested.outcome,
        "valid": ingested.validity.valid if ingested.validity else 0,
        "invalid": ingested.validity.invalid if ingested.validity else 0,
        "failure": failure_json(ingested.failure),
        "invalid_records": ingested.invalid_records,
        "left_out": [asdict(part) for part in ingested.left_out],
        "notes": ingested.notes,
    }


@main.group("dead-letters")
def dead_letters() -> None:
    """List, export or dismiss the records that were rejected.

    A dead letter is an invalid row, record or manifest, which dq keeps with its errors. It is
    open until it is fixed or dismissed.

    \b
    Example: dq dead-letters list orders
    """


def _letters_command(function: Callable[..., None]) -> click.Command:
    """Make a subcommand of `dead-letters` that takes names, a file and a range of days."""
    last = "Only the dead letters of this day or earlier."
    function = click.option("--to", "end", metavar="DAY", help=last)(function)
    first = "Only the dead letters of this day or later, such as 2026-04-27."
    function = click.option("--from", "start", metavar="DAY", help=first)(function)
    of_file = "Only the dead letters from files of this name, such as inbox/orders/a.csv."
    function = click.option("--origin", metavar="FILE", help=of_file)(function)
    name = function.__name__.rstrip("_")
    return dead_letters.command(name)(names_argument(click.pass_obj(function)))


@_letters_command
@json_option
def list_(shell: Shell, names: tuple[str, ...], as_json: bool, **days: Any) -> None:
    """Count the open dead letters, grouped by error.

    NAME is a feed, a manifest set or an element. The command changes nothing.

    \b
    Example: dq dead-letters list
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


@_letters_command
@click.option(
    "--output",
    metavar="FILE",
    help="The file to write: a spreadsheet (.xlsx or .csv), or JSON Lines (.jsonl).",
)
def export(shell: Shell, names: tuple[str, ...], output: str | None, **days: Any) -> None:
    """Write the open dead letters to a file, so that you can fix them.

    Without --output, they go to stdout as JSON Lines. They stay open until you pass the fixed
    file to `dq replay`. A spreadsheet holds the dead letters of one feed.

    \b
    Example: dq dead-letters export orders --output letters.xlsx
    Example: dq dead-letters export orders > letters.jsonl
    """
    letters = shell.project.dead_letters(*names, **days)
    if output is None:
        letters.write(sys.stdout.buffer)
    else:
        saved = letters.save(output)
        say(f"Wrote {count(saved, 'dead letter')} to {output}.")


@_letters_command
@click.option(
    "--id",
    "ids",
    metavar="ID",
    multiple=True,
    help="Only the dead letter with this id. Can be repeated.",
)
@click.option("--dry-run", is_flag=True, help="Count the dead letters by file, and change nothing.")
@click.option("--undo", is_flag=True, help="Reopen dead letters that were dismissed.")
def dismiss(
    shell: Shell,
    names: tuple[str, ...],
    ids: tuple[str, ...],
    dry_run: bool,
    undo: bool,
    **days: Any,
) -> None:
    """Close dead letters without loading their records.

    A dismissed dead letter stays in the table dead_letters, but no longer counts as a problem
    and cannot be replayed. With no NAME and no option, all open dead letters are dismissed.

    \b
    Example: dq dead-letters dismiss orders --to 2026-04-27 --dry-run
    Example: dq dead-letters dismiss orders --origin inbox/orders/a.csv
    """
    done = shell.project.dead_letters(*names, **days).dismissal(ids, dry_run=dry_run, undo=undo)
    if dry_run and done.files:
        show_table(("name", "file", "day", "count"), [astuple(file) for file in done.files])
    say(str(done))


@command
@click.argument("file")
@click.option(
    "--fix",
    metavar="SCRIPT.py:FUNC",
    help="Fix each record with this Python function. It takes the raw text, and returns text, "
    "a dict, or None to skip the record. Not for spreadsheets.",
)
@click.option("--dry-run", is_flag=True, help="Validate the fixed records, and change nothing.")
@json_option
def replay(shell: Shell, file: str, fix: str | None, dry_run: bool, as_json: bool) -> Exit:
    """Load dead letters that you have fixed.

    FILE comes from `dq dead-letters export`. It is a spreadsheet whose cells you have corrected,
    or JSON Lines in which you have edited the field `raw`. Give - as FILE to read stdin.

    dq validates each record again. A valid record goes into its feed's table, and its dead
    letter is closed. dq then syncs the elements that read the feed.

    It exits with 1 if a record is still invalid, or cannot be replayed.

    \b
    Example: dq replay letters.xlsx
    Example: dq replay letters.jsonl --fix fix.py:repair --dry-run
    """
    from dq_assets.project import load_fix

    project = shell.project
    function = load_fix(fix, project.config.path.parent) if fix else None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(file)
        if file == "-":  # read to its end first, since the export may still hold the warehouse
            with (path := Path(folder, "stdin")).open("wb") as copy:
                shutil.copyfileobj(sys.stdin.buffer, copy)
        code = _report_replay(project.iter_replay(path, function, dry_run), dry_run, as_json)
    shell.warn_of_sinks()
    return code


def _report_replay(results: Iterable[Replayed | Outcome], dry_run: bool, as_json: bool) -> Exit:
    counts = Counter(dict.fromkeys(("replayed", "invalid", "skipped", "refused"), 0))
    shown, lines, code = list[Replayed](), [], Exit.FINE
    for result in results:
        if isinstance(result, Replayed):
            counts[result.outcome] += 1
            if result.outcome in ("invalid", "refused"):
                code = max(code, Exit.FINDING)
                if len(shown) < _SHOWN:
                    shown.append(result)
        elif isinstance(result, Failed):
            complain(str(result))
            code = Exit.NOT_DONE
        else:
            lines.append(describe(result))
    if as_json:
        show_json(**counts, dry_run=dry_run, examples=[asdict(result) for result in shown])
        return code
    say(replay_summary(counts, dry_run))
    for letter in shown:
        where = f"{letter.name} {letter.origin or letter.id}".lstrip()
        say(f"  {where}: {'; '.join(letter.errors[:5])}")
    for line in lines:
        say(line)
    return code
