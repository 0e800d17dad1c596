"""The project's check `config`: whether `dq.yaml` loads, and Dagster has loaded its edits."""

from dq_assets.checks.base import Check, CheckResult, Finding
from dq_assets.checks.markdown import JobLink, escape
from dq_assets.checks.state import ProjectState
from dq_assets.config import Config
from dq_assets.errors import ConfigError
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import Problem

_RELOAD = "Reload the definitions. Under `dq dev` that happens by itself."


class ConfigCheck(Check[ProjectState]):
    name = "config"
    asset_type = Config
    description = "`dq.yaml` loads, and Dagster has loaded exactly what it declares."

    def evaluate(self, state: ProjectState, link: JobLink) -> CheckResult:
        findings = []
        if state.mistake:
            findings.append(_stopped(state.asset.path.name, state.mistake))
        if state.unloaded:
            names = escape(", ".join(sorted(state.unloaded)[:10]))
            text = f"Dagster has not loaded the edit of {names}. {_RELOAD}"
            findings.append(Finding("warning", text))
        if tables := escape(", ".join(sorted(state.unloaded_tables)[:10])):
            new = f"These new tables are synced, and get their assets at the next reload: {tables}."
            return CheckResult(findings, f"`dq.yaml` loads. {new}")
        return CheckResult(findings, "`dq.yaml` loads.")

    def evaluate_unloaded(self, file_name: str, mistake: ConfigError | None) -> CheckResult:
        """The result where Dagster could not load the project at all, so there is no state."""
        fixed = Finding("warning", f"`dq.yaml` is fixed. {_RELOAD}")
        return CheckResult([_stopped(file_name, mistake) if mistake else fixed])


def _stopped(file_name: str, mistake: ConfigError) -> Finding:
    text = f"Nothing syncs until this is fixed: {escape(str(mistake))}"
    return Finding("error", text, Problem.of_part(file_name, Failure.of(mistake)))
