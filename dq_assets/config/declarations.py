"""What all declarations in `dq.yaml` have in common: defaults, names, lag limits and schemas."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

from dq_assets.config.document import Document, Location
from dq_assets.config.mistakes import parse_project
from dq_assets.config.names import NAME
from dq_assets.config.schemas import load_schema
from dq_assets.config.spec import (
    AnchorSpec,
    Defaults,
    LagSpec,
    Spec,
    TableSpec,
)
from dq_assets.errors import ConfigError
from dq_assets.model.elements import JsonSchema, LagLimits
from dq_assets.model.periods import LENGTHS
from dq_assets.model.wide import SUFFIX

_Spec = TypeVar("_Spec", bound=Spec)
_DEFAULT_LAG = LagLimits(warn=timedelta(minutes=45), error=timedelta(hours=1))


class Declarations:
    """A parsed `dq.yaml`, with the names that its declarations have taken so far."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.spec = parse_project(document)
        self._taken: dict[str, Location] = {}

    @contextmanager
    def at(self, location: Location) -> Iterator[None]:
        """Adds the line and the name at `location` to a `ConfigError` that the block raises."""
        try:
            yield
        except ConfigError as error:
            subject = location[min(1, len(location) - 1)]
            raise self.document.mistake(
                location, f"{subject}: {error.cause}", error.remedy
            ) from None

    def with_defaults(self, spec: _Spec, defaults: Defaults | None = None) -> _Spec:
        """Fills the keys that `spec` does not set from `defaults`. `lag` merges the lag limits.

        A default `history`, `changes` or `refresh` is only for the declarations that can have it.
        """
        defaults = defaults or self.spec.defaults
        keys = Defaults.model_fields.keys() - {"lag", *spec.model_fields_set}
        inherited = {key: getattr(defaults, key) for key in keys}
        if not has_wide_rows(spec):
            inherited.pop("history", None)
            inherited.pop("changes", None)
        every = inherited.get("every") or getattr(spec, "every")  # noqa: B009
        if (refresh := inherited.get("refresh")) and refresh >= LENGTHS[every]:
            inherited["refresh"] = None
        return spec.model_copy(update=inherited)

    def claim_name(self, here: Location, name: str) -> None:
        """Checks that a table's name is usable, and that nothing else has it."""
        folded = name.lower()  # the warehouse does not tell names apart by case
        with self.at(here):
            check_name(name, folded == "dead_letters" or folded.endswith(SUFFIX), len(here) > 2)
            if (first := self._taken.setdefault(folded, here)) != here:
                subject, remedy = "this name", "Rename one of the two."
                if len(here) > 2:
                    subject = f"the name {name} of its column {here[-1]}"
                    remedy = "Set another `name` on the column."
                raise ConfigError(
                    f"{subject} is also used at {self.document.where(first)}.", remedy
                )

    def claim_companion(self, here: Location, name: str, setting: str) -> None:
        """Checks that no table has the name of an element's `history`, or of its `changes`."""
        with self.at(place := (*here, setting)):
            if (first := self._taken.setdefault(f"{name}__{setting}".lower(), place)) != place:
                cause = (
                    f"`{setting}` needs the name {name}__{setting}, which is already used at "
                    f"{self.document.where(first)}."
                )
                raise ConfigError(cause, "Rename the entry on that line.")

    def lag(self, *lags: LagSpec | None) -> LagLimits:
        """Applies `defaults.lag` and then `lags`. An unset limit moves to stay in order."""
        limits = _DEFAULT_LAG
        for given in filter(None, (self.spec.defaults.lag, *lags)):
            if given.warn and given.error and given.warn > given.error:
                raise ConfigError(
                    "`lag.warn` is longer than `lag.error`.", "Swap the two, or shorten `warn`."
                )
            error = given.error or max(limits.error, given.warn or limits.error)
            limits = LagLimits(given.warn or min(limits.warn, error), error)
        return limits

    def schema(self, here: Location, given: object) -> JsonSchema | None:
        with self.at((*here, "schema")):
            return None if given is None else load_schema(given, self.document.path)


def has_wide_rows(spec: Spec) -> bool:
    """Whether `spec` declares an anchor or a table with a key.

    Only these can have `changes`, or inherit `history`. A table's history includes its columns.
    """
    return bool(spec.key) if isinstance(spec, TableSpec) else type(spec) is AnchorSpec


def check_name(name: str, reserved: bool, is_of_column: bool = False) -> None:
    rule = "up to 54 letters, digits and underscores"
    if is_of_column and reserved:
        raise ConfigError(
            f"the name {name!r} is reserved for dq's own use.", "Set another `name` on the column."
        )
    if is_of_column and (not NAME.fullmatch(name)):
        raise ConfigError(
            f"{name!r} is not a usable name for a column's table in the warehouse.",
            f"Set another `name` on the column. Use {rule}.",
        )
    if reserved:
        raise ConfigError("this name is reserved for dq's own use.", "Choose another name.")
    if not NAME.fullmatch(name):
        remedy = f"Use {rule}, and start with a letter."
        if "." in name:
            remedy += " A table's own name in the source goes under `from`."
        raise ConfigError("this is not a usable name.", remedy)
