"""`dq forget`, `dq drop` and `dq rekey`."""

from pathlib import Path
from typing import Any

import click

from dq_assets.cli.render import complain_by_cause, say, show_json
from dq_assets.cli.shell import Exit, Shell, command, json_option
from dq_assets.model.plurals import count


@command
@click.argument("name")
@click.argument("keys", nargs=-1, metavar="KEY...")
@click.option(
    "--file", type=Path, metavar="FILE", help="Also read keys from this file, one on each line."
)
@click.option(
    "--field",
    metavar="NAME",
    help="The field of a feed, or the column of a table without a key, in which to look for "
    "the keys. The default is the feed's key.",
)
@click.option(
    "--linked",
    is_flag=True,
    help="Also erase the past of the rows that link to the keys, such as a customer's orders.",
)
@click.option("--dry-run", is_flag=True, help="Count what would be erased, and change nothing.")
@click.option(
    "--readmit",
    is_flag=True,
    help="Erase nothing. Let a feed load records with these forgotten keys again.",
)
@json_option
def forget(
    shell: Shell,
    name: str,
    keys: tuple[str, ...],
    file: Path | None,
    field: str | None,
    linked: bool,
    dry_run: bool,
    readmit: bool,
    as_json: bool,
) -> Exit:
    """Erase what dq has stored about some keys, such as one customer.

    NAME is a table, element, feed or manifest set. Write a two-column KEY like this: 7,north.
    For a table, first delete the rows in the source, because dq keeps the table equal to the
    source.

    dq erases the keys from histories, dead letters, feeds and manifest sets, and from the copies
    that it writes. This cannot be undone, so try --dry-run first.

    It exits with 1 if the source still has the keys' rows, or if rows that link to the keys have
    stored data and you did not give --linked. It exits with 3 if dq could not reach a place that
    may hold the data.

    \b
    Example: dq forget customers 1042 --linked --dry-run
    Example: dq forget signups ann@example.com --field email
    """
    from dq_assets.project import read_keys

    keys += tuple(read_keys(file)) if file else ()
    if readmit and (dry_run or linked):
        raise click.UsageError("--readmit takes neither --dry-run nor --linked.")
    if readmit:
        say(f"Readmitted {count(shell.project.readmit(name, *keys, field=field), 'key')}.")
        return Exit.FINE
    done = shell.project.forget(name, *keys, field=field, linked=linked, dry_run=dry_run)
    if as_json:
        show_json(
            dry_run=dry_run,
            exit_code=done.exit_code,
            reasons=done.reasons,
            erased=done.erased,
            kept=done.kept,
            linked_kept=done.linked_kept,
            linked_past=done.linked_past,
            unreached=done.unreached,
            advice=done.advice,
        )
    else:
        say(str(done))
    complain_by_cause((failed.element, failed.failure, str(failed)) for failed in done.failures)
    return Exit(done.exit_code)


@command
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option(
    "--history",
    is_flag=True,
    help="Also erase the column's past values from its table's history, and from every copy "
    "that dq writes.",
)
def drop(shell: Shell, names: tuple[str, ...], history: bool) -> Exit:
    """Drop tables and columns that dq no longer loads.

    When you remove a table from dq.yaml, or a followed source drops a table or column, the
    warehouse keeps it as a leftover. `dq check` lists the leftovers, and this command removes
    them for good. It refuses to drop anything that is still loaded.

    A history table is dropped only if you name it, or give --history. The NAME OUTPUT/TABLE
    tells dq that you have dropped that table in an output yourself.

    \b
    Example: dq drop items__colour
    Example: dq drop users__ip --history
    """
    project = shell.project
    if history:
        say(str(done := project.drop_history(*names)))
        return Exit.NOT_DONE if done.unreached else Exit.FINE
    former = project.leftover_columns()
    dropped = project.drop(*names)
    if own := [name for name in dropped if "/" not in name]:
        say(f"Dropped {', '.join(own)}.")
    if far := [name for name in dropped if name not in own]:
        say(f"Noted that you have dropped {', '.join(far)}. dq did not check the destination.")
    for column in project.kept_for_views([c for name in dropped for c in former.get(name, ())]):
        say(f"Your views still read {column}. It stays, as NULL, until no view reads it.")
    for name, past in project.past_columns().items():
        if name in dropped:
            say(f"The history still has the column {past}. `dq drop {name} --history` erases it.")
    return Exit.FINE


@command
@click.argument("name")
@click.argument("number", type=int, required=False)
@click.option(
    "--same", is_flag=True, help="Record that the value of each row's key stayed the same."
)
@click.option(
    "--key", metavar="KEY", help="The current key of one row. Give its old key with --was."
)
@click.option(
    "--was",
    multiple=True,
    metavar="OLD",
    help="The old key of the row that --key names. Can be repeated. Leave it out if the row "
    "had no old key.",
)
@click.option(
    "--erase",
    is_flag=True,
    help="Erase the versions of all rows from before the key changed. This cannot be undone.",
)
def rekey(shell: Shell, name: str, number: int | None, **answer: Any) -> None:
    """Tell `dq forget` how a table's old keys match its current keys.

    After a table's key has changed, its history has versions under the old key. If `dq forget`
    cannot tell which rows those versions belong to, it asks you to run this command.

    With only NAME, the command lists the table's earlier keys, each with a NUMBER. With a
    NUMBER, give one of --same, --key and --erase.

    \b
    Example: dq rekey customers
    Example: dq rekey customers 1 --key 7 --was 1042
    """
    if number is None and any(answer.values()):
        raise click.UsageError(f"Give the NUMBER of an earlier key. `dq rekey {name}` lists them.")
    if number is not None:
        say(shell.project.rekey(name, number, **answer))
        return
    for n, earlier in enumerate(listed := shell.project.earlier_keys(name), 1):
        say(f"{n}  {earlier}")
    if not listed:
        say(f"No history has an earlier key of {name}.")
