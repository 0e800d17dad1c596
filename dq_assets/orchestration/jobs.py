"""The jobs of one op: those that the remedies link to, and those that sensors start."""

from collections.abc import Callable
from typing import Any

import dagster as dg
from pydantic import Field

from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.findings import CrossCheck
from dq_assets.orchestration import letter_jobs
from dq_assets.orchestration.checks import failure_of
from dq_assets.orchestration.elements import AcceptConfig
from dq_assets.orchestration.histories import drop_history
from dq_assets.orchestration.liveness import JobFailure, working
from dq_assets.orchestration.loaded_project import LoadedProject
from dq_assets.orchestration.run_logs import log_or_fail, log_successes
from dq_assets.project import Project, read_keys

Work = Callable[[dg.OpExecutionContext, Project, Any], None]  # the last is a `dg.Config`


class CrossCheckConfig(dg.Config):
    names: list[str] = Field(min_length=1, description="Tables or elements, or globs such as *.")


class ResyncConfig(CrossCheckConfig, AcceptConfig):
    rebuild: bool = Field(
        default=True,
        description="If false, compare the tables and write only the rows that differ.",
    )
    accept_history: bool = Field(
        default=False, description="If somebody has edited a history table, accept it as it now is."
    )


class ForgetConfig(dg.Config):
    name: str = Field(description="A table, element, feed or manifest set.")
    keys: list[str] = Field(
        default=[],
        description="The keys to forget. Dagster stores them, so give sensitive keys in `file`.",
    )
    file: str = Field(
        default="", description="A file with a key on each line, relative to dq.yaml."
    )
    field: str = Field(
        default="",
        description="The feed's field that holds the keys. The default is the feed's key.",
    )
    linked: bool = Field(
        default=False, description="Also erase the past of the rows that link to the keys."
    )
    dry_run: bool = False


def jobs(loaded: LoadedProject) -> list[dg.JobDefinition]:
    """The jobs that people launch."""
    defined = [job(loaded, "dead_letters", letter_jobs.list_letters)]
    defined += [job(loaded, "dismiss", letter_jobs.dismiss)]
    defined += [job(loaded, "forget", _forget), job(loaded, "drop_history", drop_history)]
    if loaded.config.elements or loaded.config.wishes:
        defined += [job(loaded, "resync", _resync), job(loaded, "cross_check", _cross_check)]
    if loaded.config.intakes:
        defined += [job(loaded, "replay", letter_jobs.replay)]
        defined += [job(loaded, "accept", letter_jobs.accept)]
    return defined


def job(loaded: LoadedProject, stem: str, work: Work, op_stem: str = "") -> dg.JobDefinition:
    """The job `dq_<stem>`. Its one op calls `work`, whose docstring describes it in the UI."""

    def run(context: dg.OpExecutionContext, config: Any) -> None:
        with working(loaded, context) as project:
            work(context, project, config)

    run.__annotations__["config"] = work.__annotations__["config"]  # Dagster reads it there
    name, op = loaded.keys.named(f"dq_{stem}"), dg.op(name=loaded.keys.named(op_stem or stem))(run)

    @dg.job(name=name, executor_def=dg.in_process_executor, description=work.__doc__)
    def one_op() -> None:
        op()

    return one_op


def audit(context: dg.OpExecutionContext, project: Project, config: dg.Config) -> None:
    """Runs the checks that are due: cross-checks, references, volume and your own checks."""
    if failures := log_successes(context, project.audit()):
        lasting = min(failures, key=lambda failed: failed.failure.kind != "permanent")
        raise JobFailure(failure_of(failures), lasting.failure)


def sweep(context: dg.OpExecutionContext, project: Project, config: dg.Config) -> None:
    """Makes dead letters of files that no feed claims."""
    for ingested in project.iter_ingest(UNCLAIMED):
        context.log.warning(str(ingested))


def _resync(context: dg.OpExecutionContext, project: Project, config: ResyncConfig) -> None:
    """Rebuilds tables from their queries."""
    outcomes = project.iter_sync(
        *config.names,
        verify=True,
        resync=config.rebuild,
        force=config.force,
        accept_source=config.accept_source,
        accept_history=config.accept_history,
    )
    log_or_fail(context, outcomes)


def _cross_check(
    context: dg.OpExecutionContext, project: Project, config: CrossCheckConfig
) -> None:
    """Compares tables with their queries, value by value. It changes no rows."""
    results = project.diff(*config.names)
    log_or_fail(context, results)
    found = [r for r in results if isinstance(r, CrossCheck) and (r.faults or r.history_edit)]
    if lines := [f"{result.element}: {result}" for result in found]:
        remedy = (
            "To repair a table, launch the job dq_resync. "
            "To keep an edited history as it is, set `accept_history` in that job."
        )
        message = "\n".join([*lines[:20], remedy])
        raise dg.Failure(message, allow_retries=False)


def _forget(context: dg.OpExecutionContext, project: Project, config: ForgetConfig) -> None:
    """Erases the past of some keys: history, dead letters, feed rows and manifest versions.

    If the erasure is not complete, the run fails and says what is left to do.
    """
    keys = [
        *config.keys,
        *(read_keys(project.config.path.parent / config.file) if config.file else ()),
    ]
    done = project.forget(
        config.name, *keys, field=config.field or None, linked=config.linked, dry_run=config.dry_run
    )
    context.log.info(str(done))
    for failed in done.failures:
        context.log.warning(str(failed))
    erased = {"erased": dg.MetadataValue.json(dict(done.erased))}
    if done.exit_code:
        raise dg.Failure("\n".join(done.reasons), erased, allow_retries=False)
    context.add_output_metadata(erased)
