"""Gathers from a file's batches the lines that were left out, for the file's result."""

from itertools import groupby

from dq_assets.ingest.formats.records import Batch
from dq_assets.model.lines import SHEET_LINES, LeftOut


class LeftOutTally:
    """Counts lines by sheet and reason. It keeps only the first few, however many there are."""

    def __init__(self) -> None:
        self.sheets: dict[int, str] = {}  # the names of those that were read, by number
        self._by_reason: dict[tuple[int, str], LeftOut] = {}
        self._unread: list[LeftOut] = []

    def add(self, batch: Batch) -> None:
        self.sheets |= batch.sheets
        self._unread += batch.unread
        for reason, lines in batch.left_out.items():
            for before, of_sheet in groupby(lines, lambda line: line // SHEET_LINES):
                none_yet = LeftOut(reason, 0, sheet=self.sheets.get(before + 1))
                so_far = self._by_reason.get((before, reason), none_yet)
                rows = (line % SHEET_LINES for line in of_sheet)
                self._by_reason[before, reason] = so_far.with_lines(rows)

    @property
    def parts(self) -> tuple[LeftOut, ...]:
        """What was left out, in the order of the file, and then the parts that were not read."""
        in_order = sorted(self._by_reason.items(), key=lambda item: (item[0][0], item[1].lines))
        return (*(part for _, part in in_order), *self._unread)
