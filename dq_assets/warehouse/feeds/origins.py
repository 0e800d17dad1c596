"""SQL that turns a record's line into its `_dq_origin`, and back, as `model/lines.py` does."""

from dq_assets.model.deliveries import Delivery
from dq_assets.model.lines import SHEET_LINES, SHEET_ORIGIN, sheet_label

LINE = f"""(
    CAST(split_part(_dq_origin, ':', -1) AS BIGINT) + CASE
        WHEN strpos(_dq_origin, ']:') = 0 THEN 0
        WHEN _dq_origin ~ '{SHEET_ORIGIN}' THEN
            (CAST(regexp_replace(_dq_origin, '{SHEET_ORIGIN}', '\\1') AS BIGINT) - 1)
            * {SHEET_LINES}
        ELSE 0
    END
)"""


def after_file(delivery: Delivery, first_parameter: int) -> tuple[str, list[str]]:
    """Returns SQL for what follows the file's name in the origin of `line`, and its parameters."""
    if not (sheets := delivery.sheets):
        return "':' || line", []
    cases = " ".join(
        f"WHEN line <= {number * SHEET_LINES} "
        f"THEN CAST(${parameter} AS TEXT) || ':' || (line - {(number - 1) * SHEET_LINES})"
        for parameter, number in enumerate(sorted(sheets), first_parameter)
    )
    return f"CASE {cases} END", [sheet_label(number, sheets[number]) for number in sorted(sheets)]
