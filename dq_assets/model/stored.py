"""Lets a field of a stored class keep the JSON key that an earlier release wrote."""

from typing import Any

from pydantic import Field


def stored_as(key: str) -> Any:
    """An annotation for a dataclass field. Dump with `by_alias=True`."""
    return Field(validation_alias=key, serialization_alias=key)
