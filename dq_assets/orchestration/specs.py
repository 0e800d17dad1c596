"""What Dagster is told about each element before anything runs."""

import json
import re
from collections.abc import Mapping
from datetime import timedelta
from functools import cache

import dagster as dg

from dq_assets import queries
from dq_assets.model.elements import Element, LagLimits
from dq_assets.model.ledger import Entry
from dq_assets.model.periods import Cadence
from dq_assets.orchestration import metadata
from dq_assets.orchestration.keys import Keys
from dq_assets.project.site import reads

_MINUTE = timedelta(minutes=1)
_LENGTHS = {"day": timedelta(days=1), "hour": timedelta(hours=1)}


def element_spec(
    keys: Keys, element: Element, elements: Mapping[str, Element], entry: Entry | None
) -> dg.AssetSpec:
    # Across cadences a dependency would make a backfill of hours wait for the day to close.
    anchors = [name for name in element.anchors if elements[name].cadence == element.cadence]
    feeds = [name for name in element.source.own_tables or () if reads(element, [name])]
    deps = [
        *(dg.AssetDep(keys.of(name)) for name in set(anchors)),
        *(dg.AssetDep(spec.key) for spec in source_specs(keys, element)),
        *(dg.AssetDep(keys.of(name), partition_mapping=dg.AllPartitionMapping()) for name in feeds),
    ]
    facts: metadata.Metadata = {
        "dagster/table_name": element.name,
        "source": element.source.name,
        "declared_at": element.declared_at,
        "query": dg.MetadataValue.md(metadata.code_block(element.query, "sql")),
    }
    if element.changed_at:
        facts["changed_at"] = element.changed_at
    if element.schema:
        spelled = json.dumps(element.schema.document, indent=2, default=float)
        facts["json_schema"] = dg.MetadataValue.md(metadata.code_block(spelled, "json"))
    if entry:
        facts["dagster/column_schema"] = metadata.column_schema(element, entry.columns)
    return dg.AssetSpec(
        keys.of(element.name),
        deps=deps,
        description=element.description or _summary(element),
        group_name=element.anchor,
        kinds={"duckdb", element.kind},
        owners=owners(element.owner),
        metadata=facts,
        freshness_policy=window_policy(element.cadence, element.lag),
        skippable=True,
    )


def source_specs(keys: Keys, element: Element) -> list[dg.AssetSpec]:
    """The source's tables that the query reads, for lineage."""
    source, engine = element.source.name, element.source.address.engine
    tables = {_plain("_".join(parts)) for parts in queries.tables_read(element.query, engine)}
    return [
        dg.AssetSpec(keys.of(source, table), group_name=f"{source}_source", kinds={engine})
        for table in sorted(tables)
        if element.source.own_tables is None
    ]


def owners(owner: str | None) -> list[str]:
    """Dagster takes an email address, or a team."""
    if owner is None:
        return []
    is_address = re.fullmatch(r"\w[\w.+-]*@[a-z\d.-]+\.[a-z]{2,7}", owner, re.ASCII | re.IGNORECASE)
    return [owner if is_address else f"team:{_plain(owner)}"]


def window_policy(cadence: Cadence, lag: LagLimits) -> dg.FreshnessPolicy:
    """Stale a period and `lag.error` after the last materialization.

    Unlike a deadline it can warn, and Dagster's daemon does not spend 12 ms a minute on each.
    """
    length = _LENGTHS[cadence.every]
    warn = length + lag.warn if lag.warn < lag.error else None
    return dg.FreshnessPolicy.time_window(length + lag.error, warn)


@cache
def deadline_policy(cadence: Cadence, lag: LagLimits) -> dg.FreshnessPolicy:
    """Stale when no materialization has come within `lag.error` of a period's close."""
    minutes = -(-lag.error // _MINUTE)
    # Dagster refuses a window longer than the shortest period, which can be a day of 23 hours.
    if minutes < 60 and cadence.every == "hour":
        return dg.FreshnessPolicy.cron(f"{minutes} * * * *", minutes * _MINUTE)
    if minutes < 23 * 60 and cadence.every == "day":
        deadline = f"{minutes % 60} {minutes // 60} * * *"
        return dg.FreshnessPolicy.cron(deadline, minutes * _MINUTE, cadence.zone.key)
    return window_policy(cadence, lag)


def _summary(element: Element) -> str:
    anchors = [f"`{name}`" for name in element.anchors]
    if element.kind == "link":
        return f"A link ({element.cardinality}) between {' and '.join(anchors)}."
    return f"An attribute of {anchors[0]}." if anchors else f"The ids of `{element.name}`."


def _plain(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)
