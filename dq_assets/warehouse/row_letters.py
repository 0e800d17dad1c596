"""Words the dead letters of an element's invalid rows."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from dq_assets.batches.columns import RowError, arrow_type, json_text
from dq_assets.model.elements import Column, Element
from dq_assets.warehouse.dead_letters import letter_id

ROW_LETTERS = pa.schema(
    {
        **dict.fromkeys(("id", "origin", "reason", "raw"), pa.string()),
        "errors": pa.list_(pa.string()),
        "slot": pa.int64(),
    }
)


def row_letters(
    element: Element, columns: Sequence[Column], suspects: pa.RecordBatch
) -> pa.RecordBatch:
    names = [json_text(column.name) for column in columns]
    for position, column in enumerate(columns):
        if column.type == "TIMESTAMPTZ":  # a letter must not depend on the host's zone
            ref = f"c{position}"
            in_utc = suspects[ref].cast(arrow_type(column.type))
            suspects = suspects.set_column(suspects.schema.get_field_index(ref), ref, in_utc)
    letters = [_letter(element, columns, names, row) for row in suspects.to_pylist()]
    return pa.RecordBatch.from_pylist(letters, ROW_LETTERS)


def _letter(
    element: Element, columns: Sequence[Column], names: Sequence[str], row: dict[str, Any]
) -> dict[str, object]:
    flaw = RowError.parse(row["flaw"])
    values = [
        flaw.unrepresentable.get(c.name) or json_text(row[f"c{i}"]) for i, c in enumerate(columns)
    ]
    raw = "{" + ", ".join(map(": ".join, zip(names, values, strict=True))) + "}"
    rule = f"cardinality {element.cardinality}" if element.kind == "link" else "one value per id"
    clashes = [
        f"{column.name}: {values[position][:100]} is in several different rows ({rule})"
        for position, column in enumerate(columns)
        if row[f"clash{position}"]
    ]
    return {
        "id": letter_id(element.name, raw),
        "origin": f"{columns[element.key].name}={values[element.key]}",
        "reason": "invalid",
        "raw": raw,
        "errors": flaw.errors + clashes,
        "slot": row["slot"],
    }
