"""An element's Pandera schema, and the verdict that it gives on each row."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaError, SchemaErrorReason, SchemaErrors

from dq_assets.batches.columns import ColumnBatch, RowError, arrow_type
from dq_assets.model.elements import Column, Element
from dq_assets.validation.json_schema import SchemaValidator, as_json

_PANDERA = threading.Lock()  # it sets up its backends on first use, and not safely across threads


def pandera_schema(element: Element, columns: Sequence[Column]) -> pandera.DataFrameSchema:
    """What every row of the element's table satisfies, for Arrow-backed frames."""
    return _schema(element, columns, _judge_of(element), is_whole=True)


def _judge_of(element: Element) -> SchemaValidator | None:
    return SchemaValidator(element.schema) if element.schema else None


def _schema(
    element: Element, columns: Sequence[Column], judge: SchemaValidator | None, is_whole: bool
) -> pandera.DataFrameSchema:
    checks = [_json_schema_check(judge)] if judge else []
    return pandera.DataFrameSchema(
        {
            column.name: pandera.Column(
                pd.ArrowDtype(arrow_type(column.type)),
                checks=checks if column is columns[-1] else [],
                nullable=False,
                unique=is_whole and position in element.unique,
            )
            for position, column in enumerate(columns)
        },
        unique=[column.name for column in columns] if is_whole and not element.unique else None,
        name=element.name,
        strict=True,
        ordered=True,
    )


def _json_schema_check(judge: SchemaValidator) -> pandera.Check:
    def accepted(series: pd.Series) -> pd.Series:
        values = pa.chunked_array(series.array.__arrow_array__()).combine_chunks()
        return pd.Series(judge.accepts(values).to_numpy(zero_copy_only=False), index=series.index)

    return pandera.Check(accepted, name="json_schema", ignore_na=False)


class RowValidator:
    """Judges rows a batch at a time. Uniqueness spans batches, so the warehouse judges that."""

    def __init__(self, element: Element, columns: Sequence[Column]) -> None:
        self._columns = {column.name: column for column in columns}
        self._judge = _judge_of(element)
        self._schema = _schema(element, columns, self._judge, is_whole=False)

    def flaws(self, batch: Sequence[ColumnBatch]) -> pa.Array:
        """For each row its `RowError` as text, or NULL if it is valid."""
        cells = dict(zip(self._columns, batch, strict=True))
        found: defaultdict[int, RowError] = defaultdict(RowError)
        for error in self._validate(cells):
            name = error.schema.name
            if error.reason_code is SchemaErrorReason.SERIES_CONTAINS_NULLS:
                explain = self._absent
            elif error.reason_code is SchemaErrorReason.DATAFRAME_CHECK:
                explain = self._broken
            else:
                raise error
            rows = pa.array(error.failure_cases["index"], pa.int64())
            for row, errors, misfit in explain(self._columns[name], cells[name], rows):
                found[row].errors += errors
                if misfit is not None:
                    found[row].unrepresentable[name] = misfit
        size = len(batch[0].values)
        if not found:
            return pa.nulls(size, pa.string())
        texts = [found[row].text() if row in found else None for row in range(size)]
        return pa.array(texts, pa.string())

    def _validate(self, cells: dict[str, ColumnBatch]) -> list[SchemaError]:
        arrays = {name: pd.arrays.ArrowExtensionArray(c.values) for name, c in cells.items()}
        frame = pd.DataFrame(arrays, copy=False)
        # Pandera's environment variables must not switch validation off.
        with _PANDERA, config_context(True, ValidationDepth.SCHEMA_AND_DATA):
            try:
                self._schema.validate(frame, lazy=True, inplace=True)
            except SchemaErrors as errors:
                return errors.schema_errors
        return []

    def _absent(
        self, column: Column, cells: ColumnBatch, rows: pa.Array
    ) -> Iterator[tuple[int, list[str], str | None]]:
        unrepresentable = (
            cells.unrepresentable.take(rows).to_pylist()
            if cells.unrepresentable
            else [None] * len(rows)
        )
        advice = "; round or cast it in the query" if column.is_scale_open else ""
        for row, misfit in zip(rows.to_pylist(), unrepresentable, strict=True):
            problem = (
                "the id is NULL (required)"
                if misfit is None
                else f"{misfit[:100]} cannot be held exactly as {column.type}{advice} (type)"
            )
            yield row, [f"{column.name}: {problem}"], misfit

    def _broken(
        self, column: Column, cells: ColumnBatch, rows: pa.Array
    ) -> Iterator[tuple[int, list[str], str | None]]:
        assert self._judge
        for row, value in zip(rows.to_pylist(), as_json(cells.values.take(rows)), strict=True):
            yield row, self._judge.errors(value, column.name), None
