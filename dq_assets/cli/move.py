"""`dq move` and `dq relabel`."""

import click

from dq_assets.cli.render import say
from dq_assets.cli.shell import Shell, command
from dq_assets.model.plurals import count


@command
@click.argument("file")
def move(shell: Shell, file: str) -> None:
    """Copy a DuckDB warehouse into a new one, such as PostgreSQL.

    First stop the daemon, and set `warehouse` in dq.yaml to the new database, which must be
    empty. FILE is the old DuckDB file. dq copies its own tables in one transaction, so the next
    sync goes on where the last one ended.

    The old file keeps its tables. Tables that you made in it yourself are not copied.

    \b
    Example: dq move warehouse.duckdb
    """
    for name, rows in shell.project.move(file).items():
        say(f"{name}  {count(rows, 'row')}")


@command
@click.argument("environment")
def relabel(shell: Shell, environment: str) -> None:
    """Take over a copy of another environment's warehouse.

    A warehouse is labelled with the `environment` of the first project that wrote to it, and dq
    refuses to use it from any other environment. This command gives it this project's label
    instead. ENVIRONMENT is the label that it has now. Run it only on a copy, such as a backup of
    production that you restored for staging.

    \b
    Example: dq relabel production
    """
    shell.project.relabel(environment)
    say(f"The warehouse now belongs to {shell.project.config.environment}.")
