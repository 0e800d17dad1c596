"""Computes key hashes and digests for a source that cannot, such as SQLite."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dq_assets.batches.columns import ColumnBatch
from dq_assets.batches.hashes import NULL_KEY_HASH, Numbers

_ODD = np.uint64(0x9E3779B97F4A7C15)


def key_hashes_of(columns: Sequence[ColumnBatch]) -> Numbers:
    key, *others = columns
    if others:
        is_whole = np.all([np.asarray(column.is_set()) for column in columns], axis=0)
        return np.where(is_whole, digests_of(columns), NULL_KEY_HASH)
    if key.values.type != pa.int64():
        return _hashes(key).view(np.int64)
    key_hashes = np.asarray(key.values.fill_null(NULL_KEY_HASH))  # an integer is its own hash
    if key.unrepresentable is None:
        return key_hashes
    return np.where(
        np.asarray(key.unrepresentable.is_valid()), _hashes(key).view(np.int64), key_hashes
    )


def digests_of(row: Sequence[ColumnBatch]) -> Numbers:
    mixed = np.ones(len(row[0].values), np.uint64)
    for column in row:
        mixed = mixed * _ODD + _hashes(column)
    return pd.util.hash_array(mixed).view(np.int64)


def _hashes(column: ColumnBatch) -> NDArray[np.uint64]:
    """Hashes each value. One that its type cannot hold is hashed by its JSON text."""
    values = column.values
    if pa.types.is_floating(values.type):
        values = pc.add(values, 0.0)  # 0 and -0 are one key
    elif pa.types.is_temporal(values.type):
        values = values.view(pa.int32() if pa.types.is_date32(values.type) else pa.int64())
    elif pa.types.is_boolean(values.type):
        values = values.cast(pa.int64())
    is_number = pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    filled = values.fill_null(0 if is_number else "").to_numpy(zero_copy_only=False)
    hashes = pd.util.hash_array(filled, categorize=False)
    if values.null_count:
        absent = values.is_null().to_numpy(zero_copy_only=False)
        unrepresentable = column.unrepresentable or pa.nulls(len(values), pa.string())
        texts = unrepresentable.filter(absent).fill_null("null").to_numpy(zero_copy_only=False)
        hashes[absent] = ~pd.util.hash_array(texts, categorize=False)
    return hashes
