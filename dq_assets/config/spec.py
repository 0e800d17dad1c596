"""The keys of `dq.yaml`, their types and their defaults."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from dq_assets.model.elements import Cardinality, OnInvalid
from dq_assets.model.periods import Every

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"(\d{1,6}(?:\.\d+)?) ?([smhdw]) ?"


def _duration(value: object) -> timedelta:
    if not isinstance(value, str) or not re.fullmatch(f"(?:{_PART})+", value):
        raise ValueError("should be a number with a unit, such as 90s, 45m, 1h30m or 14d")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, value))
    if not seconds:
        raise ValueError("should be longer than zero")
    return timedelta(seconds=seconds)


def _interval(value: object) -> timedelta | None:
    return None if value in ("never", "off", False) else _duration(value)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _size(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"\d+(\.\d+)? ?[MGT]i?B", value):
        raise ValueError("should be a size, such as 800MB or 4GB")
    return value


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Share = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, Field(min_length=1)]


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _left_empty_is_not_set(cls, data: object) -> object:
        if isinstance(data, dict):
            return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}
        return {} if data is None else data


class SourceSpec(Spec):
    url: Text
    timezone: str = "UTC"
    timeout: Duration = timedelta(minutes=30)
    max_concurrent: Annotated[int, Field(ge=1, le=64)] = 2

    @model_validator(mode="before")
    @classmethod
    def _bare_url(cls, data: object) -> object:
        return {"url": data} if isinstance(data, str) else data


class LagSpec(Spec):
    warn: Duration | None = None
    error: Duration | None = None


class Defaults(Spec):
    """What can be set once for the project, and again on any element."""

    source: str | None = None
    every: Every = "day"
    lag: LagSpec | None = None
    cross_check: Annotated[timedelta | None, BeforeValidator(_interval)] = timedelta(days=14)
    min_valid: Share = 1.0
    on_invalid: OnInvalid = "dead_letter"
    max_delete: Share = 0.5
    owner: Text | None = None


class ElementSpec(Defaults):
    query: Text
    changed_at: Text | None = None
    description: str | None = None


class AnchorSpec(ElementSpec):
    json_schema: Any = Field(None, alias="schema")


class AttributeSpec(AnchorSpec):
    anchor: str
    min_coverage: Share = 0


class LinkSpec(ElementSpec):
    between: Annotated[list[str], Field(min_length=2, max_length=2)]
    cardinality: Cardinality = "M:N"
    min_coverage: Share = 0


class ProjectSpec(Spec):
    warehouse: Text = "warehouse.duckdb"
    publish: Text | None = None
    probe_every: Duration = timedelta(hours=1)
    alerts: dict[str, Annotated[list[Text], BeforeValidator(_listed)]] = {}
    heartbeat: Text | None = None
    memory_limit: Annotated[str, BeforeValidator(_size)] = "400MB"
    lock_timeout: Duration = timedelta(seconds=30)
    timezone: str = "UTC"
    environment: Text = "production"
    sources: dict[str, SourceSpec] = {}
    defaults: Defaults = Field(default_factory=Defaults)
    anchors: dict[str, AnchorSpec] = {}
    attributes: dict[str, AttributeSpec] = {}
    links: dict[str, LinkSpec] = {}
