"""Chooses the columns that identify a table's rows."""

import re
from typing import NamedTuple

from dq_assets.errors import DqError, SourceUnavailableError
from dq_assets.extract.catalog import Catalog, Table, snake
from dq_assets.scaffold.secrets import may_be_secret

_NESTED = re.compile(r"jsonb?$|.*\]$|struct|map\(|union\(|hstore|variant|vector\b")
_ID_WORDS = ("id", "uuid", "guid", "code", "key", "no", "number")  # the likeliest first


class Key(NamedTuple):
    columns: tuple[str, ...]
    is_guessed: bool  # unique in today's rows, with no constraint to keep it so


def is_usable_name(column: str, taken: set[str]) -> bool:
    """Whether the warehouse can hold a column of this name beside `taken`, in lower case."""
    return bool(column) and column.lower() not in taken and not column.lower().startswith("_dq_")


def choose_key(catalog: Catalog, table: Table) -> Key | str:
    """Returns a table's key, or else the reason why it has none."""
    secret = {c.name for c in table.columns if may_be_secret(catalog, table, c)}
    atomic = {c.name for c in table.columns if not _NESTED.match(c.type)}
    required = {c.name for c in table.columns if c.is_required}
    unique = sorted(table.unique, key=len)
    enforced = [table.primary, *(key for key in unique if required.issuperset(key))]
    for key in dict.fromkeys([*enforced, *unique, *_likely_keys(table)]):
        if not (key and (atomic - secret).issuperset(key) and _has_usable_names(key)):
            continue
        try:
            if key in enforced or catalog.is_unique(table, key):
                return Key(key, key not in enforced)
        except SourceUnavailableError:
            raise
        except DqError as error:
            return f"the search for a key failed: {error.cause.rstrip('.')}"
    if any(secret.intersection(key) for key in enforced):
        return "its key looks secret"
    if {*table.forbidden}.intersection(table.primary):
        return "the user may not read its key"
    return "no usable key was found; declare it with a `key` of your choice"


def _has_usable_names(key: tuple[str, ...]) -> bool:
    return all(is_usable_name(name, {n.lower() for n in key[:at]}) for at, name in enumerate(key))


def _likely_keys(table: Table) -> list[tuple[str, ...]]:
    """The columns that are named like the table's id, and then a junction's foreign keys."""
    name = snake(table.name).replace("_", "")
    stems = ("", name, name.removesuffix("s"), name.removesuffix("es"), re.sub("ies$", "y", name))
    keys: list[tuple[str, ...]] = [
        (column.name,)
        for word in _ID_WORDS
        for stem in stems
        for column in table.columns
        if snake(column.name).replace("_", "") == stem + word
    ]
    if len(table.foreign) > 1:
        referring = {column for columns in table.foreign for column in columns}
        keys.append(tuple(c.name for c in table.columns if c.name in referring))
    return keys
