"""A patch: rows that were read from a source and validated, on their way to the warehouse."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from dq_assets.batches.columns import arrow_type
from dq_assets.batches.hashes import Numbers
from dq_assets.batches.spool import Spool
from dq_assets.model.elements import Column
from dq_assets.model.ledger import Checksum
from dq_assets.warehouse.tables import ElementTables


@dataclass(frozen=True)
class Patch:
    """Every source row of some keys. A key that has no row here has none in the source."""

    rows: Spool  # in the form of `patch_schema`
    key_hashes: Numbers | None  # None stands for all keys
    checksum: Checksum  # of `rows`
    has_errors: bool


@dataclass(frozen=True)
class StagedPatch:
    """A patch as SQL in one warehouse session."""

    patch: Patch
    rows: str  # a relation with `key_hash`, `digest`, `key`, `c0` and so on, and `error`
    scope: str  # a condition on `key_hash` that holds for the patch's keys


def patch_schema(columns: Sequence[Column]) -> pa.Schema:
    """A row's `error` is its `RowError` as text, or NULL if it is valid."""
    values = {f"c{position}": arrow_type(column.type) for position, column in enumerate(columns)}
    return pa.schema({"key_hash": pa.int64(), "digest": pa.int64(), **values, "error": pa.string()})


def stage(tables: ElementTables, patch: Patch) -> StagedPatch:
    session, scope = tables.session, "TRUE"
    session.stage("_dq_patch", patch.rows)
    if patch.key_hashes is not None:
        session.stage("_dq_scope", pa.table({"key_hash": patch.key_hashes}))
        scope = "key_hash IN (SELECT key_hash FROM _dq_scope)"
    typed = [
        f"CAST({ref} AS {session.native_type(column.type)})"
        for ref, column in zip(tables.refs, tables.columns, strict=True)
    ]
    key = tables.digests.integer_key("key_hash") or typed[tables.element.key]
    values = ", ".join(f"{value} AS {ref}" for value, ref in zip(typed, tables.refs, strict=True))
    rows = f"(SELECT key_hash, digest, {key} AS key, {values}, error FROM _dq_patch)"
    return StagedPatch(patch, rows, scope)


def as_filter(membership: str) -> str:
    """Keeps an IN on a patch's rows from becoming a join that hashes the patch.

    A planner has no statistics for staged rows, and may take millions of them for a few.
    """
    return f"(({membership}) IS TRUE)"
