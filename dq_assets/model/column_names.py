"""Renames a column whose name the warehouse reserves, such as `xmin` in PostgreSQL."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from dq_assets.model.elements import Column


def landed_names(
    names: Sequence[str], reserved: Collection[str], others: Iterable[str] = ()
) -> list[str]:
    """Appends underscores to each reserved name, until it is unlike all `names` and `others`."""
    taken, landed = {name.lower() for name in (*names, *others)}, []
    for name in names:
        free = name
        while name in reserved and free.lower() in taken:
            free += "_"
        landed.append(free)
    return landed


def landed_columns(
    columns: Sequence[Column], reserved: Collection[str], others: Iterable[str] = ()
) -> tuple[Column, ...]:
    """The columns under their `landed_names`."""
    names = landed_names([column.name for column in columns], reserved, others)
    return tuple(replace(column, name=name) for column, name in zip(columns, names, strict=True))
