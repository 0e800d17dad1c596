"""`dq init` and `dq schema`."""

from pathlib import Path

import click

from dq_assets.cli.render import count, say
from dq_assets.cli.shell import Shell, command, main

_NAMED = 5  # of what is left out for one reason


@command
@click.option("--from", "url", metavar="URL", help="Draft tables from this database's catalog.")
@click.option("--table", "tables", metavar="GLOB", multiple=True, help="Only such tables.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="No such tables.")
def init(shell: Shell, url: str | None, tables: tuple[str, ...], exclude: tuple[str, ...]) -> None:
    """Write a project. It never overwrites one.

    \b
    Example: dq init --from postgresql://reader@localhost/shop --exclude 'audit_*'
    """
    from dq_assets.project import scaffold

    folder = Path(shell.folder or ".")
    draft = scaffold.init(folder, url, tables, exclude)
    columns = sum(len({*table.key, *table.columns}) for table in draft.tables)
    counts = f" with {count(len(draft.tables), 'table')} and {count(columns, 'column')}"
    say(f"Wrote {folder / 'dq.yaml'}{counts if url else ''}.")
    for reason, names in draft.omissions().items():
        more = f" and {len(names) - _NAMED:,} more in dq.yaml" if len(names) > _NAMED else ""
        say(f"Left out ({reason}): {', '.join(names[:_NAMED])}{more}.")
    to_do = "Declare its tables in it." if url else "Declare a source and its tables in it."
    say("Next: `dq sync`, then `dq dev`." if draft.tables else to_do)


@main.group()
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
    from dq_assets.project import scaffold

    _show(scaffold.infer_schema(file))


@schema.command()
@click.argument("name")
@click.option("--dialect", "--sql", metavar="NAME", help="Write CREATE TABLE in this SQL dialect.")
@click.pass_obj
def export(shell: Shell, name: str, dialect: str | None) -> None:
    """Write the schema of an element or feed as JSON Schema, or as CREATE TABLE.

    \b
    Example: dq schema export orders --dialect postgres
    """
    from dq_assets.project import scaffold

    if dialect:
        click.echo(scaffold.create_table(shell.project, name, dialect))
    else:
        _show(scaffold.json_schema(shell.project, name))


def _show(document: object) -> None:
    import orjson

    exact = orjson.dumps(document, lambda number: orjson.Fragment(str(number)), orjson.OPT_INDENT_2)
    click.echo(exact.decode())
