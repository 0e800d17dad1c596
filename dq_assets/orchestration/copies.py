"""Histories and changes as assets. Syncs write them, and the sensor reports that."""

from collections.abc import Callable, Iterator
from functools import partial

import dagster as dg

from dq_assets.orchestration import metadata
from dq_assets.orchestration.checks import Results
from dq_assets.orchestration.event_log import ShownAsset
from dq_assets.orchestration.expected import ExpectedAsset, Materializations
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.specs import owners
from dq_assets.project import Project, Survey


class ExpectedCopy(ExpectedAsset):
    """An asset whose last materialization should have this metadata, if there is any."""

    def __init__(self, key: dg.AssetKey, values: metadata.Metadata, results: Results) -> None:
        super().__init__(key, results)
        self.values = values

    def materializations(self, wrong: list[str], shown: ShownAsset) -> Materializations:
        return [] if not self.values or shown.metadata == self.values else [(None, self.values)]


class ExpectedHistory(ExpectedCopy):
    """A history's rows are looked up only when there is a new commit to report."""

    def __init__(
        self, key: dg.AssetKey, values: metadata.Metadata, count_rows: Callable[[], int]
    ) -> None:
        super().__init__(key, values, {})
        self._count_rows = count_rows

    def materializations(self, wrong: list[str], shown: ShownAsset) -> Materializations:
        if metadata.ROW_COUNT in shown.metadata and self.values.items() <= shown.metadata.items():
            return []
        return [(None, self.values | {metadata.ROW_COUNT: self._count_rows()})]


def expected_histories(
    loaded: LoadedProject, project: Project, survey: Survey
) -> Iterator[ExpectedCopy]:
    for state in survey.elements:
        as_loaded, entry = loaded.config.elements.get(state.name), state.entry
        if as_loaded and as_loaded.history and entry and state.name in entry.histories:
            values = {"done_through": entry.last_period, "commit": entry.token[:8]}
            count_rows = partial(project.history_rows, state.name)
            yield ExpectedHistory(loaded.keys.of(as_loaded.history_name), values, count_rows)


def expected_changes(loaded: LoadedProject, survey: Survey) -> Iterator[ExpectedCopy]:
    """They are done through the stalest of their elements, and change with a commit of any."""
    entries = {state.name: state.entry for state in survey.elements if state.entry}
    for view in loaded.config.views:
        if view.anchor.changes and (anchor := entries.get(view.anchor.name)) and anchor.has_changes:
            own = [entries[part.name] for part in view.elements if part.name in entries]
            values = {
                "done_through": min(own, key=lambda entry: entry.done_until).last_period,
                "commit": " ".join(dict.fromkeys(entry.token[:8] for entry in own)),
            }
            yield ExpectedCopy(loaded.keys.of(view.changes_name), values, {})


def changes_specs(loaded: LoadedProject) -> list[dg.AssetSpec]:
    return [
        dg.AssetSpec(
            loaded.keys.of(view.changes_name),
            deps=[loaded.keys.of(element.name) for element in view.elements],
            description=f"`{view.name}` with each row's time of change, and the deleted keys.",
            group_name=view.anchor.name,
            kinds={loaded.warehouse_kind, "view"},
            owners=owners(view.anchor.owner),
            metadata={"dagster/table_name": view.changes_name},
        )
        for view in loaded.config.views
        if view.anchor.changes
    ]


def history_specs(loaded: LoadedProject) -> list[dg.AssetSpec]:
    return [
        dg.AssetSpec(
            loaded.keys.of(element.history_name),
            deps=[loaded.keys.of(part.name) for part in element.with_members],
            description=f"Each version of the rows of `{element.name}`. Its syncs write it.",
            group_name=element.anchor,
            kinds={loaded.warehouse_kind, "history"},
            owners=owners(element.owner),
            metadata={"dagster/table_name": element.history_name},
        )
        for element in loaded.config.elements.values()
        if element.history
    ]
