"""Decides whether the share of a table's rows in which a column is set has jumped."""

from collections.abc import Mapping, Sequence

from dq_assets.checks.anomalies import is_enough_past
from dq_assets.checks.period_counts import Counts
from dq_assets.model.findings import ShareJump

_POINTS = 0.005
_ROWS = 10
_FACTOR = 6


def find_jump(
    column: Mapping[str, Counts], anchor: Mapping[str, Counts], period: str
) -> ShareJump | None:
    """Returns the change in `period`, if it is much larger than those of the periods before it."""
    shares = {
        label: (column[label].rows_before / ids.rows_before, column[label].rows / ids.rows)
        for label, ids in anchor.items()
        if label in column and ids.rows and ids.rows_before
    }
    past = [label for label in shares if label < period]
    if period not in shares or not is_enough_past(len(past), period):
        return None
    before, after = shares[period]
    is_from_new_rows = after > before and column[period].added <= anchor[period].added
    steps = [shares[label][1] - shares[label][0] for label in past]
    if is_from_new_rows or not _is_far_off(steps, after - before, anchor[period].rows):
        return None
    return ShareJump(period, before, after)


def is_still_low(fall: ShareJump, share: float) -> bool:
    """Whether a share has not yet come halfway back from its fall."""
    return share < (fall.before + fall.after) / 2


def _is_far_off(past_steps: Sequence[float], step: float, rows: int) -> bool:
    sizes = sorted(map(abs, past_steps))
    usual = sizes[len(sizes) * 9 // 10 - 1]
    return abs(step) >= max(_POINTS, _FACTOR * usual, _ROWS / max(rows, 1))
