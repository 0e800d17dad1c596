"""The asset `dq_project`, whose checks show the trouble that belongs to no element or feed."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg

from dq_assets.errors import ConfigError
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.trouble import Problem
from dq_assets.monitor import alerts as watching
from dq_assets.orchestration.event_log import ShownAsset
from dq_assets.orchestration.expected import ExpectedAsset, Materializations
from dq_assets.orchestration.keys import Keys, project_name
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.markdown import job_link, plain, remedy
from dq_assets.orchestration.reconcile import Reconciler
from dq_assets.orchestration.verdicts import ERROR, WARN, Finding, Verdict, of_findings
from dq_assets.project import Project

_CHECKS = {
    "config": "`dq.yaml` loads, and Dagster has loaded just what it declares.",
    "health": "The warehouse, the journal, runs, the published copy and alerts all work.",
    "inbox": "A feed claims every file in the inboxes.",
}
_PARTS = ("warehouse", "journal", "runs", "publish")
_RELOAD = "Reload the definitions. Under `dq dev` that happens by itself."


class ExpectedProject(ExpectedAsset):
    """It is materialized once, since the UI marks an asset that never was as missing."""

    def materializations(
        self, wrong: list[str], shown: ShownAsset, now: datetime
    ) -> Materializations:
        return [] if shown.dated else [(None, {})]


def project_spec(key: dg.AssetKey) -> dg.AssetSpec:
    description = "The project as a whole. Its checks show trouble that belongs to no single table."
    return dg.AssetSpec(key, description=description, group_name="dq_project", kinds={"yaml"})


def project_checks(mount: LoadedProject) -> dg.AssetChecksDefinition:
    names = list(_CHECKS) if mount.project.config.intakes else ["config", "health"]
    specs = [dg.AssetCheckSpec(n, asset=mount.project_key, description=_CHECKS[n]) for n in names]

    @dg.multi_asset_check(name=mount.keys.named("check_project"), specs=specs, can_subset=True)
    def check(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        project = mount.current()
        asked = {key.name for key in context.selected_asset_check_keys}
        for verdict in expected(mount, project, project.problems(), watching.Notified()).verdicts:
            if verdict.check in asked:
                yield _result(verdict)

    return check


def expected(
    mount: LoadedProject, project: Project, problems: Sequence[Problem], sent: watching.Notified
) -> ExpectedAsset:
    verdicts = [_config(mount, project, problems), _health(mount.keys, problems, sent)]
    if mount.project.config.intakes:
        verdicts.append(_inbox(mount.keys, problems))
    return ExpectedProject(mount.project_key, verdicts, ())


def definitions_of_mistake(path: Path, mistake: ConfigError) -> dg.Definitions:
    """All that can be loaded of a project whose `dq.yaml` has a mistake: this asset, in red."""
    key = Keys().of(project_name(()))

    @dg.asset_check(name="config", asset=key, description=_CHECKS["config"])
    def config() -> dg.AssetCheckResult:
        return _result(_of_file(path))

    @dg.sensor(
        name="dq_watch",
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Shows and alerts the mistake in {path.name}.",
    )
    def watch(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        asset = ExpectedProject(key, [_of_file(path, notify=True)], ())
        Reconciler(context.instance, (), (), datetime.now(UTC)).reconcile([asset], None)
        return dg.SkipReason(str(mistake))

    return dg.Definitions(assets=[project_spec(key)], asset_checks=[config], sensors=[watch])


def _of_file(path: Path, notify: bool = False) -> Verdict:
    try:
        Project(path)
    except ConfigError as mistake:
        if notify:
            watching.notify_mistake(str(path), mistake, None)
        return Verdict("config", ERROR, _stopped(str(mistake)))
    return Verdict("config", WARN, f"It is mended. {_RELOAD}")


def _stopped(mistake: str) -> str:
    return f"Nothing syncs until this is mended: {plain(mistake)}"


def _config(mount: LoadedProject, project: Project, problems: Sequence[Problem]) -> Verdict:
    mistakes = [one for one in problems if one.topic == project.config.path.name]
    findings: list[Finding] = [(ERROR, _stopped(f"{one.detail} {one.remedy}")) for one in mistakes]
    unknown = [element.name for element in project.elements() if not mount.knows(element)]
    unknown += project.config.intakes.keys() - mount.project.config.intakes.keys()
    unknown += {*mount.project.named()} - {*project.named()}
    if unknown:
        names = plain(", ".join(sorted(unknown)[:10]))
        findings.append((WARN, f"Dagster has not loaded the edit of {names}. {_RELOAD}"))
    return of_findings("config", findings, "It loads.")


def _health(keys: Keys, problems: Sequence[Problem], sent: watching.Notified) -> Verdict:
    findings: list[Finding] = [
        (
            ERROR,
            plain(f"{one.name}: {one.evidence or one.detail} ") + remedy(keys, one.own_remedy, "*"),
        )
        for one in problems
        if one.topic in _PARTS and not (one.topic == "journal" and sent.journal_error)
    ]
    if sent.journal_error:
        findings.append((ERROR, plain(f"journal: {sent.journal_error}")))
    if sent.undelivered:
        findings.append((WARN, "Alerts cannot be sent, and are kept. Check the URLs in `alerts`."))
    if sent.heartbeat_missed:
        findings.append((WARN, "The heartbeat cannot be reached. Check its URL."))
    return of_findings("health", findings, "All is working.")


def _inbox(keys: Keys, problems: Sequence[Problem]) -> Verdict:
    strays = [one for one in problems if one.name == UNCLAIMED]
    if not strays:
        return Verdict("inbox", None, "There is no stray file.")
    more = f" and {len(strays) - 10:,} more" if len(strays) > 10 else ""
    files = plain(", ".join(one.detail for one in strays[:10]))
    dismiss = job_link(keys, "dismiss it", "dismiss", UNCLAIMED)
    advice = f"{plain(strays[0].remedy)} To leave it there, {dismiss}."
    return Verdict("inbox", ERROR, f"No feed claims {files}{more}. {advice}")


def _result(verdict: Verdict) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        check_name=verdict.check,
        passed=verdict.severity is None,
        severity=verdict.severity or ERROR,
        description=verdict.description,
    )
