"""`dq schema`."""

from pathlib import Path

import click

from dq_assets.cli.shell import Shell, pass_shell


@click.group()
def schema() -> None:
    """Draft a JSON Schema from a file, or export one.

    \b
    Example: dq schema infer orders.csv
    """


@schema.command()
@click.argument("file", type=click.Path(path_type=Path))
def infer(file: Path) -> None:
    """Draft a JSON Schema from the first 100,000 records of a file.

    \b
    Example: dq schema infer orders.csv > schemas/order.json
    """
    from dq_assets.draft.schemas import infer_schema

    _show(infer_schema(file))


@schema.command()
@click.argument("name")
@click.option("--dialect", "--sql", metavar="NAME", help="Write CREATE TABLE in this SQL dialect.")
@pass_shell
def export(shell: Shell, name: str, dialect: str | None) -> None:
    """Write the schema of an element or feed as JSON Schema, or as CREATE TABLE.

    \b
    Example: dq schema export orders --dialect postgres
    """
    from dq_assets.project import exporting

    if dialect:
        click.echo(exporting.create_table(shell.project, name, dialect))
    else:
        _show(exporting.json_schema(shell.project, name))


def _show(document: object) -> None:
    import orjson

    exact = orjson.dumps(document, lambda number: orjson.Fragment(str(number)), orjson.OPT_INDENT_2)
    click.echo(exact.decode())
