"""Makes dlt's client for an output, from `dq.yaml` and from nothing else that lies around.

Left to itself, dlt reads `.dlt` in the current and the home folder, takes variables such as
`PASSWORD`, logs the text of errors, and sends telemetry.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dlt.destinations
from dlt.common.configuration.container import Container
from dlt.common.configuration.exceptions import ConfigFieldMissingException
from dlt.common.configuration.providers import ConfigProvider, EnvironProvider
from dlt.common.configuration.specs import RuntimeConfiguration
from dlt.common.configuration.specs.pluggable_run_context import PluggableRunContext
from dlt.common.destination import Destination
from dlt.common.destination.client import DestinationClientDwhConfiguration
from dlt.common.runtime.run_context import RunContext
from dlt.common.schema import Schema
from dlt.destinations.job_client_impl import SqlJobClientBase

from dq_assets.config.mistakes import suggest_name
from dq_assets.errors import ConfigError
from dq_assets.model.outputs import Output
from dq_assets.outputs.dlt.vendors import ADAPTERS

_NAMING: Any = {"names": "direct", "json": {"module": "dlt.common.normalizers.json.relational"}}


def variable_prefix(output: Output) -> str:
    """How the names of the environment variables begin that give dlt more of its settings."""
    return f"DESTINATION__{output.name.upper()}__"


class _OwnVariables(EnvironProvider):
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def get_value(self, key: str, hint: Any, pipeline_name: Any, *sections: str) -> tuple[Any, str]:
        if (name := self.get_key_name(key, pipeline_name, *sections)).startswith(self._prefix):
            return super().get_value(key, hint, pipeline_name, *sections)
        return None, name


class _QuietContext(RunContext):
    def __init__(self, output: Output, home: Path) -> None:
        super().__init__(str(home))
        self._prefix = variable_prefix(output)

    @property
    def local_dir(self) -> str:
        return self._init_run_dir

    def initial_providers(self) -> list[ConfigProvider]:
        return [_OwnVariables(self._prefix)]

    def initialize_runtime(self, runtime_config: RuntimeConfiguration | None = None) -> None:
        """dlt's own would start its logger and its telemetry."""
        self._runtime_config = RuntimeConfiguration(dlthub_telemetry=False)


def isolate_thread(output: Output, home: Path) -> None:
    """Gives dlt our settings in this thread. A user's own pipelines in others keep theirs."""
    context = PluggableRunContext(_QuietContext(output, home))
    context.extras_added = True  # which are vaults and plugins
    Container()._set_injected(PluggableRunContext, context)


def new_client(output: Output) -> SqlJobClientBase:
    """A client that is not connected yet. Raises a `ConfigError` if there can be none."""
    if not re.fullmatch(r"\w+", output.dataset):
        raise ConfigError(
            f"{output.dataset!r} cannot be the name of a dataset.",
            "Use letters, digits and underscores.",
        )
    try:
        client = _client(output)
    except ConfigError:
        raise
    except ImportError as error:  # dlt's MissingDependencyException is one
        raise ConfigError(
            f"a package that dlt needs for {output.destination} is not installed"
            + (f": {error.name}." if error.name else "."),
            f"Install dlt's extra, as in `pip install 'dlt[{output.destination}]'`. For "
            "sqlalchemy, also install the driver that the URL names.",
        ) from None
    except ConfigFieldMissingException as error:
        missing = ", ".join(dict.fromkeys(_missing(error.traces)))
        raise ConfigError(
            f"dlt lacks settings for {output.destination}: {missing}.",
            "Put them in the output's `credentials`, or in environment variables that begin with "
            f"{variable_prefix(output)}.",
        ) from None
    except Exception as error:  # noqa: BLE001 (its text may quote the credentials)
        raise ConfigError(
            f"dlt cannot use these credentials for {output.destination} ({type(error).__name__}).",
            "Write them in the form that dlt's manual gives for this destination.",
        ) from None
    if client.capabilities.sqlglot_dialect == "sqlite":
        raise ConfigError("SQLite cannot be an output: it has no exact decimals.", "Use duckdb.")
    if client.capabilities.sqlglot_dialect == "mysql":
        from dq_assets.outputs.dlt.mysql_types import ExactMysqlTypes  # it needs SQLAlchemy

        client.type_mapper = ExactMysqlTypes(client.capabilities, client.sql_client.dialect)
    if adapt := ADAPTERS.get(output.destination):
        adapt(client)
    return client


def _missing(lookups: Any) -> Iterator[str]:
    """The settings that were not found. Those of the credentials are one level down."""
    for name, traces in lookups.items():
        inner = [each for t in traces if hasattr(t, "traces") for each in _missing(t.traces)]
        yield from inner or [name]


def _client(output: Output) -> SqlJobClientBase:
    kind = _kind_of(output.destination)
    options: dict[str, Any] = {"credentials": output.credentials, "destination_name": output.name}
    if "keep_staged_files" in kind().spec.get_resolvable_fields():
        options["keep_staged_files"] = False
    if kind()._raw_capabilities().casefold_identifier is str.upper:
        options["casefold_identifier"] = str.upper  # or else users would have to quote every name
    destination = kind(**options)
    config = destination.spec()._bind_dataset_name(output.dataset)
    client: SqlJobClientBase = destination.client(Schema("dq", _NAMING), config)
    return client


def _kind_of(name: str) -> Any:
    kinds = {
        each: kind
        for each, kind in vars(dlt.destinations).items()
        if isinstance(kind, type) and issubclass(kind, Destination) and each != "dummy"
    }
    usable = [each for each, kind in kinds.items() if _takes_rows_and_sql(kind)]
    if name not in kinds:
        raise ConfigError(f"dlt has no destination {name!r}.", suggest_name(name, usable))
    if name not in usable:
        raise ConfigError(
            f"dlt's destination {name} cannot be an output. An output must be a SQL database that "
            "can load rows without a staging bucket.",
            f"Name one of {', '.join(sorted(usable))}. For files, use `lake`.",
        )
    return kinds[name]


def _takes_rows_and_sql(kind: Any) -> bool:
    """Told without the destination's driver, which may not be installed."""
    if kind is dlt.destinations.destination or kind is dlt.destinations.athena:
        return False
    capabilities = (destination := kind())._raw_capabilities()
    return (
        issubclass(destination.spec, DestinationClientDwhConfiguration)
        and "delete-insert" in (capabilities.supported_merge_strategies or ())
        and bool(capabilities.supported_loader_file_formats)
    )
