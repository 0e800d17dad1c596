"""The `outputs` of `dq.yaml`."""

from collections.abc import Callable

from dq_assets.config.declarations import Declarations, check_name
from dq_assets.config.mistakes import suggest_name
from dq_assets.config.settings import Config
from dq_assets.errors import ConfigError
from dq_assets.model.outputs import Output


def outputs_in(file: Declarations, expand: Callable[[str], str]) -> dict[str, Output]:
    """An output's name starts the keys of its assets, as a source's and the lake's do."""
    outputs, taken = {}, {name.lower() for name in file.spec.sources}
    for name, spec in file.spec.outputs.items():
        with file.at(("outputs", name)):
            check_name(name, reserved=name.lower() in ("lake", "dq_lake"))
            if name.lower() in taken:
                raise ConfigError(
                    "a source or another output has this name.", "Rename this output."
                )
            taken.add(name.lower())
            credentials = spec.credentials and expand(spec.credentials)
            dataset, tables = expand(spec.dataset), tuple(spec.tables)
            outputs[name] = Output(name, expand(spec.destination), credentials, dataset, tables)
    return outputs


def require_tables(file: Declarations, config: Config) -> None:
    """Raises if one of an output's globs matches no table. A followed table may be yet to come."""
    if any(source.follow for source in file.spec.sources.values()):
        return
    for output, glob in config.unmatched_globs():
        with file.at(("outputs", output, "tables")):
            raise ConfigError(
                f"{glob!r} matches no table that can be exported.",
                suggest_name(glob, [table.name for table in config.exported_tables]),
            )
