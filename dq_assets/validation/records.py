"""Validates a feed's records: the valid ones become typed columns, and the rest get errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.batches.columns import (
    ColumnBatch,
    arrow_type,
    convert,
    convert_objects,
    json_text,
    json_texts,
    without_nul,
)
from dq_assets.model.feeds import EXTRA, Feed
from dq_assets.privacy.disclosure import without_value
from dq_assets.validation.json_schema import SchemaValidator

_ADVICE = {
    "DOUBLE": "; to get a decimal column, give the field a multipleOf in the schema",
    "TIMESTAMPTZ": "; to load the field as text, remove its format from the schema",
}


@dataclass(frozen=True)
class ValidatedRecords:
    """A validated batch. Each record's position is in exactly one of `valid` and `invalid`."""

    valid: list[int]
    columns: list[pa.Array]  # of the valid records: one per field, then `_dq_extra`
    invalid: dict[int, tuple[str, list[str]]]  # the reason, and the errors


class RecordValidator:
    """Checks a feed's schema, its key and environment field, and that values fit their columns."""

    def __init__(self, feed: Feed, environment: str, allows_nul: bool = True) -> None:
        self._allows_nul = allows_nul
        self.feed = feed
        self._environment = environment
        self._schema = SchemaValidator(feed.schema)
        self._names = frozenset(field.name for field in feed.fields)

    def staged_schema(self, first: pa.Field) -> pa.Schema:
        """Returns the Arrow schema in which `FeedTable` takes records, after a `first` column."""
        columns = [(f"c{n}", arrow_type(c.type)) for n, c in enumerate(self.feed.columns)]
        return pa.schema([first, *columns, ("extra", arrow_type(EXTRA.type))])

    def validate(self, records: Sequence[Any]) -> ValidatedRecords:
        results = map(self._schema.is_valid, records)
        rejected = {i for i, is_valid in enumerate(results) if not is_valid}
        objects = [record if type(record) is dict else {} for record in records]
        if field := self.feed.environment_field:
            rejected.update(i for i, r in enumerate(objects) if r.get(field) != self._environment)
        for name in self.feed.key:
            empty = (i for i, record in enumerate(objects) if record.get(name) in (None, ""))
            rejected.update(i for i in empty if self._unset_keys(objects[i]))
        invalid = {i: self._errors(records[i], objects[i]) for i in rejected}
        valid = [position for position in range(len(records)) if position not in rejected]
        if rejected:
            records, objects = [records[i] for i in valid], [objects[i] for i in valid]
        columns = [*self._columns(objects, valid, invalid), self._extras(records)]
        if len(invalid) > len(rejected):  # some values did not fit their columns
            fits = [position not in invalid for position in valid]
            columns = [column.filter(fits) for column in columns]
            valid = [position for position in valid if position not in invalid]
        if self.feed.inbox.sensitive:
            for _, errors in invalid.values():
                errors[:] = [without_value(error, self._names) for error in errors]
        return ValidatedRecords(valid, columns, invalid)

    def _unset_keys(self, fields: dict[str, Any]) -> list[str]:
        """Returns the key fields that lack a value. Some of them may be "", but not all."""
        key = self.feed.key
        is_blank = all(fields.get(name) in (None, "") for name in key)
        return [name for name in key if is_blank or fields.get(name) is None]

    def _errors(self, record: Any, fields: dict[str, Any]) -> tuple[str, list[str]]:
        errors = self._schema.errors(record)
        for name in self._unset_keys(fields):
            if not any(e.startswith(f"{name}: ") for e in errors):
                errors.append(f"{name}: the feed's key has no value (key)")
        field, expected = self.feed.environment_field, self._environment
        if field is None or fields.get(field) == expected:
            return "invalid", errors
        actual = json_text(fields[field])[:100] if field in fields else "nothing"
        mismatch = f'{field}: {actual} is not "{expected}" (environment)'
        return "wrong_environment", [mismatch, *errors]

    def _columns(
        self, records: list[Any], positions: list[int], invalid: dict[int, tuple[str, list[str]]]
    ) -> list[pa.Array]:
        """Builds the typed columns. Adds records with an unrepresentable value to `invalid`."""
        columns = []
        for field, column in zip(self.feed.fields, self.feed.columns, strict=True):
            name = field.name
            converted = _to_column([record.get(name) for record in records], column.type)
            converted = converted if self._allows_nul else without_nul(converted)
            columns.append(converted.values)
            for position, original in zip(positions, converted.unrepresentable or (), strict=False):
                if original.is_valid:
                    error = f"{original.as_py()[:100]} cannot be held exactly as {column.type}"
                    errors = invalid.setdefault(position, ("invalid", []))[1]
                    errors.append(f"{name}: {error}{_ADVICE.get(column.type, '')} (type)")
        return columns

    def _extras(self, records: Sequence[Any]) -> pa.Array:
        """Builds `_dq_extra`: as JSON, whatever each record holds beyond the schema's fields."""
        are_known = self._names.issuperset
        extras = [None if type(r) is dict and are_known(r) else self._extra(r) for r in records]
        return pa.array(extras, pa.string())

    def _extra(self, record: Any) -> str:
        if type(record) is not dict:
            return json_text(record)
        return json_text({name: value for name, value in record.items() if name not in self._names})


def _to_column(values: list[Any], type_name: str) -> ColumnBatch:
    if type_name == "JSON":
        return ColumnBatch(json_texts(values))
    if type_name.startswith("DECIMAL"):
        return convert(pa.array([*map(_without_exponent, values)], pa.string()), type_name)
    if type_name in ("DATE", "TIMESTAMPTZ"):
        text = pc.ascii_upper(pa.array(values, pa.string()))
        # Arrow refuses more than six digits of a second, even if the rest are zeros.
        if (pc.max(pc.binary_length(text)).as_py() or 0) > len("2026-04-27T00:00:00.000000Z"):
            text = pc.replace_substring_regex(text, r"(\.\d{6})0+(\D)", r"\1\2")
        return convert(text, type_name)
    return convert_objects(values, type_name)


def _without_exponent(number: Any) -> str | None:
    text = None if number is None else str(number)
    return f"{Decimal(text):f}" if text and "e" in text.lower() else text
