"""Formats the model that `dq init` drafted as a `dq.yaml` that people will read and edit."""

import json
import re
from itertools import groupby
from typing import Any

from dq_assets.scaffold.modelling import ElementDraft, Model

_HEAD = """\
# yaml-language-server: $schema=dq.schema.json
# `dq check` tries this file, `dq sync` loads it, and `dq dev` opens the UI and keeps it current.
warehouse: warehouse.duckdb
timezone: UTC  # in which a day begins
"""
_ALERTS = """
# Apprise URLs, by owner. Until there is one, nobody is told of a problem.
# alerts:
#   default: ['${SLACK_URL}']
"""
_EXAMPLE = """
# sources:
#   shop: ${SHOP_URL}  # postgresql://, mysql://, sqlite:///shop.db or duckdb:///shop.duckdb
# anchors:
#   items:
#     query: SELECT item_id FROM items
# attributes:
#   items__sku:
#     anchor: items
#     query: SELECT item_id, sku FROM items WHERE sku <> ''
#     changed_at: updated_at
#     schema: {type: string, pattern: '^[A-Z0-9-]+$'}
"""
_SECTIONS = {
    "anchors": "The ids of each countable thing.",
    "attributes": "One value for each id. Add your own rules, as in `schema: {minimum: 0}`.",
    "links": "Pairs of ids.",
}
_NOT_TEXT = ("true", "false", "null")

STARTER = _HEAD + _EXAMPLE + _ALERTS


def project_text(source: str, url: str, model: Model) -> str:
    lines = [_HEAD, "sources:", f"  {_yaml(source)}: {_yaml(url)}", _ALERTS]
    for section, purpose in _SECTIONS.items():
        if elements := [element for element in model.elements if element.section == section]:
            lines += [f"# {purpose}", f"{section}:"]
            if section == "attributes":
                for table, of_table in groupby(elements, lambda element: element.table):
                    lines += [f"  # {_comment(table)}", *map(_element, of_table), ""]
            else:
                lines += [*map(_element, elements), ""]
    if model.left_out:
        lines.append("# Not modelled:")
        lines += [f"#   {_comment(f'{what}: {why}')}." for what, why in model.left_out.items()]
    return "\n".join(lines).rstrip() + "\n"


def _element(element: ElementDraft) -> str:
    lines = [f"{_yaml(element.name)}:"]
    lines += [f"  {key}: {_yaml(value)}" for key, value in element.spec.items()]
    if element.is_secret:
        lines = [f"# {line}" for line in ["This looks secret, so it is not copied.", *lines]]
    return "\n".join(f"  {line}" for line in lines)


def _yaml(value: Any, in_flow: bool = False) -> str:
    """Formats a value as YAML, unquoted where that is safe. `in_flow` means inside `[...]`."""
    if isinstance(value, list):
        return "[" + ", ".join(_yaml(item, True) for item in value) + "]"
    plain = r"[A-Za-z][\w-]*" if in_flow else r"[A-Za-z$](?:[\w ,.\"`/${}-]|:/)*(?<! )"
    if isinstance(value, str) and re.fullmatch(plain, value) and value.lower() not in _NOT_TEXT:
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def _comment(text: str) -> str:
    return text if text.isprintable() else ascii(text)
