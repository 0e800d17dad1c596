"""Names as asset keys."""

import keyword
from dataclasses import dataclass

import dagster as dg

# Dagster takes none of these for the name of an op's input or output.
_RESERVED = {
    *keyword.kwlist,
    *"arg_dict bool conf config context dict float input input_arg_dict int meta output".split(),
    *"output_arg_dict str type".split(),
}


@dataclass(frozen=True)
class Keys:
    prefix: tuple[str, ...] = ()

    def of(self, *names: str) -> dg.AssetKey:
        path = [*self.prefix, *names]
        return dg.AssetKey([f"{path[0]}_"] if len(path) == 1 and path[0] in _RESERVED else path)

    def name(self, key: dg.AssetKey) -> str:
        stem = key.path[-1].removesuffix("_")
        return stem if self.of(stem) == key else key.path[-1]
