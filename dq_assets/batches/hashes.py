"""Arrays of slots and digests.

A row's *digest* is a 64-bit hash of its id and value. Its *slot* is a 64-bit number made from its
key alone, so that rows can be picked and grouped in the same way on both sides.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dq_assets.model.ledger import Checksum

Numbers = NDArray[np.int64]

NULL_KEY_HASH = -7_540_113_804_746_346_429  # of rows without a key; any unlikely number will do
NO_KEY_HASHES: Numbers = np.empty(0, np.int64)


def distinct(*slots: Numbers) -> Numbers:
    ordered = np.sort(
        np.concatenate([NO_KEY_HASHES, *slots])
    )  # quicker than np.unique, which hashes
    return ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered


def without(slots: Numbers, others: Numbers) -> NDArray[np.bool_]:
    """Which of `slots` are not among `others`."""
    among = pc.is_in(pa.array(slots), pa.array(others))
    return ~np.asarray(among.to_numpy(zero_copy_only=False), np.bool_)


def added_up(rows: pa.Array, digests: pa.Array) -> Checksum:
    """The total of many totals."""
    return Checksum(*(int(pc.sum(part, min_count=0).as_py()) for part in (rows, digests)))


def checksum_of(digests: Numbers, times: NDArray[Any] | None = None) -> Checksum:
    """The total of rows that each count once, or as many `times`."""
    halves = (digests >> 32, digests & 0xFFFFFFFF)  # whose sums cannot overflow
    high, low = (int(half.sum() if times is None else half @ times) for half in halves)
    return Checksum(len(digests) if times is None else int(times.sum()), (high << 32) + low)
