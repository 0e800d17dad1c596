"""The keys of `dq.yaml`, their types and their defaults."""

import re
from collections.abc import Callable
from datetime import time, timedelta
from decimal import Decimal
from functools import cache
from inspect import signature
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from dq_assets.config.descriptions import DESCRIPTIONS
from dq_assets.model.checks import Severity
from dq_assets.model.elements import Cardinality, OnInvalid
from dq_assets.model.feeds import FeedMode
from dq_assets.model.periods import Every

STAR = "*"  # among a table's `columns`, it stands for all that are not listed

_Model = TypeVar("_Model")
_signature = cache(signature)  # which takes longer than building an element
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"(\d{1,6}(?:\.\d+)?) ?([smhdw]) ?"


def parse_duration(value: object) -> timedelta:
    if not isinstance(value, str) or not re.fullmatch(f"(?:{_PART})+", value):
        raise ValueError("should be a number with a unit, such as 90s, 45m, 1h30m or 14d")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, value))
    if not seconds:
        raise ValueError("should be longer than zero")
    if seconds > 36_500 * _UNITS["d"]:
        raise ValueError("should be at most 100 years")
    return timedelta(seconds=seconds)


def _interval(value: object) -> timedelta | None:
    return None if value in ("never", "off", False) else parse_duration(value)


def _refresh(value: object) -> timedelta | None:
    interval = _interval(value)
    if interval and not timedelta(minutes=1) <= interval < timedelta(days=1):
        raise ValueError("should be at least 1m and less than a day, or never")
    return interval


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_texts(given: object) -> list[str]:
    """Turns one value or a list of them into text, to be read as a column's type."""
    values = [item for item in given if item is not None] if isinstance(given, list) else [given]
    if not all(isinstance(value, Scalar) for value in values):
        raise ValueError("should be a text or a number, or a list of them")
    return [str(value).lower() if isinstance(value, bool) else str(value) for value in values]


def _row_patterns(given: object) -> object:
    patterns = _listed(given)
    if not isinstance(patterns, list | tuple) or not all(isinstance(p, str) for p in patterns):
        raise ValueError(
            "should list the rows by their text, such as ['kg | m', 'Printed on {date}']. A "
            "number of rows is not accepted, because it would drop records from a file that lacks "
            "those rows"
        )
    return patterns


def _by_name(columns: object) -> object:
    """Turns a list of columns into a mapping. YAML reads a name such as 2026 as a number."""
    if isinstance(columns, dict):
        return {str(name): spec for name, spec in columns.items()}
    specs: dict[str, object] = {}
    for item in columns if isinstance(columns, list) else [columns]:
        for name, spec in item.items() if isinstance(item, dict) else [(item, None)]:
            if str(name) in specs:
                raise ValueError(f"should name {name!r} only once")
            specs[str(name)] = spec
    return specs


def _time_of_day(value: object) -> time:
    if not (match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(:00)?", str(value))):
        raise ValueError('should be a time of day, such as "06:00"')
    return time(int(match[1]), int(match[2]))


def _tab(value: object) -> object:
    return "\t" if value in ("tab", r"\t") else value


def _warn(value: object) -> object:
    return "warn" if value == "warning" else value


def _size(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"\d+(\.\d+)? ?[MGT]i?B", value):
        raise ValueError("should be a size, such as 800MB or 4GB")
    return value


_AS_TEXT = WithJsonSchema({"type": "string"})

Duration = Annotated[timedelta, BeforeValidator(parse_duration), _AS_TEXT]
Interval = Annotated[timedelta | None, BeforeValidator(_interval), _AS_TEXT]  # None is "never"
Delimiter = Annotated[str, Field(min_length=1, max_length=1), BeforeValidator(_tab)]
Texts = Annotated[list[str], BeforeValidator(_listed, json_schema_input_type=str | list[str])]
Share = Annotated[float, Field(ge=0, le=1)]
Text = Annotated[str, Field(min_length=1)]
Scalar = str | bool | int | Decimal


class Spec(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: object) -> object:
        if isinstance(data, dict):
            return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}
        return {} if data is None else data

    def build(self, model: Callable[..., _Model], **resolved: Any) -> _Model:
        """Builds a class of the model from `resolved`, and from the keys that name its fields."""
        fields = _signature(model).parameters
        return model(**{key: value for key, value in self if key in fields} | resolved)


class SourceSpec(Spec):
    url: Text
    timezone: str = "UTC"
    timeout: Duration = timedelta(minutes=30)
    max_concurrent: Annotated[int, Field(ge=1, le=64)] = 2
    row_security: bool = False
    follow: Texts = []
    ignore: Texts = []

    @model_validator(mode="before")
    @classmethod
    def _bare_url(cls, data: object) -> object:
        return {"url": data} if isinstance(data, str) else data


class LagSpec(Spec):
    warn: Duration | None = None
    error: Duration | None = None


class Defaults(Spec):
    """Settings for the whole project. A table or an element can set them again."""

    source: str | None = None
    every: Every = "day"
    refresh: Annotated[timedelta | None, BeforeValidator(_refresh), _AS_TEXT] = None
    history: bool = False
    changes: bool = False
    lag: LagSpec | None = None
    cross_check: Interval = timedelta(days=14)
    min_valid: Share = 1.0
    on_invalid: OnInvalid = "dead_letter"
    max_delete: Share = 0.5
    catch_up: bool = True
    volume: bool = True
    owner: Text | None = None


class ElementSpec(Defaults):
    query: Text
    changed_at: Text | None = None
    sensitive: bool = False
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


class ColumnSpec(Spec):
    """A column of a table. Limits and the owner come from the table unless they are set here."""

    name: Text | None = None
    sql: Text | None = None
    link: str | None = None
    history: bool = False
    sensitive: bool = False
    unset: Annotated[list[str], BeforeValidator(_as_texts, Scalar | list[Scalar])] = []
    json_schema: Any = Field(None, alias="schema")
    lag: LagSpec | None = None
    min_valid: Share = 1.0
    min_coverage: Share = 0
    on_invalid: OnInvalid = "dead_letter"
    max_delete: Share = 0.5
    volume: bool = True
    owner: Text | None = None
    description: str | None = None


_Columns = dict[str, ColumnSpec | None]


class TableSpec(Defaults):
    relation: Text | None = Field(None, alias="from")
    key: Texts
    where: Text | None = None
    sensitive: bool = False
    changed_at: Text | None = None
    json_schema: Any = Field(None, alias="schema")
    description: str | None = None
    columns: Annotated[
        dict[str, ColumnSpec],
        BeforeValidator(_by_name, Literal["*"] | list[str | _Columns] | _Columns),
    ] = {}
    ignore: Texts = []


class CsvSpec(Spec):
    delimiter: Delimiter | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    date_format: Text | None = None
    nulls: Annotated[list[str | int], BeforeValidator(_listed)] = []
    header: bool | None = None
    escape: Literal["\\"] | None = None
    short_rows: bool = False


class InboxSpec(Spec):
    path: Text | None = None
    settle: Duration = timedelta(seconds=2)
    expect_by: Annotated[time, BeforeValidator(_time_of_day), _AS_TEXT] | None = None
    lag: LagSpec | None = None
    min_valid: Share = 1.0
    on_invalid: OnInvalid = "dead_letter"
    owner: Text | None = None
    description: str | None = None


class FileSpec(Spec):
    """How a feed's files are read."""

    csv: CsvSpec = Field(default_factory=CsvSpec)
    records: Text | None = None
    sheet: Annotated[list[str], BeforeValidator(_as_texts, Scalar | list[Scalar])] = []
    skip_rows: Annotated[tuple[Text, ...], BeforeValidator(_row_patterns, str | list[str])] = ()
    total: Text | None = None
    skip_lists: Annotated[tuple[Text, ...], BeforeValidator(_listed, str | list[str])] = ()


class FeedSpec(FileSpec, InboxSpec):
    json_schema: Any = Field(alias="schema")
    key: Texts = []
    environment_field: Text | None = None
    mode: FeedMode = "append"
    rejects: Text | None = None
    sensitive: bool = False
    sensitive_rejects: bool = False
    volume: bool = True
    max_delete: Share = 0.5


class ManifestsSpec(InboxSpec):
    schemas: Text
    authority: Annotated[str, Field(pattern=r"^[a-z][a-z0-9.-]*$")] = "osdu"
    external: Texts = []


class CheckSpec(Spec):
    asset: Text
    query: Text | None = None
    pandera: Text | None = None
    severity: Annotated[Severity, BeforeValidator(_warn)] = "error"
    timeout: Duration = timedelta(minutes=5)
    owner: Text | None = None
    description: str | None = None


class OutputSpec(Spec):
    destination: Text
    credentials: Text | None = None
    dataset: Text
    tables: Annotated[Texts, Field(min_length=1)] = ["*"]


class ProjectSpec(Spec):
    warehouse: Text = "warehouse.duckdb"
    publish: Text | None = None
    report: Text | None = None
    lake: Text | None = None
    lake_retention: Duration = timedelta(days=7)
    outputs: dict[str, OutputSpec] = {}
    probe_every: Duration = timedelta(hours=1)
    alerts: dict[str, Texts] = {}
    heartbeat: Text | None = None
    memory_limit: Annotated[str, BeforeValidator(_size)] = "400MB"
    lock_timeout: Duration = timedelta(seconds=30)
    timezone: str = "UTC"
    environment: Text = "production"
    sources: dict[str, SourceSpec] = {}
    defaults: Defaults = Field(default_factory=Defaults)
    tables: dict[str, TableSpec] = {}
    anchors: dict[str, AnchorSpec] = {}
    attributes: dict[str, AttributeSpec] = {}
    links: dict[str, LinkSpec] = {}
    feeds: dict[str, FeedSpec] = {}
    manifests: dict[str, ManifestsSpec] = {}
    checks: dict[str, CheckSpec] = {}


def editor_schema() -> dict[str, Any]:
    """Returns the content of `dq.schema.json`, with which editors complete and check `dq.yaml`."""

    class WithoutTitlesOrDefaults(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: object) -> bool:
            return False

        def default_schema(self, schema: Any) -> JsonSchemaValue:
            return self.generate_inner(schema["schema"])

    schema = ProjectSpec.model_json_schema(schema_generator=WithoutTitlesOrDefaults)
    for model, part in {"ProjectSpec": schema, **schema["$defs"]}.items():
        for key, rules in part["properties"].items():
            rules["description"] = DESCRIPTIONS.get(f"{model}.{key}") or DESCRIPTIONS[key]
    source = schema["properties"]["sources"]
    source["additionalProperties"] = {"anyOf": [{"type": "string"}, source["additionalProperties"]]}
    sections = "sources outputs tables anchors attributes links feeds manifests checks"
    for section in sections.split():
        schema["properties"][section]["type"] = ["object", "null"]
    return {"$schema": GenerateJsonSchema.schema_dialect, **schema, "title": "dq.yaml"}
