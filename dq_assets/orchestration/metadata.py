"""Outcomes as Dagster metadata. Users' text goes into tables and code blocks, never Markdown."""

import re
from collections.abc import Sequence
from typing import Any

import dagster as dg

from dq_assets.model.elements import Column, Element
from dq_assets.model.outcomes import Synced, Validity

Metadata = dict[str, Any]


def code_block(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def table(rows: Sequence[dict[str, Any]]) -> dg.MetadataValue[Any]:
    schema = dg.TableSchema([dg.TableColumn(name) for name in rows[0]])
    return dg.MetadataValue.table([dg.TableRecord(row) for row in rows], schema)


def column_schema(element: Element, columns: Sequence[Column]) -> dg.TableSchema:
    return dg.TableSchema(
        [
            dg.TableColumn(
                column.name,
                column.type,
                constraints=dg.TableColumnConstraints(False, unique=position in element.unique),
            )
            for position, column in enumerate(columns)
        ]
    )


def of_commit(element: Element, synced: Synced) -> Metadata:
    changes = synced.changes
    return {
        "outcome": "applied",
        "verified": synced.verified,
        **({"resync": synced.resync} if synced.resync else {}),
        "dagster/row_count": synced.rows,
        "inserted": changes.inserted,
        "updated": changes.updated,
        "deleted": changes.deleted,
        "repaired_without_stamp": changes.unstamped,
        "dead_letters": synced.validity.invalid,
        "seconds": round(synced.seconds, 3),
        "dagster/column_schema": column_schema(element, synced.columns),
    }


def of_validity(validity: Validity) -> Metadata:
    metadata: Metadata = {
        "valid_share": validity.share,
        "min_valid": validity.min_valid,
        "valid": validity.valid,
        "invalid": validity.invalid,
    }
    if validity.samples:
        metadata["failing_samples"] = table(
            [{"row": s.raw[:500], "errors": "; ".join(s.errors)[:1000]} for s in validity.samples]
        )
    return metadata
