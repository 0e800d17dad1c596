"""Validates a table's rows: the key for its anchor, and each value for its own member."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.batches import documents
from dq_assets.batches.columns import ColumnBatch, RowError, convert, json_text, value_json
from dq_assets.model.elements import Column, Element
from dq_assets.validation.elements import RowValidator

_TEXTS = pa.list_(pa.string())


class MemberValidator:
    """Takes the values that are unset or invalid out of a table's rows, one batch at a time."""

    def __init__(self, table: Element, columns: Sequence[Column]) -> None:
        self._key_width = table.key_width
        self._members = table.value_members
        self._columns = columns
        self._validators: dict[str, RowValidator] = {}

    def clean(self, batch: Sequence[ColumnBatch], has_key: pa.Array) -> list[pa.Array]:
        """Returns the columns' values, then each row's rejected columns, and then their errors.

        Only the rows in `has_key` are judged. The others are the anchor's dead letters.
        """
        arrays = [column.values for column in batch[: self._key_width]]
        rejected: defaultdict[int, dict[str, str]] = defaultdict(dict)
        for position, member in enumerate(self._members, self._key_width):
            column = self._columns[position]
            values = _without_unset(member, column, batch[position])
            errors = self._errors(member, column, values, has_key)
            for row, error in errors.items():
                rejected[row][column.name] = error
            arrays.append(_nulled(values.values, list(errors)))
        if not rejected:
            return [*arrays, pa.nulls(len(has_key), _TEXTS), pa.nulls(len(has_key), _TEXTS)]
        rows = [rejected.get(row) for row in range(len(has_key))]
        names = pa.array([row and list(row) for row in rows], _TEXTS)
        return [*arrays, names, pa.array([row and list(row.values()) for row in rows], _TEXTS)]

    def _errors(
        self, member: Element, column: Column, values: ColumnBatch, has_key: pa.Array
    ) -> dict[int, str]:
        """Each invalid value's `RowError` by row, with the value, since the row gets NULL."""
        if member.schema is None and values.unrepresentable is None:
            return {}  # Arrow has its type, and nothing more is asked of it
        if member.name not in self._validators:
            columns = [*self._columns[: self._key_width], column]
            self._validators[member.name] = RowValidator(member, columns)
        is_judged = pc.and_(values.is_set(), has_key)
        judged = values.filter(is_judged)
        texts = self._validators[member.name].row_errors([judged])
        is_invalid = texts.is_valid()
        rows = pc.indices_nonzero(is_judged).filter(is_invalid).to_pylist()
        originals = judged.values.filter(is_invalid).to_pylist()
        errors = map(RowError.parse, texts.drop_null().to_pylist())
        found = {}
        for row, error, value in zip(rows, errors, originals, strict=True):
            error.unrepresentable.setdefault(column.name, value_json(column.type, value))
            found[row] = error.text()
        return found


def _without_unset(member: Element, column: Column, batch: ColumnBatch) -> ColumnBatch:
    """Turns the values that mean "not set" into NULL, even those that the type cannot hold."""
    if member.column is None or not (texts := member.column.unset):
        return batch
    if column.type == "JSON":
        is_unset = documents.is_any_of(batch.values, texts)
    else:
        unset = _as_type(texts, column.type, member.source.zone).drop_null()
        is_unset = pc.is_in(batch.values, unset)
    values = pc.if_else(is_unset, None, batch.values)
    if (originals := batch.unrepresentable) is None:
        return ColumnBatch(values)
    as_json = pa.array([*texts, *map(json_text, texts)])
    return ColumnBatch(values, pc.if_else(pc.is_in(originals, as_json), None, originals))


def _as_type(texts: Sequence[str], type_name: str, zone: ZoneInfo) -> pa.Array:
    """Parses texts as values of a type. A time that names no zone is in the source's."""
    if type_name.endswith(("INT", "INTEGER")):
        texts = [re.sub(r"\.0+$", "", text) for text in texts]
    values = convert(pa.array(texts, pa.string()), type_name).values
    if type_name != "TIMESTAMPTZ":
        return values
    local = convert(pa.array(texts, pa.string()), "TIMESTAMP").values.to_pylist()
    # In UTC, since importing Pandera makes Arrow ignore the zones of Python's datetimes.
    instants = [moment and moment.replace(tzinfo=zone).astimezone(UTC) for moment in local]
    return pc.coalesce(pa.array(instants, values.type), values)


def _nulled(values: pa.Array, rows: list[int]) -> pa.Array:
    if not rows:
        return values
    mask = np.zeros(len(values), np.bool_)
    mask[rows] = True
    return pc.if_else(mask, None, values)
