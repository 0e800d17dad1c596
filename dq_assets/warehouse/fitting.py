"""Finds the type in which the old and the new values of a retyped column can be kept together."""

from fractions import Fraction
from typing import NamedTuple

from dq_assets.batches.columns import MAX_DIGITS
from dq_assets.model.column_types import NumberRange, is_widening, range_of
from dq_assets.warehouse.store import Session


class Values(NamedTuple):
    """The values in one column of a relation."""

    relation: str
    column: str  # as SQL
    type: str


def fits(session: Session, values: Values, type_: str) -> bool:
    """Whether a cast to `type_` keeps all the values. For numbers, that may take a scan."""
    if is_widening(values.type, type_):
        return True
    declared, wanted = range_of(values.type), range_of(type_)
    if declared is None or wanted is None:
        return False
    column = values.column
    places = f"length(rtrim(split_part(CAST({column} AS TEXT), '.', 2), '0'))"
    if declared.scale <= wanted.scale:
        places = "0"
    [(lowest, highest, scale)] = session.rows(
        f"SELECT min({column}), max({column}), max({places}) FROM {values.relation} AS measured"
    )
    return lowest is None or wanted.holds(NumberRange(Fraction(lowest), Fraction(highest), scale))


def common_type(session: Session, old: Values, new: Values) -> str | None:
    """A type that holds both the old values and the new, or None if there is none."""
    types = {old.type, new.type}
    if is_widening(new.type, old.type):
        return old.type
    if is_widening(old.type, new.type):
        return new.type
    if types == {"INTEGER", "REAL"}:
        return "DOUBLE"
    if "TEXT" in types and "BLOB" not in types:
        return "TEXT"
    before, after = range_of(old.type), range_of(new.type)
    if before is None or after is None:
        return None
    widest = f"DECIMAL({MAX_DIGITS},{max(before.scale, after.scale)})"
    is_held = fits(session, old, widest) and fits(session, new, widest)
    return widest if is_held else None
