"""A roll call: which of an anchor's ids came or went, from the low bits of every id in the source.

A server lists those quicker than it adds up buckets. An id far from all known ones is taken for
another, so the answer is a guess until the total proves it.
"""

from collections.abc import Iterable

import numpy as np

from dq_assets.batches.hashes import Numbers

MOST_PLACES = 2**27  # a byte each, where there is an id


class Roll:
    def __init__(self, first: int, places: int) -> None:
        """Has a place for each id from `first` on. `places` is a power of two."""
        self.mask = places - 1
        self._first = first
        self._surplus = np.zeros(places, np.int8)

    @classmethod
    def around(cls, lowest: int, highest: int, rows: int) -> "Roll | None":
        """With room for new ids on both sides. None if the ids lie too far apart."""
        span = highest - lowest + 1
        places = 1 << (span + span // 2).bit_length()
        if places > min(MOST_PLACES, 32 * rows) or max(-lowest, highest) > 2**62:
            return None
        return cls(lowest - (places - span) // 8, places)

    def expect(self, counted: Iterable[tuple[Numbers, Numbers]]) -> None:
        """Takes the ids that the source had, each with how many times."""
        for ids, times in counted:
            np.subtract.at(self._surplus, ids & self.mask, times.astype(np.int8))

    def hear(self, places: Numbers) -> None:
        np.add.at(self._surplus, places, np.int8(1))

    def came_and_went(self) -> tuple[Numbers, Numbers]:
        places = np.flatnonzero(self._surplus)
        ids = self._first + ((places - self._first) & self.mask)
        came = self._surplus[places] > 0
        return ids[came], ids[~came]
