"""Builds the checks that `checks:` declares.

Their queries and scripts are not looked at here, so that a broken one fails only itself.
"""

from collections.abc import Mapping
from pathlib import Path

from dq_assets.config.declarations import Declarations, check_name
from dq_assets.config.mistakes import suggest_name
from dq_assets.config.spec import CheckSpec
from dq_assets.config.urls import local_path
from dq_assets.errors import ConfigError
from dq_assets.model.checks import BUILT_IN, DeclaredCheck


def checks_in(file: Declarations, owners: Mapping[str, str | None]) -> dict[str, DeclaredCheck]:
    """`owners` has each element, wide view, feed and manifest set, with its owner."""
    if not file.spec.checks:
        return {}
    # Dagster names a check's output after its asset and itself.
    outputs = {*owners, *(f"{asset}_{name}" for asset in owners for name in BUILT_IN)}
    checks = {}
    for name, spec in file.spec.checks.items():
        with file.at(here := ("checks", name)):
            check_name(name, reserved=name in BUILT_IN)
            if spec.asset not in owners:
                cause = f"there is no element, wide view or feed {spec.asset!r}."
                raise ConfigError(cause, suggest_name(spec.asset, owners))
            if (output := f"{spec.asset}_{name}") in outputs:
                raise ConfigError(
                    f"in Dagster this check would be named {output}, and that name is already "
                    "taken.",
                    "Rename the check.",
                )
            outputs.add(output)
            script, schema_name = _script(spec, file.document.path.parent)
        checks[name] = spec.build(
            DeclaredCheck,
            name=name,
            script=script,
            schema_name=schema_name,
            owner=spec.owner or owners[spec.asset],
            declared_at=file.document.where(here),
        )
    return checks


def _script(spec: CheckSpec, home: Path) -> tuple[Path | None, str]:
    if bool(spec.query) == bool(spec.pandera):
        raise ConfigError(
            "a check needs exactly one of the keys `query` and `pandera`.",
            "Set one of the two, and leave the other out.",
        )
    script, _, schema_name = (spec.pandera or "").rpartition(":")
    if spec.pandera and not (script and schema_name):
        raise ConfigError(
            "`pandera` must name a Python file and a schema in that file.",
            "Write it like checks.py:Orders.",
        )
    remedy = "Save the script in the project, and write it like checks.py:Orders."
    return home / local_path(script, remedy) if script else None, schema_name
