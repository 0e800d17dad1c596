"""Wide views as assets. One is materialized only at lag zero, so its freshness is always true."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.model.wide import Wide
from dq_assets.monitor.problems import Facts
from dq_assets.orchestration.mount import Mount
from dq_assets.orchestration.specs import deadline_policy, owners
from dq_assets.project.housekeeping import broken_views
from dq_assets.project.site import fingerprint


def proof_of(view: Wide, facts: Mapping[str, Facts]) -> dict[str, str | int] | None:
    """The metadata of a materialization, or None unless all its elements are at lag zero."""
    own = [facts[element.name] for element in view.elements]
    entries = [one.entry for one in own if one.entry and one.is_current]
    if len(entries) < len(own):
        return None
    return {
        "dagster/row_count": entries[0].held.rows,
        "done_through": min(entries, key=lambda entry: entry.done_until).last_period,
        "commits": fingerprint([entry.token for entry in entries]),
    }


def wide_assets(mount: Mount) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=mount.name("prove_wide_views"),
        specs=[_spec(mount, view) for view in mount.project.config.views],
        can_subset=True,
    )
    def prove(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
        project = mount.current()
        with suppress(DqError):  # only the view that it concerns fails, below
            project.refresh_views()
        broken = broken_views(project)
        facts = {one.element.name: one for one in project.facts()}
        for view in project.config.views:
            key = mount.keys.of(view.name)
            if key not in context.selected_asset_keys or view.name in broken:
                continue
            if proof := proof_of(view, facts):
                yield dg.MaterializeResult(asset_key=key, metadata=proof)
            else:
                behind = [e.name for e in view.elements if not facts[e.name].is_current]
                context.log.warning(f"{view.name} waits for {', '.join(behind)}.")
        for name, setback in broken.items():
            if mount.keys.of(name) in context.selected_asset_keys:
                raise dg.Failure(f"{name}: {setback.failure.message}")

    return prove


def _spec(mount: Mount, view: Wide) -> dg.AssetSpec:
    hourly = [element for element in view.elements if element.cadence.every == "hour"]
    pacing = hourly or view.elements
    slowest = max(pacing, key=lambda element: element.lag.error)
    return dg.AssetSpec(
        mount.keys.of(view.name),
        deps=[mount.keys.of(element.name) for element in view.elements],
        description=f"`{view.anchor.name}` with its attributes and to-one links, as a view. "
        "It is materialized only when all of those are at lag zero.",
        group_name=view.anchor.name,
        kinds={"duckdb", "view"},
        owners=owners(view.anchor.owner),
        metadata={"dagster/table_name": view.name},
        freshness_policy=deadline_policy(slowest.cadence, slowest.lag),
        skippable=True,
    )
