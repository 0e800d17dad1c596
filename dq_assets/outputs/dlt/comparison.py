"""Reads a table back from a destination, and compares its values with the warehouse's.

Only a digest and a hash of each row are held in memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dq_assets.errors import NotComparableError
from dq_assets.model.output_diffs import OutputDiff
from dq_assets.outputs.dlt.dataset import Dataset
from dq_assets.outputs.dlt.digests import Digests, add_up_to, surplus
from dq_assets.outputs.dlt.outgoing import Load, Outgoing
from dq_assets.outputs.dlt.proof import DIGEST
from dq_assets.outputs.sink import Offer

_SAMPLES = 5
_UNFIT = b"\xfd"  # stands for a value that the column's type cannot hold. No text has this byte.

Rows = tuple[Digests, list[pa.Array]]  # some rows' digests, and each of their columns as bytes


def compare(dataset: Dataset, offer: Offer) -> OutputDiff:
    """If the table differs, its receipt is marked so that the next update replaces it."""
    table = offer.table.name
    receipt, catalog = dataset.inspect(table)
    if not receipt.proof or receipt.pending:
        raise _not_comparable(
            "its delivery has not finished" if catalog else "the destination does not have it yet"
        )
    if catalog != receipt.catalog:
        missing = 0 if catalog else receipt.proof.rows
        result = OutputDiff(table, missing=missing, has_other_columns=True)
    else:
        with offer.read() as proven:
            if not proven:
                raise _not_comparable("its table in the warehouse is not verified")
            outgoing = Outgoing(proven[0], proven[1].relation, dataset.connection.dialect)
            if outgoing.types != receipt.types:
                raise _not_comparable("its columns have changed since it was delivered")
            ours = outgoing.load(None, dataset.folder)
        with ours.rows:
            result, theirs = _compare_values(dataset, table, ours)
        # Rows that the warehouse has changed since the last load are no fault of the destination.
        is_whole = add_up_to(theirs, receipt.proof)
        cached = theirs if is_whole else dataset.cache(table).read(receipt.proof)
        sent = ours.digests if cached is None else cached
        pending = max(surplus(ours.digests, sent), surplus(sent, ours.digests))
        missing, extra = surplus(sent, theirs), surplus(theirs, sent)
        result = replace(result, missing=missing, extra=extra, pending=pending)
    if result.differs:
        dataset.keep(table, replace(receipt, is_edited=True))
    return result


def _not_comparable(why: str) -> NotComparableError:
    error = NotComparableError(why)
    error.remedy = "Run `dq sync`, and then run this command again."
    return error


def _compare_values(dataset: Dataset, table: str, ours: Load) -> tuple[OutputDiff, Digests]:
    """Compares the rows whose digest both sides have. Also returns the destination's digests."""
    run, schema = dataset.connection.run, ours.rows.schema
    digests, hashes = _hashed(map(_as_bytes, ours.rows))
    theirs, found = run(f"read {table}", lambda: _hashed(_read(dataset, table, schema)))
    at = digests.searchsorted(theirs).clip(max=len(digests) - 1)
    wrong = theirs[(digests[at] == theirs) & (hashes[at] != found)] if len(digests) else digests
    samples, columns = tuple(np.unique(wrong)[:_SAMPLES].tolist()), set[str]()
    if samples:
        chosen = (batch.filter(np.isin(batch.columns[-1], samples)) for batch in ours.rows)
        right = dict(_one_by_one(map(_as_bytes, chosen)))
        where = f"WHERE {dataset.destination.column(DIGEST)} IN ({', '.join(map(str, samples))})"

        def name_columns() -> None:
            for digest, values in _one_by_one(_read(dataset, table, schema, where)):
                pairs = zip(ours.types, values, right[digest], strict=True)
                columns.update(name for name, value, wanted in pairs if value != wanted)

        run(f"read {table}", name_columns)
    named = tuple(name for name in ours.types if name in columns)
    return OutputDiff(table, different=len(wrong), samples=samples, columns=named), theirs


def _read(dataset: Dataset, table: str, schema: pa.Schema, where: str = "") -> Iterator[Rows]:
    destination = dataset.destination
    names = ", ".join(map(destination.column, schema.names))
    for rows in destination.read(f"SELECT {names} FROM {destination.table(table)} {where}"):
        *columns, digests = zip(*rows, strict=True)
        known = np.array([digest or 0 for digest in digests], np.int64)
        yield known, list(map(_from_driver, columns, schema.types))


def _from_driver(values: Sequence[Any], type_: pa.DataType) -> pa.Array:
    """A driver's values as `_bytes_of` spells ours."""
    if pa.types.is_boolean(type_):  # MySQL has a number for it, and a duration for a time
        values = [bool(value) if value in (0, 1) else value for value in values]
    elif pa.types.is_time(type_):
        values = list(map(_time_of_day, values))
    try:
        return _bytes_of(pa.array(values, type_))
    except (pa.ArrowException, TypeError, OverflowError):
        if len(values) == 1:
            return pa.array([_UNFIT], pa.large_binary())
        return pa.concat_arrays([_from_driver([value], type_) for value in values])


def _time_of_day(value: object) -> object:
    is_time = isinstance(value, timedelta) and value.days == 0
    return (datetime.min + value).time() if is_time else value  # type: ignore[operator] # noqa: DTZ901


def _as_bytes(batch: pa.RecordBatch) -> Rows:
    *columns, digests = batch.columns
    return np.array(digests, np.int64), list(map(_bytes_of, columns))


def _bytes_of(values: pa.Array) -> pa.Array:
    if pa.types.is_floating(values.type):
        values = pc.add(values, 0.0)  # -0.0 equals 0.0, and some databases store it so
    elif pa.types.is_timestamp(values.type):
        values = values.cast(pa.int64())
    is_binary = pa.types.is_binary(values.type)
    return (values if is_binary else values.cast(pa.large_string())).cast(pa.large_binary())


def _hashed(parts: Iterable[Rows]) -> tuple[Digests, Digests]:
    """The rows' digests in order, and beside them a hash of each row's values."""
    digests, hashes = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    separator = pa.scalar(b"\xff", pa.large_binary())
    for part, columns in parts:
        filled = [pc.fill_null(column, b"\xfe") for column in columns]
        rows = pc.binary_join_element_wise(*filled, separator).to_pylist()
        digests.append(part)
        hashes.append(np.fromiter(map(hash, rows), np.int64, len(rows)))
    order = (joined := np.concatenate(digests)).argsort()
    return joined[order], np.concatenate(hashes)[order]


def _one_by_one(parts: Iterable[Rows]) -> Iterator[tuple[int, tuple[bytes | None, ...]]]:
    for digests, columns in parts:
        rows = zip(*(column.to_pylist() for column in columns), strict=True)
        yield from zip(digests.tolist(), rows, strict=True)
