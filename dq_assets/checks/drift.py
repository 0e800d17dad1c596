"""The check `drift`: a source's new columns on their table's anchor, and new tables on the project.

The probe stores each source's catalog, so an edit of `dq.yaml` settles a drift at once.
"""

from collections.abc import Iterator, Mapping, Sequence

from dq_assets.checks.base import Check, CheckResult, Finding, Metric
from dq_assets.checks.markdown import JobLink, escape, format_remedy
from dq_assets.checks.state import PROJECT, Asset, ElementState, ProjectState
from dq_assets.config import Config
from dq_assets.config.drift import Drift, sources_with_tables
from dq_assets.model.elements import Element
from dq_assets.model.problems import Problem
from dq_assets.runtime.context import ProjectContext

REMEDY = "Run `dq init --update` to adopt it, or list it under `ignore`."

_NAMED = 20


class ColumnDriftCheck(Check[ElementState]):
    name = "drift"
    description = "Each column of the source's table is under `columns` or `ignore`."

    def applies_to(self, asset: Asset) -> bool:
        return isinstance(asset, Element) and asset.is_table and not asset.source.is_warehouse

    def stored(self, context: ProjectContext) -> Mapping[str, list[str]]:
        return {name: new for drift in _probed(context) for name, new in drift.columns().items()}

    def evaluate(self, state: ElementState, link: JobLink) -> CheckResult:
        return _result("column", state.stored.get(self.name), link)

    def problems(self, state: ElementState) -> list[Problem]:
        """One for each column, so that each is alerted when it comes."""
        headline = "its source table has a new column"
        return [
            Problem.of(
                state.asset, "drift", headline, f"{c}.", REMEDY, "warning", f"{state.name} {c}"
            )
            for c in state.stored.get(self.name, ())
        ]

    def metrics(self, state: ElementState) -> Iterator[Metric]:
        if (new := state.stored.get(self.name)) is not None:
            yield Metric("dq_drifted_columns", "Columns neither declared nor ignored.", len(new))


class TableDriftCheck(Check[ProjectState]):
    name = "drift"
    description = "Each table of a source that has `tables:` is declared, or in its `ignore`."

    def applies_to(self, asset: Asset) -> bool:
        return isinstance(asset, Config) and bool(sources_with_tables(asset))

    def stored(self, context: ProjectContext) -> Mapping[str, list[tuple[str, str]]]:
        drifts = _probed(context)
        new = [(drift.source.name, str(table)) for drift in drifts for table in drift.tables()]
        return {PROJECT: new} if drifts else {}

    def evaluate(self, state: ProjectState, link: JobLink) -> CheckResult:
        new = state.stored.get(self.name)
        return _result("table", new and [f"{table} in {source}" for source, table in new], link)

    def problems(self, state: ProjectState) -> list[Problem]:
        owner, headline = state.config.owner, "the source has a new table"
        return [
            Problem(
                "drift",
                f"{source} {table}",
                source,
                owner,
                "warning",
                headline,
                f"{table}.",
                REMEDY,
            )
            for source, table in state.stored.get(self.name, ())
        ]

    def metrics(self, state: ProjectState) -> Iterator[Metric]:
        if (new := state.stored.get(self.name)) is not None:
            yield Metric("dq_drifted_tables", "Tables neither declared nor ignored.", len(new))


def _probed(context: ProjectContext) -> list[Drift]:
    catalogs, sources = context.journal.catalogs.all(), sources_with_tables(context.config)
    return [Drift(context.config, s, catalogs[s.name]) for s in sources if s.name in catalogs]


def _result(thing: str, new: Sequence[str] | None, link: JobLink) -> CheckResult:
    if new is None:
        return CheckResult()
    more = f" and {len(new) - _NAMED:,} more" if len(new) > _NAMED else ""
    named = escape(", ".join(new[:_NAMED])) + more
    text = f"The source has a new {thing}: {named}. {format_remedy(REMEDY, '*', link)}"
    findings = [Finding("warning", text)] if new else []
    return CheckResult(findings, f"The source has no new {thing}.", {f"new_{thing}s": len(new)})
