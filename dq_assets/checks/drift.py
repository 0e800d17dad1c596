"""The check `drift`: what has changed in a source's schema.

New columns show on their table's anchor, and new tables on the project. The probe stores each
source's catalog, so an edit of `dq.yaml` settles those at once. A changed type is known from the
sync that applied it. What `*` and `follow` have followed by themselves is a notice, for a day.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from dq_assets.checks.base import Check, CheckResult, Finding, Metric
from dq_assets.checks.markdown import JobLink, escape, format_remedy, no_link
from dq_assets.checks.state import PROJECT, Asset, ElementState, ProjectState
from dq_assets.config import Config
from dq_assets.config.drift import Drift, sources_with_tables
from dq_assets.errors import DqError
from dq_assets.following.record import BRIEFLY
from dq_assets.journal import CATALOG_READ
from dq_assets.model.elements import Element, Source
from dq_assets.model.findings import CheckFailed
from dq_assets.model.following import Notice
from dq_assets.model.ledger import NOTED_FOR, Retyped
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import Problem
from dq_assets.runtime.context import ProjectContext

_REMEDY = "Run `dq init --update` to add it to dq.yaml, or list it under `ignore`."
_NAMED = 20
_GRACE = timedelta(hours=1)  # beyond `probe_every`, after which a stored catalog proves nothing


class ColumnDriftCheck(Check[ElementState]):
    name = "drift"

    def applies_to(self, asset: Asset) -> bool:
        return isinstance(asset, Element) and asset.synced_with == asset.name

    def describe(self, asset: Element) -> str:
        types = "No column has changed its type in the last day, other than to a wider one."
        columns = "Each column of the source's table is under `columns` or `ignore`."
        if asset.has_star:
            columns = "The source's table and its columns have not changed in the last day."
        return f"{columns} {types}" if _has_catalog(asset) else types

    def stored(self, context: ProjectContext) -> Mapping[str, list[str]]:
        return {
            name: new
            for drift, is_recent in _probed(context)
            for name, new in drift.columns().items()
            if new or is_recent
        }

    def refresh(self, context: ProjectContext, names: Sequence[str]) -> Iterator[CheckFailed]:
        tables = filter(_has_catalog, context.elements(*names))
        return _read_again(context, {table.name: table.source for table in tables})

    def evaluate(self, state: ElementState, link: JobLink) -> CheckResult:
        element, new = state.asset, state.stored.get(self.name)
        entries = ((part, state.ledger.get(part.name)) for part in element.with_members)
        latest = {
            (p.name, r.column): (p, r) for p, entry in entries if entry for r in entry.retyped
        }
        retyped = [_retyped(part, change) for part, change in latest.values()]
        retyped += _noticed(
            state.config.notices_by_table.get(element.name, ()), element.owner, state.context.now()
        )
        if new is None:
            has_run = state.entry and not _has_catalog(element)
            return CheckResult(retyped, "No column has changed its type." if has_run else "")
        headline = "its source table has a new column"
        alerts = [
            Problem.of(element, "drift", headline, f"{c}.", _REMEDY, "warning", f"{state.name} {c}")
            for c in new
        ]
        result = _result("column", new, alerts, link)
        return replace(result, findings=[*result.findings, *retyped])

    def metrics(self, state: ElementState) -> Iterator[Metric]:
        if (new := state.stored.get(self.name)) is not None:
            yield Metric("dq_drifted_columns", "Columns neither declared nor ignored.", len(new))


class _TableDrift(NamedTuple):
    new: list[tuple[str, str]]  # the source and name of each table that is not declared
    findings: list[Finding]  # on the followed sources


class TableDriftCheck(Check[ProjectState]):
    name = "drift"
    description = "Each table of a source that has `tables:` is declared, or in its `ignore`."

    def applies_to(self, asset: Asset) -> bool:
        return isinstance(asset, Config) and bool(sources_with_tables(asset))

    def stored(self, context: ProjectContext) -> Mapping[str, _TableDrift]:
        config, probed = context.config, _probed(context)
        new = [(drift.source.name, str(table)) for drift, _ in probed for table in drift.tables()]
        recent = sum(is_recent for _, is_recent in probed)
        gone = (notice for notice in config.notices if notice.name_here not in config.elements)
        findings = [*_noticed(gone, config.owner, context.now()), *_never_read(config)]
        is_known = new or findings or recent == len(sources_with_tables(config))
        return {PROJECT: _TableDrift(new, findings)} if is_known else {}

    def refresh(self, context: ProjectContext, names: Sequence[str]) -> Iterator[CheckFailed]:
        return _read_again(context, {s.name: s for s in sources_with_tables(context.config)})

    def evaluate(self, state: ProjectState, link: JobLink) -> CheckResult:
        if (drift := state.stored.get(self.name)) is None:
            return CheckResult()
        new, owner, headline = drift.new, state.config.owner, "the source has a new table"
        alerts = [
            Problem("drift", f"{source} {t}", source, owner, "warning", headline, f"{t}.", _REMEDY)
            for source, t in new
        ]
        result = _result("table", [f"{table} in {source}" for source, table in new], alerts, link)
        return replace(result, findings=[*result.findings, *drift.findings])

    def metrics(self, state: ProjectState) -> Iterator[Metric]:
        if (drift := state.stored.get(self.name)) is not None:
            yield Metric(
                "dq_drifted_tables", "Tables neither declared nor ignored.", len(drift.new)
            )


def find_drift(context: ProjectContext, source: Source) -> Drift:
    """Reads a source's catalog now, and stores nothing."""
    from dq_assets.extract.catalog import read_catalog  # slow to import

    catalog = read_catalog(replace(source, timeout=min(source.timeout, BRIEFLY)))
    return Drift(context.config, source, catalog.readable)


def store_catalog(context: ProjectContext, source: Source) -> None:
    """Reads a source's catalog for the checks. If that raises, the last one no longer passes."""
    try:
        context.follow_source(source.name, timeout=BRIEFLY)
    except DqError:
        context.journal.last_done.remove(_read_at(source))
        raise


def _read_at(source: Source) -> str:
    """The journal's name for the time at which a source's stored catalog was read."""
    return CATALOG_READ + source.name


def _has_catalog(element: Element) -> bool:
    return element.is_table and not element.source.is_warehouse


def _read_again(context: ProjectContext, sources: Mapping[str, Source]) -> Iterator[CheckFailed]:
    """Reads each source once. `sources` are by the name under which a failure is reported."""
    for source in {source.name: source for source in sources.values()}.values():
        try:
            store_catalog(context, source)
        except DqError as error:
            failed = (name for name, other in sources.items() if other.name == source.name)
            yield from (CheckFailed(name, "drift", Failure.of(error)) for name in failed)


def _probed(context: ProjectContext) -> list[tuple[Drift, bool]]:
    """Each source's drift by its stored catalog, and whether that was read recently."""
    config, journal = context.config, context.journal
    catalogs, sources = journal.catalogs.all(), sources_with_tables(config)
    times = journal.last_done.some(map(_read_at, sources))
    recent = {n for n, at in times.items() if context.now() - at < config.probe_every + _GRACE}
    return [
        (Drift(config, source, catalogs[source.name]), _read_at(source) in recent)
        for source in sources
        if source.name in catalogs
    ]


def _result(thing: str, new: Sequence[str], alerts: list[Problem], link: JobLink) -> CheckResult:
    """Each new column or table has its own alert, so that it is sent when that one comes."""
    more = f" and {len(new) - _NAMED:,} more" if len(new) > _NAMED else ""
    named = escape(", ".join(new[:_NAMED])) + more
    text = f"The source has a new {thing}: {named}. {format_remedy(_REMEDY, '*', link)}"
    findings = [Finding("warning", "" if n else text, alert) for n, alert in enumerate(alerts)]
    return CheckResult(findings, f"The source has no new {thing}.", {f"new_{thing}s": len(new)})


def _never_read(config: Config) -> Iterator[Finding]:
    """Such a source has no table yet that could fail, or be late."""
    for name in (
        n for n, source in config.sources.items() if source.follow and n not in config.seen
    ):
        detail, remedy = f"The tables of {name} could not be listed.", "Run `dq check` to see why."
        text = ("nothing is copied from it", detail, remedy)
        alert = Problem("drift", f"unread {name}", name, config.owner, "error", *text)
        yield Finding("error", f"{escape(detail)} {remedy}", alert)


def _noticed(notices: Iterable[Notice], owner: str | None, now: datetime) -> Iterator[Finding]:
    for notice in (notice for notice in notices if abs(now - notice.at) < NOTED_FOR):
        text = (notice.headline, notice.detail, notice.remedy)
        alert = Problem("drift", notice.cause, notice.name_here, owner, "warning", *text)
        shown = f"{escape(notice.detail)} {format_remedy(notice.remedy, notice.name_here, no_link)}"
        yield Finding("warning", shown, replace(alert, is_notice=True))


def _retyped(element: Element, change: Retyped) -> Finding:
    detail = f"The column {change.column} went from {change.old} to {change.new}."
    remedy = "Check the queries that read it, since its values may now sort or compare differently."
    headline, cause = "a column has changed its type", f"{element.name} {change}"
    alert = Problem.of(element, "drift", headline, detail, remedy, "warning", cause)
    return Finding("warning", escape(f"{detail} {remedy}"), replace(alert, is_notice=True))
