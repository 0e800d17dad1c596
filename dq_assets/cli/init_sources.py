"""What `dq init` does and says about databases."""

import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dq_assets.cli.render import complain, complain_by_cause, say
from dq_assets.cli.shell import Exit, Shell
from dq_assets.errors import GONE_REMEDY, DqError, UsageError
from dq_assets.model.outcomes import Probe
from dq_assets.model.plurals import count

if TYPE_CHECKING:
    from dq_assets.project import Project
    from dq_assets.project.scaffold import NewSource

_NAMED = 5  # of what is left out for one reason
_NAMED_IF_FOLLOWED = 50  # since dq.yaml does not list them
_MANY_COLUMNS = 300


def start_project(shell: Shell) -> None:
    from dq_assets.project import scaffold

    scaffold.start_project(path := scaffold.file_of(shell.folder))
    say(f"Wrote {_shown(path)}.\nDeclare a source and its tables in it.")


def add_source(
    shell: Shell, url: str, tables: Sequence[str], exclude: Sequence[str], follow: bool
) -> Exit:
    from dq_assets.project import scaffold

    path = scaffold.file_of(shell.folder)
    is_new = not path.exists()
    source = scaffold.add_source(path, url, tables, exclude, follow)
    done = (
        f"Wrote {_shown(path)}" if is_new else f"Added the source {source.name} to {_shown(path)}"
    )
    if follow:
        _describe_followed(shell.project, source.name, done)
    else:
        _describe_drafted(source, done)
    if source.default:
        say(f"Set `defaults.source` to {source.default}, which the earlier entries read.")
    if not (follow or source.draft.tables):
        say("Declare its tables in it.")
        return Exit.FINE
    if not follow:
        with suppress(DqError):  # so that a rename is proven even before the first sync
            shell.project.follow_source(source.name)
    return _try(shell.project, "Next: `dq sync`, then `dq dev`.")


def update_project(shell: Shell, tables: Sequence[str], exclude: Sequence[str]) -> Exit:
    from dq_assets.project import Project, scaffold

    update = scaffold.update(shell.project, tables, exclude)
    say("\n".join(update.changes) or "The sources have nothing new.")
    if update.leftovers:
        command = shlex.join(["dq", "drop", *update.leftovers])
        say(f"The warehouse keeps what was removed, until you run `{command}`.")
    advice = "Next: `dq plan`, then `dq sync`." if update.changes else ""
    return _try(Project(shell.folder, now=shell.now), advice, update.rekeyed)


def _describe_drafted(source: "NewSource", done: str) -> None:
    tables = source.draft.tables
    columns = sum(table.width for table in tables)
    say(f"{done} with {count(len(tables), 'table')} and {count(columns, 'column')}.")
    for reason, names in source.draft.omissions().items():
        _list(f"Left out ({reason})", names)
    _list("Copied as they are, with no key", [table.name for table in tables if not table.key])
    _list(
        "Renamed in the warehouse", [f"{t.relation} is {t.name}" for t in tables if t.is_name_taken]
    )
    if columns > _MANY_COLUMNS:
        say(
            "Each listed column is an asset, and a rename or drop of one needs `dq init --update`. "
            "With --follow, dq.yaml has a few lines, and keeps up with the database by itself."
        )


def _describe_followed(project: "Project", source: str, done: str) -> None:
    from dq_assets.project import scaffold

    followed = scaffold.followed_in(project, source)
    tables, columns = count(followed.tables, "table"), count(followed.columns, "column")
    say(f"{done}, which follows {tables} with {columns}.")
    for heading, names in followed.notes.items():
        _list(heading, names, _NAMED_IF_FOLLOWED, "")


def _list(heading: str, names: list[str], most: int = _NAMED, where: str = " in dq.yaml") -> None:
    more = f" and {len(names) - most:,} more{where}" if len(names) > most else ""
    if names:
        say(f"{heading}: {', '.join(names[:most])}{more}.")


def _try(project: "Project", advice: str, rekeyed: Sequence[str] = ()) -> Exit:
    """Tries the project as `dq check` does, and gives the `advice` only if that finds nothing."""
    try:
        failing = [_without_update(probe) for probe in project.check() if probe.failure]
    except DqError as error:
        complain(f"`dq sync` would fail: {error}")
        return Exit.USAGE if isinstance(error, UsageError) else Exit.NOT_DONE
    if failing:
        complain("This is still wrong:")
        complain_by_cause((probe.element, probe.failure, str(probe)) for probe in failing)
        is_permanent = any(p.failure and p.failure.kind == "permanent" for p in failing)
        return Exit.USAGE if is_permanent else Exit.NOT_DONE
    if rekeyed:  # whether the rows and the user's views can take a new key, only a plan tells
        say(f"Next: `{shlex.join(['dq', 'plan', *rekeyed])}`, which tries the new key.")
    elif advice:
        say(advice)
    return Exit.FINE


def _without_update(probe: Probe) -> Probe:
    """The same failure, without the advice to run what has just run."""
    if not probe.failure or probe.failure.remedy != GONE_REMEDY:
        return probe
    return replace(probe, failure=replace(probe.failure, remedy="Correct it in dq.yaml."))


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
