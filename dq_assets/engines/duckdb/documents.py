"""SQL that selects DuckDB's JSON, lists, arrays, structs, maps and unions as JSON text."""

import json
from typing import Any

from dq_assets.engines.session import Session

NESTED = ("list", "array", "struct", "tuple", "map", "union")  # as `DuckDBPyType.id` names them


def document_text(ref: str, type_: Any, depth: int = 0) -> str:
    """DuckDB's own cast rounds the numbers of a document inside a nested value.

    So a value that contains one is put together here, from the text of its parts.
    """
    if type_.id not in NESTED or not any(word in str(type_) for word in ("JSON", "VARIANT")):
        return f"CAST(CAST({ref} AS JSON) AS TEXT)"
    item, children = f"item{depth}", type_.children

    def part(sql: str, part_type: Any) -> str:
        return f"coalesce({document_text(sql, part_type, depth + 1)}, 'null')"

    def joined(items: str, text: str) -> str:
        return f"array_to_string(list_transform({items}, lambda {item}: {text}), ',')"

    def field(function: str, name: str, field_type: Any) -> str:
        value = part(f"{function}({ref}, {Session.literals(name)})", field_type)
        return f"{Session.literals(json.dumps(name, ensure_ascii=False) + ':')} || {value}"

    start, end = "[]" if type_.id in ("list", "array", "tuple") else "{}"
    if type_.id in ("list", "array"):
        inside = joined(ref, part(item, children[0][1]))
    elif type_.id == "map":
        key = f"CAST(to_json(CAST({item}['key'] AS TEXT)) AS TEXT)"
        value = part(f"{item}['value']", children[1][1])
        inside = joined(f"map_entries({ref})", f"{key} || ':' || {value}")
    elif type_.id == "union":  # whose first child is its tag
        cases = (
            f"WHEN {Session.literals(name)} THEN {field('union_extract', name, member)}"
            for name, member in children[1:]
        )
        inside = f"CASE union_tag({ref}) {' '.join(cases)} END"
    elif type_.id == "tuple":
        parts = (part(f"{ref}[{n}]", child) for n, (_, child) in enumerate(children, 1))
        inside = f"concat_ws(',', {', '.join(parts)})"
    else:
        inside = f"concat_ws(',', {', '.join(field('struct_extract', *c) for c in children)})"
    return f"CASE WHEN {ref} IS NOT NULL THEN concat('{start}', {inside}, '{end}') END"
