"""Builds what `*` adds to a table: its columns, and what the catalog has shown of it."""

from collections.abc import Mapping
from dataclasses import replace

from dq_assets import queries
from dq_assets.config.following import TableEntry
from dq_assets.config.spec import STAR
from dq_assets.errors import GONE_REMEDY, ConfigError
from dq_assets.model.elements import Element, Source, Table, TableColumn
from dq_assets.model.following import TablePath


def check_star(entry: TableEntry, source: Source) -> None:
    """Raises if an entry's `*`, or its lack of a key, does not fit the rest of it."""
    spec = entry.spec
    if entry.has_star and spec.columns[STAR].model_fields_set:
        raise ConfigError(
            "'*' takes no settings.",
            "Put the settings on the table, or list the column that needs them.",
        )
    if entry.has_star and source.is_warehouse:
        raise ConfigError("'*' cannot read a feed's table.", "List the columns by name.")
    if not spec.key and (entry.listed or not entry.has_star):
        raise ConfigError(
            "a table without a key cannot list its columns, because it is copied as a whole.",
            "Write `columns: '*'`, and leave columns out with `ignore`. Or give the table a `key`.",
        )
    for setting, is_set in {
        "history": spec.history,
        "schema": spec.json_schema is not None,
        "changed_at": spec.changed_at is not None,
    }.items():
        if is_set and not spec.key:
            cause = f"a table without a key cannot have `{setting}`."
            raise ConfigError(cause, f"Remove `{setting}`, or give the table a `key`.")


def as_seen(table: Table, entry: TableEntry) -> Table:
    seen = entry.seen
    table = replace(
        table,
        has_star=entry.has_star,
        is_followed=entry.is_followed,
        has_guessed_key=entry.has_guessed_key,
        ignored=tuple(name.lower() for name in entry.spec.ignore),
        refusal=_refusal(entry),
    )
    if seen is None:
        return table
    # A column that `*` withholds has had its notice, and so is no drift either.
    columns = (*entry.starred(), *(c for c in seen.columns if c.withheld and entry.has_star))
    return replace(
        table,
        named=tuple(sorted({*table.named, *(column.name.lower() for column in columns)})),
        origin=seen.origin,
        withheld=tuple(entry.withheld()),
        former_parts=tuple(sorted(path.parts for path in seen.former)),
        renamed=tuple(sorted(seen.renamed.items())),
    )


def starred_elements(
    anchor: Element, entry: TableEntry, targets: Mapping[tuple[str, TablePath, str], str]
) -> tuple[Element, ...]:
    """Returns an attribute or link for each column that `*` takes.

    Their names contain a dot, so they cannot clash with the name of a declared element.
    """
    assert anchor.table
    template = replace(
        anchor, schema=None, history=False, changes=False, changed_at=None, description=None
    )
    key, starred = [name.lower() for name in anchor.table.key_in_source], []
    for seen in entry.starred():
        path, referred = seen.refers_to or (TablePath("", ""), "")
        parent = targets.get((entry.source, path, referred.lower()))
        key_position = key.index(seen.name.lower()) if seen.name.lower() in key else None
        if key_position is not None and not parent:
            continue
        sql = queries.quoted(seen.name, anchor.source.address.dialect)
        element = replace(
            template,
            name=f"{anchor.name}.{seen.name}",
            kind="link" if parent else "attribute",
            anchors=(anchor.name, parent) if parent else (anchor.name,),
            query=anchor.table.query(sql) if key_position is None else anchor.query,
            column=TableColumn(seen.name, sql, None, (), key_position),
            sensitive=seen.is_personal and key_position is None,
        )
        starred.append(element)
    return tuple(starred)


def _refusal(entry: TableEntry) -> tuple[str, str] | None:
    seen = entry.seen
    if not entry.has_star:
        return None
    if seen is None:
        remedy = f"{GONE_REMEDY} A table of another database needs a source of its own."
        return "the source's catalog has no such table, so '*' cannot take its columns.", remedy
    if seen.loss:
        remedy = f"Only if the loss is intended, run `dq resync {entry.name} --force`."
        return f"{seen.loss}.", f"Check the source and the user's grants. {remedy}"
    if seen.is_gone and entry.is_followed:
        return (
            f"the table {seen.path} is gone.",
            "Remove everything in dq.yaml that still refers to the table.",
        )
    if not (entry.spec.key or any(entry.starred())):
        cause = f"the table {seen.path} has no key, and no column that '*' takes."
        return (
            cause,
            "Add the table to its source's `ignore`, or declare it under `tables:` with a `key`.",
        )
    return None
