"""Spells a drafted model as a `dq.yaml` that people will read and edit."""

import json
import re
from itertools import groupby
from typing import Any

from dq_assets.scaffold.modelling import Drafted, Model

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
    lines = [_HEAD, "sources:", f"  {_spelled(source)}: {_spelled(url)}", _ALERTS]
    for section, purpose in _SECTIONS.items():
        if drafted := [element for element in model.elements if element.section == section]:
            lines += [f"# {purpose}", f"{section}:"]
            for table, elements in groupby(drafted, lambda element: element.table):
                lines += [f"  # {_comment(table)}"] if section == "attributes" else []
                lines += [line for element in elements for line in _element(element)]
                lines += [""] if section == "attributes" else []
            lines += [] if section == "attributes" else [""]
    if model.left_out:
        lines += [
            "# Not modelled:",
            *(f"#   {_comment(f'{what}: {why}')}." for what, why in model.left_out.items()),
        ]
    return "\n".join(lines).rstrip() + "\n"


def _element(element: Drafted) -> list[str]:
    lines = [
        f"{_spelled(element.name)}:",
        *(f"  {k}: {_spelled(v)}" for k, v in element.spec.items()),
    ]
    if element.is_secret:
        lines = [f"# {line}" for line in ["This looks secret, so it is not copied.", *lines]]
    return [f"  {line}" for line in lines]


def _spelled(value: Any, in_flow: bool = False) -> str:
    if isinstance(value, list):
        return "[" + ", ".join(_spelled(item, True) for item in value) + "]"
    plain = r"[A-Za-z][\w-]*" if in_flow else r"[A-Za-z$](?:[\w ,.\"`/${}-]|:/)*(?<! )"
    if isinstance(value, str) and re.fullmatch(plain, value) and value.lower() not in _NOT_TEXT:
        return value
    return json.dumps(value, ensure_ascii=not str(value).isprintable())


def _comment(text: str) -> str:
    return text if text.isprintable() else ascii(text)
