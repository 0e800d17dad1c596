"""Wide views as assets. Materializing one checks that all its elements are at lag zero."""

from collections.abc import Iterator
from contextlib import suppress

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.maintenance.views import broken_views
from dq_assets.model.wide import Wide
from dq_assets.orchestration import event_log, freshness
from dq_assets.orchestration.expected import of_views
from dq_assets.orchestration.liveness import working
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.specs import owners
from dq_assets.orchestration.verdicts import selected
from dq_assets.project import Project

Event = dg.MaterializeResult[None] | dg.AssetCheckEvaluation

_LAG = "The view can be made, and none of its elements is late or failing."


def wide_assets(mount: LoadedProject) -> dg.AssetsDefinition:
    specs = [_spec(mount, view) for view in mount.project.config.views]

    @dg.multi_asset(
        name=mount.keys.named("prove_wide_views"),
        specs=specs,
        check_specs=[dg.AssetCheckSpec("lag", asset=spec.key, description=_LAG) for spec in specs],
        can_subset=True,
    )
    def prove(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]
        with working(mount, context.op_execution_context) as project:
            yield from _events(context, mount, project)

    return prove


def _events(
    context: dg.AssetExecutionContext, mount: LoadedProject, project: Project
) -> Iterator[Event]:
    with suppress(DqError):  # only the view that it concerns fails, below
        project.refresh_views()
    dates, broken, obstacles = event_log.date_materializations(context), broken_views(project), []
    for view in of_views(
        mount, project, {one.element.name: one for one in project.element_states()}
    ):
        name = mount.keys.name(view.key)
        if view.key not in context.selected_asset_keys:
            pass
        elif name in broken:
            obstacles.append(f"{name}: {broken[name].failure.message}")
        elif view.waits_for or view.date is None:
            names = ", ".join(view.waits_for)
            obstacles.append(f"{name} waits for {names}. Materialize the latest partition of each.")
        else:
            dates[view.key] = view.date
            yield dg.MaterializeResult(asset_key=view.key, metadata=view.metadata)
        yield from selected(context.selected_asset_check_keys, view.key, view.verdicts)
    if obstacles:
        raise dg.Failure("\n".join(obstacles), allow_retries=False)


def _spec(mount: LoadedProject, view: Wide) -> dg.AssetSpec:
    return dg.AssetSpec(
        mount.keys.of(view.name),
        deps=[mount.keys.of(element.name) for element in view.elements],
        description=f"`{view.anchor.name}` with its attributes and to-one links, as a view. "
        "It is as fresh as the stalest of those.",
        group_name=view.anchor.name,
        kinds={mount.kind, "view"},
        owners=owners(view.anchor.owner),
        metadata={"dagster/table_name": view.name},
        freshness_policy=freshness.of_view(view).policy,
        skippable=True,
    )
