"""Arrays of key hashes and digests.

A row's *digest* is a 64-bit hash of its key and value. Its *key hash* is a 64-bit number made from
its key alone, so that the source and the warehouse can select and group rows in the same way. An
integer key is its own hash.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dq_assets.model.ledger import Checksum

Numbers = NDArray[np.int64]

NULL_KEY_HASH = -7_540_113_804_746_346_429  # of rows without a key; any unlikely number will do
NO_KEY_HASHES: Numbers = np.empty(0, np.int64)


def distinct(*arrays: Numbers) -> Numbers:
    """The distinct numbers in all the arrays, sorted."""
    ordered = np.concatenate([NO_KEY_HASHES, *arrays])
    ordered.sort()  # quicker than np.unique, which hashes
    return ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered


def not_in(numbers: Numbers, others: Numbers) -> NDArray[np.bool_]:
    """A mask of the `numbers` that are not among `others`."""
    is_among = pc.is_in(pa.array(numbers), pa.array(others))
    return ~np.asarray(is_among.to_numpy(zero_copy_only=False), np.bool_)


def key_digest(key_hash: str) -> str:
    """SQL for a digest of a key alone, which the source and the warehouse compute alike.

    It is not linear, so that two neighbouring keys can be told from the sum of their digests.
    """
    return f"(({key_hash} % 2147483647) * ({key_hash} % 2147483629))"


def checksum_of(digests: Numbers) -> Checksum:
    """The checksum of the rows that have these digests."""
    high, low = digests >> 32, digests & 0xFFFFFFFF  # summed apart, so that neither overflows
    return Checksum(len(digests), (int(high.sum()) << 32) + int(low.sum()))
