"""Wide views as assets. Materializing one checks that all its elements are at lag zero."""

from collections.abc import Iterator

import dagster as dg

from dq_assets.model.wide import SUFFIX, WideView
from dq_assets.orchestration import checks, event_log, freshness, metadata
from dq_assets.orchestration.event_log import Event
from dq_assets.orchestration.expected import ExpectedView
from dq_assets.orchestration.liveness import working
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.specs import LEFTOVER, owners
from dq_assets.project import Project


def wide_assets(loaded: LoadedProject) -> dg.AssetsDefinition:
    views = loaded.config.views

    @dg.multi_asset(
        name=loaded.keys.named("prove_wide_views"),
        specs=[_spec(loaded, view) for view in views],
        check_specs=[spec for v in views for spec in checks.check_specs(loaded, v)],
        can_subset=True,
    )
    def prove(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]
        with working(loaded, context.op_execution_context) as project:
            yield from _events(context, loaded, project)

    return prove


def _events(
    context: dg.AssetExecutionContext, loaded: LoadedProject, project: Project
) -> Iterator[Event]:
    dates = event_log.date_materializations(context)
    project.refresh_views()
    obstacles = list(map(str, checks.run_selected(context, loaded.keys, project)))
    for state in project.view_states():
        if state.name not in loaded.views:
            continue
        name, view = state.name, ExpectedView(loaded, state)
        if view.key not in context.selected_asset_keys:
            pass
        elif state.last_failure:
            obstacles.append(f"{name}: {state.last_failure.failure.message}")
        elif view.waits_for or view.date is None:
            names = ", ".join(view.waits_for)
            obstacles.append(f"{name} waits for {names}. Materialize the latest partition of each.")
        else:
            dates[view.key] = view.date
            yield dg.MaterializeResult(asset_key=view.key, metadata=view.with_columns())
        selected = context.selected_asset_check_keys
        yield from checks.selected_evaluations(selected, view.key, view.results)
    dropped = {loaded.keys.of(name + SUFFIX) for name in project.gone_tables()}
    for key in dropped & context.selected_asset_keys:  # or a backfill would fail
        yield dg.MaterializeResult(asset_key=key, metadata=metadata.NO_LONGER_FOLLOWED)
    if obstacles:
        raise dg.Failure("\n".join(obstacles), allow_retries=False)


def _spec(loaded: LoadedProject, view: WideView) -> dg.AssetSpec:
    """A foreign key under `*` has no asset, so the view itself comes after the key's parent.

    No anchor comes after a view, so tables that refer to each other make no cycle.
    """
    name, is_leftover = view.anchor.name, view.anchor.name in loaded.leftovers
    parents = (parent for column in view.anchor.starred for parent in column.anchors)
    parts = "all its columns" if view.anchor.has_star else "its attributes and to-one links"
    summary = f"`{name}` with {parts}, as a view."
    summary += " It is only as fresh as its stalest element." if view.parts else ""
    return dg.AssetSpec(
        loaded.keys.of(view.name),
        deps=map(loaded.keys.of, dict.fromkeys([*(e.name for e in view.elements), *parents])),
        description=LEFTOVER if is_leftover else summary,
        group_name=view.anchor.name,
        kinds={loaded.warehouse_kind, "view"},
        owners=owners(view.anchor.owner),
        metadata={"dagster/table_name": view.name},
        freshness_policy=None if is_leftover else freshness.of_view(view).policy,
        skippable=True,
    )
