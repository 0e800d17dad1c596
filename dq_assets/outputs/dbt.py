"""Writes a dbt `sources.yml` for the project's tables, for `dq schema export --dbt`."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from io import StringIO
from itertools import zip_longest
from typing import Any

from ruamel.yaml import YAML

from dq_assets.checks.asset_keys import KeyPaths
from dq_assets.maintenance.leftovers import leftovers
from dq_assets.model.elements import HISTORY_SUFFIX, REJECTED, Element
from dq_assets.model.feeds import TAGS
from dq_assets.model.wide import CHANGED_AT, CHANGES_SUFFIX, DELETED, SUFFIX
from dq_assets.outputs.schema_export import Described, describe, describe_leftover
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import Session
from dq_assets.warehouse.changes.view import shown_names
from dq_assets.warehouse.history import TIMES, history_columns

_LENGTHS = {"day": timedelta(days=1), "hour": timedelta(hours=1)}
# When the period after `last_period` closes, and so when lag begins.
_NEXT_END = {
    "day": "CAST(CAST(last_period AS DATE) + 2 AS TIMESTAMP) AT TIME ZONE {zone}",
    "hour": "(CAST(left(last_period, 10) || ' ' || right(last_period, 5) AS TIMESTAMP) "
    "AT TIME ZONE 'UTC') + INTERVAL '2 hours'",
}
_MINUTE = timedelta(minutes=1)
_LEFT_OVER = "It is no longer synced, and stays as it is until `dq drop` removes it."


def dbt_sources(
    context: ProjectContext, key_prefix: str | None = None, *, slim: bool = False
) -> str:
    """Returns the text of a `sources.yml` that declares the project's tables.

    Args:
        key_prefix: The prefix of the project's asset keys in Dagster.
        slim: Leave out each element whose values a wide view has.
    """
    keys, config = KeyPaths.among(context.config, key_prefix), context.config
    with context.warehouse.read() as session:
        schema = session.rows("SELECT current_schema()")[0][0] if session else None
    tables = [
        {
            "name": name,
            **({"description": _as_text(description)} if description else {}),
            "config": {
                **_freshness(elements),
                "meta": {
                    **({"owner": _as_text(owner)} if owner else {}),
                    "dagster": {"asset_key": keys.path(name)},
                },
            },
            "columns": list(map(_column, columns)),
        }
        for name, description, owner, elements, columns in _tables(context, slim)
    ]
    tables += (
        {"name": name, "description": _LEFT_OVER, "columns": list(map(_column, columns))}
        for name, columns in _leftovers(context, slim)
    )
    schema = schema or ("main" if config.warehouse.is_file else "public")
    source = {"name": "dq_assets", "schema": schema, "loader": "dq-assets", "tables": tables}
    yaml, text = YAML(), StringIO()
    yaml.version, yaml.width = (1, 1), 100  # dbt reads YAML 1.1, in which a plain `on` is true
    yaml.indent(sequence=4, offset=2)
    yaml.dump({"version": 2, "sources": [source]}, text)
    return text.getvalue().removeprefix("%YAML 1.1\n---\n")


def _tables(
    context: ProjectContext, slim: bool
) -> Iterator[tuple[str, str | None, str | None, Sequence[Element], list[Described]]]:
    """Yields each table's name, description, owner, elements and columns."""
    config, ledger = context.config, context.ledger()
    wide = {view.anchor.name: describe(context, view, ledger) for view in config.views}
    for view in config.views:
        anchor = view.anchor
        yield view.name, anchor.description, anchor.owner, view.elements, wide[anchor.name]
        if anchor.changes:
            description = (
                f"The rows of {view.name} with the time that each last changed, and the keys of "
                "deleted rows."
            )
            columns = _as_changes(wide[anchor.name])
            yield view.changes_name, description, anchor.owner, view.elements, columns
    for element in config.elements.values():
        columns = describe(context, element, ledger)
        if not (slim and element.unique):  # only an M:N link is in no wide view
            yield element.name, element.description, element.owner, [element], columns
        if element.history:
            listed = (describe(context, m, ledger)[-1] for m in element.members if m.has_value)
            parts = [*columns, *listed, *(d for d in wide.get(element.name, ()) if d.is_starred)]
            description = f"Each version of the rows of {element.name}."
            yield element.history_name, description, element.owner, [element], _as_history(parts)
    for name, intake in config.intakes.items():
        columns = [*describe(context, intake, ledger), *(Described(tag, False) for tag in TAGS)]
        yield name, intake.inbox.description, intake.inbox.owner, [], columns


def _leftovers(context: ProjectContext, slim: bool) -> Iterator[tuple[str, list[Described]]]:
    """Yields the leftovers of tables with `*`. A migration makes them, and must break no model."""
    left_over = set(leftovers(context))
    for name, entry in sorted(context.ledger().items()):
        if entry.has_star:
            columns = describe_leftover(entry)
            if name in left_over:
                yield name + SUFFIX, columns
                if entry.has_changes:
                    yield name + CHANGES_SUFFIX, _as_changes(columns)
                if not slim:
                    yield name, [each for each in columns if each.is_key]
            if name + HISTORY_SUFFIX in left_over:
                yield name + HISTORY_SUFFIX, _as_history([c for c in columns if not c.note])


def _as_history(parts: Sequence[Described]) -> list[Described]:
    stored = [*history_columns([part.column for part in parts]), *TIMES]
    return [
        replace(part, column=column, rules=None) if part else Described(column, False)
        for column, part in zip_longest(stored, parts)
    ]


def _as_changes(wide: Sequence[Described]) -> list[Described]:
    names = shown_names([each.column.name for each in wide])
    shown = (
        each if name == each.column.name else replace(each, column=replace(each.column, name=name))
        for each, name in zip(wide, names, strict=True)
    )
    return [
        *shown,
        Described(CHANGED_AT, False, note="When a sync last changed or deleted the row."),
        Described(DELETED, False, note="Whether the row is gone. It then has only its key."),
    ]


def _column(described: Described) -> dict[str, Any]:
    column, element, rules = described.column, described.element, described.rules
    description = element.description if element and element.kind != "anchor" else None
    description = description or (rules.get("description") if isinstance(rules, dict) else None)
    description = description or described.note
    if column is REJECTED:
        description = "The row's columns whose value is a dead letter."
    type_ = {"DOUBLE": "DOUBLE PRECISION", "UBIGINT": "DECIMAL(20,0)", "BLOB": "BYTEA"}
    entry: dict[str, Any] = {
        "name": _as_text(column.name),
        "data_type": type_.get(column.type, column.type).lower(),
        "quote": True,  # a plain `user` is PostgreSQL's current user, and never NULL
    }
    if description:
        entry["description"] = _as_text(description)
    if described.is_sensitive:
        entry["config"] = {"meta": {"sensitive": True}}
    return entry


def _freshness(elements: Sequence[Element]) -> dict[str, Any]:
    """A table is stale when one of its elements is late, whether or not its rows have changed.

    dbt has one limit for a table: the first element's. The others' times are shifted to suit it.
    """
    if not elements:
        return {}
    first, groups = elements[0], dict[str, list[str]]()
    length = _LENGTHS[first.cadence.every]
    for element in elements:
        end = _NEXT_END[element.cadence.every].format(
            zone=Session.literals(element.cadence.zone.key)
        )
        earlier = (length + first.lag.error - element.lag.error) // _MINUTE
        groups.setdefault(f"({end}) - INTERVAL '{earlier} minutes'", []).append(element.name)
    selects = (
        f'SELECT {time} AS done_until FROM "{{{{ this.database }}}}"._dq.ledger '
        f"WHERE element IN ({Session.literals(*names)})"
        for time, names in groups.items()
    )
    notice = max(element.lag.error - element.lag.warn for element in elements)
    limits = {
        "warn_after": max(first.lag.error - notice, _MINUTE - length),
        "error_after": first.lag.error,
    }
    return {
        "loaded_at_query": f"SELECT min(done_until) FROM ({' UNION ALL '.join(selects)}) AS ends",
        "freshness": {
            key: {"count": math.ceil((length + lag) / _MINUTE), "period": "minute"}
            for key, lag in limits.items()
        },
    }


def _as_text(text: str) -> str:
    """Escapes what dbt would run as a Jinja template."""
    return re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)
