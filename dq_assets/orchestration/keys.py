"""Maps a project's names to asset keys and op names that Dagster accepts."""

import keyword
from collections.abc import Collection
from dataclasses import dataclass

import dagster as dg

from dq_assets.project import Config, checks_of

# Dagster takes none of these for the name of an op's input or output.
_RESERVED = {
    *keyword.kwlist,
    *"arg_dict bool conf config context dict float input input_arg_dict int meta output".split(),
    *"output_arg_dict str type".split(),
}


def project_name(taken: Collection[str]) -> str:
    """The name of the asset that stands for the whole project."""
    name = "dq_project"
    while name in taken:
        name += "_"
    return name


@dataclass(frozen=True)
class Keys:
    """A name that is reserved, or `shadowed` by a check's output, gets a trailing underscore."""

    prefix: tuple[str, ...] = ()
    shadowed: frozenset[str] = frozenset()

    @classmethod
    def among(cls, config: Config, prefix: str | None) -> "Keys":
        """Dagster would give the element `time_lag` the output of the check `lag` of `time`."""
        elements = config.elements.values()
        outputs = {
            (f"{e.name}_{c.name}", e.cadence) for e in elements for c in checks_of(e, config)
        }
        shadowed = frozenset(e.name for e in elements if (e.name, e.cadence) in outputs)
        return cls(tuple(filter(None, (prefix or "").split("/"))), shadowed)

    def of(self, *names: str) -> dg.AssetKey:
        path = [*self.prefix, *names]
        is_taken = len(names) == 1 and names[0] in self.shadowed
        if is_taken or (len(path) == 1 and path[0] in _RESERVED):
            path[-1] += "_"
        return dg.AssetKey(path)

    def name(self, key: dg.AssetKey) -> str:
        stem = key.path[-1].removesuffix("_")
        return stem if self.of(stem) == key else key.path[-1]

    def named(self, stem: str) -> str:
        """The name of an op, job or sensor, prefixed so that two projects do not share it."""
        return "_".join([*self.prefix, stem]).replace("-", "_")
