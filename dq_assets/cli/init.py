"""`dq init` and `dq schema`."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dq_assets.cli.init_sources import add_source, start_project, update_project
from dq_assets.cli.render import complain, say, show_table
from dq_assets.cli.shell import Exit, Shell, command, main
from dq_assets.model.plurals import count

if TYPE_CHECKING:
    from dq_assets.project.scaffold import Inferred

_settings_option = click.option(
    "--set",
    "settings",
    metavar="YAML",
    multiple=True,
    help='A setting for reading the file, written as in dq.yaml, such as "sheet: Sales" or '
    '"csv: {encoding: cp1252}". Can be repeated.',
)


@command
@click.option(
    "--from",
    "url",
    metavar="URL",
    help="Add this database as a source, and list its tables and columns in dq.yaml.",
)
@click.option(
    "--follow",
    is_flag=True,
    help="With --from, list no tables. dq then picks up new tables and columns by itself.",
)
@click.option(
    "--table",
    "tables",
    metavar="GLOB",
    multiple=True,
    help="Take only the tables that match. Can be repeated.",
)
@click.option(
    "--exclude",
    metavar="GLOB",
    multiple=True,
    help="Leave out the tables that match. Can be repeated.",
)
@click.option(
    "--update",
    is_flag=True,
    help="Edit dq.yaml after a migration of a source: apply renames and drops, and add new "
    "tables and columns.",
)
@click.option(
    "--feed", "sample", metavar="FILE", type=Path, help="Add a feed for files like this sample."
)
@click.option(
    "--name",
    metavar="NAME",
    help="With --feed, the feed's name. The default comes from the file's name.",
)
@_settings_option
def init(
    shell: Shell,
    url: str | None,
    follow: bool,
    tables: tuple[str, ...],
    exclude: tuple[str, ...],
    update: bool,
    sample: Path | None,
    name: str | None,
    settings: tuple[str, ...],
) -> Exit:
    """Create a project, or add a database or a feed to it.

    With no option, this writes a dq.yaml for you to fill in. With --from, dq reads the
    database's catalog and declares its tables for you. With --feed, dq drafts a schema from a
    sample file and declares a feed for such files.

    The command writes dq.yaml and a few files beside it, and keeps your comments. It loads no
    data: run `dq sync` or `dq ingest` next.

    \b
    Example: dq init --from postgresql://reader@host/shop --exclude 'audit_*'
    Example: dq init --from sqlite:///crm.db --follow
    Example: dq init --feed 'Sales 2026-04.xlsx'
    """
    if not sample and (name or settings):
        raise click.UsageError("--name and --set need --feed.")
    if update and url:
        raise click.UsageError("--update reads the sources in dq.yaml, and takes no --from.")
    if follow and not url:
        raise click.UsageError(
            "--follow needs --from. To follow a source that is in dq.yaml already, give it "
            "`follow: ['*']`."
        )
    code = Exit.FINE
    if update:
        code = update_project(shell, tables, exclude)
    elif url:
        code = add_source(shell, url, tables, exclude, follow)
    elif not sample:
        start_project(shell)
    if sample:
        _add_feed(shell, sample, name, settings)
    return code


def _add_feed(shell: Shell, sample: Path, name: str | None, settings: Sequence[str]) -> None:
    from dq_assets.project import scaffold

    path = scaffold.file_of(shell.folder)
    feed = scaffold.add_feed(path, sample, name, scaffold.parse_settings(settings))
    trial = feed.inferred.trial
    say(f"Declared the feed {feed.name} in {path.name}, and wrote {feed.schema_file}.")
    for line in feed.inferred.setting_lines:
        say(f"  {line}")
    say(f"\n{_would_land(feed.inferred)}" + (" Here is a preview:\n" if trial.rows else ""))
    if trial.rows:
        rows = [
            [value if value is None else str(value)[:40] for value in row] for row in trial.rows
        ]
        show_table([c.name for c in trial.columns], [[c.type for c in trial.columns], *rows])
    say("\n".join(["", *feed.inferred.notes]))
    say(f"Next: put files in {feed.inbox} and run `dq ingest`, or name one:")
    project = ["--project", shell.folder] if shell.folder else []
    say("  " + shlex.join(["dq", *project, "ingest", feed.name, str(sample)]))


def _would_land(inferred: "Inferred") -> str:
    valid, invalid = inferred.trial.valid, inferred.trial.invalid
    letters = f", with {count(invalid, 'dead letter')}" if invalid else ""
    return f"{count(valid, 'record')} would land{letters}."


@main.group()
def schema() -> None:
    """Draft a JSON Schema from a file, or print a table's schema.

    Both subcommands print to stdout, and change nothing in the project.

    \b
    Example: dq schema infer orders.csv
    Example: dq schema export orders__wide --dialect postgres
    """


@schema.command()
@click.argument("file", type=click.Path(path_type=Path))
@_settings_option
@click.pass_obj
def infer(shell: Shell, file: Path, settings: tuple[str, ...]) -> None:
    """Draft a JSON Schema that fits the records of a sample FILE.

    The schema goes to stdout. If the file needs settings in dq.yaml, such as an encoding, they
    go to stderr. To declare a feed in the same step, use `dq init --feed`.

    \b
    Example: dq schema infer orders.csv > schemas/order.json
    """
    from dq_assets.project import scaffold

    zone = scaffold.project_zone(scaffold.file_of(shell.folder))
    inferred = scaffold.infer(file, scaffold.parse_settings(settings), zone)
    click.echo(scaffold.schema_text(inferred.schema))
    complain("\n".join([_would_land(inferred), *inferred.notes]))
    if lines := inferred.setting_lines:
        complain(
            "\n".join(["Add this to the feed in dq.yaml:", *(f"    {line}" for line in lines)])
        )


@schema.command()
@click.argument("name", required=False)
@click.option(
    "--dialect",
    "--sql",
    metavar="NAME",
    help="Print CREATE TABLE in this SQL dialect, such as postgres.",
)
@click.option(
    "--pandera",
    is_flag=True,
    help="Print a Pandera DataFrameModel, as a start for a check of your own.",
)
@click.option("--dbt", is_flag=True, help="Print dbt's sources.yml for the whole project.")
@click.option(
    "--key-prefix",
    metavar="A/B",
    help="With --dbt, the key_prefix that the assets have in Dagster.",
)
@click.option(
    "--slim",
    is_flag=True,
    help="With --dbt, leave out the elements that are columns of a wide view.",
)
@click.pass_obj
def export(
    shell: Shell,
    name: str | None,
    dialect: str | None,
    pandera: bool,
    dbt: bool,
    key_prefix: str | None,
    slim: bool,
) -> None:
    """Print the schema of a table or feed, for use in another tool.

    NAME is an element, a feed, or a wide view such as orders__wide (a table with all its
    columns). The default format is JSON Schema. --dbt takes no NAME.

    \b
    Example: dq schema export orders__wide --dialect postgres
    Example: dq schema export --dbt > models/sources.yml
    """
    from dq_assets.project import scaffold

    if sum(map(bool, (dialect, pandera, dbt))) > 1:
        raise click.UsageError("Give only one of --dialect, --pandera and --dbt.")
    if dbt == bool(name):
        raise click.UsageError("Give either a NAME, or --dbt for the whole project.")
    if (key_prefix or slim) and not dbt:
        raise click.UsageError(f"{'--slim' if slim else '--key-prefix'} needs --dbt.")
    if not name:
        click.echo(scaffold.dbt_sources(shell.project, key_prefix, slim=slim), nl=False)
    elif pandera:
        click.echo(scaffold.pandera_model(shell.project, name), nl=False)
    elif dialect:
        click.echo(scaffold.create_table(shell.project, name, dialect))
    else:
        click.echo(scaffold.schema_text(scaffold.json_schema(shell.project, name)))
