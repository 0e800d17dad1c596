"""Slots and digests for a source that cannot make them itself."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dq_assets.batches.columns import ColumnBatch
from dq_assets.batches.hashes import NULL_KEY_HASH, Numbers

_ODD = np.uint64(0x9E3779B97F4A7C15)


def slots_of(key: ColumnBatch) -> Numbers:
    if key.values.type != pa.int64():
        return _hashes(key).view(np.int64)
    slots = np.asarray(key.values.fill_null(NULL_KEY_HASH))  # an integer is its own slot
    if key.unrepresentable is None:
        return slots
    return np.where(np.asarray(key.unrepresentable.is_valid()), _hashes(key).view(np.int64), slots)


def digests_of(row: Sequence[ColumnBatch]) -> Numbers:
    mixed = np.ones(len(row[0].values), np.uint64)
    for cells in row:
        mixed = mixed * _ODD + _hashes(cells)
    return pd.util.hash_array(mixed).view(np.int64)


def _hashes(cells: ColumnBatch) -> NDArray[np.uint64]:
    values = cells.values
    if pa.types.is_floating(values.type):
        values = pc.add(values, 0.0)  # 0 and -0 are one key
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    filled = values.fill_null(0 if is_number else "").to_numpy(zero_copy_only=False)
    hashes = pd.util.hash_array(filled, categorize=False)
    if values.null_count:
        absent = values.is_null().to_numpy(zero_copy_only=False)
        unrepresentable = cells.unrepresentable or pa.nulls(len(values), pa.string())
        marks = unrepresentable.filter(absent).fill_null("null").to_numpy(zero_copy_only=False)
        hashes[absent] = ~pd.util.hash_array(marks, categorize=False)
    return hashes
