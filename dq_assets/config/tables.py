"""Turns the names and SQL of a `tables:` entry into what its elements' queries are made of."""

import re
from contextlib import suppress

from dq_assets import queries
from dq_assets.config.spec import ColumnSpec, TableSpec
from dq_assets.errors import ConfigError
from dq_assets.model.elements import Table, TableColumn
from dq_assets.model.following import TablePath

MAX_COLUMNS = 1000
_PART = r'"(?:[^"]|"")+"|`[^`]+`|[^."`]+'  # of a table's name: quoted, or up to the next dot


def table_of(name: str, spec: TableSpec, dialect: str) -> Table:
    _check_columns(spec)
    if spec.json_schema is not None and len(spec.key) > 1:
        raise ConfigError(
            "a table's `schema` validates a key of one column, and this key has several columns.",
            "Remove `schema` from the table.",
        )
    in_source = tuple(_read_from(spec.columns.get(c), dialect) or c for c in spec.key)
    key = tuple(
        " AS ".join(queries.quoted(each, dialect) for each in dict.fromkeys(names))
        for names in zip(in_source, spec.key, strict=True)
    )
    where = spec.where and queries.single_expression(spec.where, dialect)
    parts = parts_of(spec.relation or name)
    relation = ".".join(queries.quoted(part, dialect) for part in parts)
    return Table(name, relation, key, where, parts, _named_columns(spec, dialect), in_source)


def member_columns(spec: TableSpec, dialect: str) -> list[str]:
    """Returns the listed columns that become elements.

    A key column that is listed only to give its name in the source does not become one.
    """
    return [
        name
        for name, column in spec.columns.items()
        if not (
            name in spec.key and column.model_fields_set == {"sql"} and _read_from(column, dialect)
        )
    ]


def column_of(name: str, spec: ColumnSpec, table: TableSpec, dialect: str) -> TableColumn:
    key_position = table.key.index(name) if name in table.key else None
    read_from = _read_from(spec, dialect)
    is_own_value = (spec.sql and not read_from) or spec.unset or spec.json_schema is not None
    if key_position is not None and (spec.link is None or is_own_value):
        raise ConfigError(
            f"{name} is a column of the key, so it is copied without being listed.",
            "Remove it from `columns`. A key column may be listed only to give it a `link`, or an "
            "`sql` that is just its name in the source. It cannot have `unset` or `schema`.",
        )
    expression = spec.sql and queries.single_expression(spec.sql, dialect)
    quoted = queries.quoted(name, dialect)
    sql = f"{expression} AS {quoted}" if expression else quoted
    return TableColumn(name, sql, expression, tuple(spec.unset), key_position, read_from)


def default_name(table: str, column: str) -> str:
    """The name of a column's element, with `_` for whatever a name cannot hold."""
    return f"{table}__{re.sub(r'[^A-Za-z0-9_]+', '_', column)}"


def from_text(path: TablePath) -> str:
    """A table's name as `from` spells it."""
    quoted = ('"' + p.replace('"', '""') + '"' if re.search(r'[."`]', p) else p for p in path.parts)
    return ".".join(quoted)


def _read_from(spec: ColumnSpec | None, dialect: str) -> str | None:
    return queries.column_named(spec.sql, dialect) if spec and spec.sql else None


def _named_columns(spec: TableSpec, dialect: str) -> tuple[str, ...]:
    """The source's columns that an entry mentions, among other words of its SQL."""
    names = [*spec.ignore, (spec.changed_at or "").strip('"`')]
    names += (name for name in spec.key if name not in spec.columns)
    names += (name for name, column in spec.columns.items() if not column.sql)
    for sql in filter(None, (spec.where, *(column.sql for column in spec.columns.values()))):
        with suppress(ConfigError):  # which is reported with that column's line
            names += queries.names_in(sql, dialect)
    return tuple(sorted({name.lower() for name in names}))


def parts_of(text: str) -> tuple[str, ...]:
    if not re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART})){{0,2}}", text):
        raise ConfigError(
            "`from` is not the name of a table.",
            "Write it like sales.orders. If a part of the name contains a dot, quote that part: "
            "'\"v1.orders\"'.",
        )
    parts = (p[1:-1].replace('""', '"') if p[0] in '"`' else p for p in re.findall(_PART, text))
    return tuple(parts)


def _check_columns(spec: TableSpec) -> None:
    names = [*spec.key, *(name for name in spec.columns if name not in spec.key)]
    if len(names) > MAX_COLUMNS:
        raise ConfigError(
            f"the entry has over {MAX_COLUMNS:,} columns.", "Split it into two entries."
        )
    if len(set(spec.key)) < len(spec.key):
        raise ConfigError("its `key` names a column twice.", "List each column only once.")
    seen: set[str] = set()
    for name in names:
        if name.lower() in seen or name.lower().startswith("_dq_") or not name:
            raise ConfigError(
                f"the column {name!r} needs another name. Names cannot be empty, differ only in "
                "case, or start with _dq_.",
                "List it under a new name, with `sql` to select it.",
            )
        seen.add(name.lower())
    if both := [name for name in spec.ignore if name in names]:
        raise ConfigError(
            f"{both[0]} is in `ignore`, and also in `key` or `columns`.",
            "Remove it from one of the two.",
        )
