"""The digests of a table's rows as a sorted array, and the file that caches a destination's."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dq_assets.outputs.dlt.proof import Proof

Digests = NDArray[np.int64]

_AT_ONCE = 2**20


def sorted_digests(parts: Iterable[Digests]) -> Digests:
    digests = np.concatenate([np.empty(0, np.int64), *parts])
    digests.sort()
    return digests


def add_up_to(digests: Digests, proof: Proof) -> bool:
    """Whether these are the digests of the rows that `proof` is of."""
    high, low = int((digests >> 32).sum()), int((digests & 0xFFFFFFFF).sum())
    return (len(digests), (high << 32) + low) == (proof.rows, proof.digests)


def unmatched(these: Digests, others: Digests) -> Digests:
    """Those of `these` that `others` has more or fewer times. Equal rows share a digest."""
    parts = (these[start : start + _AT_ONCE] for start in range(0, len(these), _AT_ONCE))
    return sorted_digests(part[_counts(these, part) != _counts(others, part)] for part in parts)


def surplus(these: Digests, others: Digests) -> int:
    """How many of `these` are left when each of `others` takes one away."""
    odd, times = np.unique(unmatched(these, others), return_counts=True)
    return int((times - _counts(others, odd)).clip(min=0).sum())


def _counts(among: Digests, wanted: Digests) -> NDArray[np.intp]:
    return among.searchsorted(wanted, "right") - among.searchsorted(wanted, "left")


class DigestCache:
    """Caches a destination's digests in a file.

    The file is trusted only if its digests add up. So a lost, stale or half-written file costs only
    time.
    """

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self, proof: Proof) -> Digests | None:
        try:
            digests = np.fromfile(self._path, np.int64)
        except OSError:
            return None
        return digests if add_up_to(digests, proof) else None

    def write(self, digests: Digests) -> None:
        with suppress(OSError):
            digests.tofile(self._path)
