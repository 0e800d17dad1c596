"""Reads a YAML or JSON file into plain values, and remembers the line of each."""

import json
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from dq_assets.errors import ConfigError

Location = tuple[str | int, ...]  # the keys and list indexes that lead to a value

MAX_BYTES = 10_000_000
MAX_DEPTH = 64
MAX_VALUES = 1_000_000

_INVISIBLE = "\u00a0\u2000-\u200d\u202f\u2060\u3000\ufeff"
# What a word processor or a web page leaves where YAML needs a space or a quote.
_MISTYPED = re.compile(
    f"(?:^-?|(?<=\\S):|,)[{_INVISIBLE}]|[{_INVISIBLE}]$|"
    "^[\u2018\u201c\u201e](?=[^ ]*[\u2019\u201c\u201d]$)"
)


@dataclass(frozen=True)
class Document:
    path: Path
    data: Any
    lines: dict[Location, int]

    def where(self, location: Location) -> str:
        """Returns the file and line of `location` or of its nearest parent, as `dq.yaml:14`."""
        while location and location not in self.lines:
            location = location[:-1]
        return f"{self.path.name}:{self.lines.get(location, 1)}"

    def mistake(self, location: Location, cause: str, remedy: str) -> ConfigError:
        return ConfigError(f"{self.where(location)}  {without_urls(cause)}", remedy)


def without_urls(text: str) -> str:
    """Masks URLs that may hold a password. A misplaced URL would be quoted as a name or key."""
    return re.sub(r"\b(?!file:|https?://[^\s@]*(?:\s|$))(\w+://)\S*[^\s'.]", r"\1...", text)


class _ExactConstructor(SafeConstructor):
    """Keeps decimals exact and dates as text, as JSON Schema needs them."""

    def construct_decimal(self, node: ScalarNode) -> Decimal:
        return Decimal(node.value.lower().replace(".inf", "inf").replace(".nan", "nan"))


_ExactConstructor.add_constructor("tag:yaml.org,2002:float", _ExactConstructor.construct_decimal)
_ExactConstructor.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_document(path: Path) -> Document:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path.name} is larger than 10 MB.", "Is it the right file?")
        content = path.read_bytes()
        return _from_json(path, content) if path.suffix == ".json" else _from_yaml(path, content)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.", "Check the path.") from None
    except RecursionError:
        raise _too_big(path) from None


def _from_json(path: Path, content: bytes) -> Document:
    try:
        return Document(path, json.loads(content, parse_float=Decimal), {})
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{path.name}:{error.lineno}  this is not JSON: {error.msg}.", "Fix that line."
        ) from None
    except UnicodeDecodeError:
        raise not_text_error(path) from None


def _from_yaml(path: Path, content: bytes) -> Document:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _ExactConstructor
    try:
        root = yaml.compose(content)
        if root is None:
            return Document(path, {}, {})
        lines: dict[Location, int] = {}
        _index_lines(path, root, (), lines)
        return Document(path, yaml.constructor.construct_document(root), lines)
    except MarkedYAMLError as error:
        _refuse_look_alikes(path, error)
        # The parser's own text quotes the line, which may hold a password.
        began = error.context_mark and error.context_mark.line + 1
        line = error.problem_mark.line + 1
        since = f" (in what begins on line {began})" if began and began != line else ""
        raise ConfigError(
            f"{path.name}:{line}  this is not valid YAML: {error.problem}{since}.",
            "Indent with spaces, and quote a value that holds `: `, starts with a symbol, "
            "or has `${...}` inside `{}` or `[]`.",
        ) from None
    except YAMLError:
        raise not_text_error(path) from None


def _index_lines(path: Path, node: Node, location: Location, lines: dict[Location, int]) -> None:
    """Adds the line of each value under `node` to `lines`, and refuses repeated keys."""
    if len(location) > MAX_DEPTH or len(lines) > MAX_VALUES:
        raise _too_big(path)
    if isinstance(node, ScalarNode) and not node.style and (odd := _MISTYPED.search(node.value)):
        raise _look_alike_error(path, node.start_mark.line + 1, odd[0][-1])
    children: list[tuple[str | int, Node, Node]] = []
    if isinstance(node, MappingNode):
        children = [(str(key.value), key, value) for key, value in node.value]
    elif isinstance(node, SequenceNode):
        children = [(index, item, item) for index, item in enumerate(node.value)]
    for name, start, child in children:
        inner, line = (*location, name), start.start_mark.line + 1
        if inner in lines:
            raise ConfigError(
                f"{path.name}:{line}  {without_urls(repr(name))} is repeated; "
                f"it is also on line {lines[inner]}.",
                "Rename or remove one of the two.",
            )
        lines[inner] = line
        if start is not child:
            _index_lines(path, start, inner, {})
        _index_lines(path, child, inner, lines)


def _refuse_look_alikes(path: Path, error: MarkedYAMLError) -> None:
    """Raises if a character that passes for a space stands on or just before a syntax error."""
    last = error.problem_mark.line
    lines = path.read_bytes().splitlines()[: last + 1]
    for number, line in list(enumerate(lines, 1))[-2:]:
        if odd := re.search(f"[\t{_INVISIBLE}]", line.decode(errors="replace").lstrip("\ufeff")):
            raise _look_alike_error(path, number, odd[0]) from None


def _look_alike_error(path: Path, line: int, character: str) -> ConfigError:
    name = unicodedata.name(character, "tab").lower()
    remedy = "Replace it with a plain quote." if "quot" in name else "Delete it."
    return ConfigError(
        f"{path.name}:{line}  this line has a {name} (U+{ord(character):04X}).",
        "Replace it with plain spaces." if character.isspace() else remedy,
    )


def _too_big(path: Path) -> ConfigError:
    return ConfigError(
        f"{path.name} nests deeper than {MAX_DEPTH} levels or holds over {MAX_VALUES:,} values.",
        "Look for a YAML alias that includes itself.",
    )


def not_text_error(path: Path) -> ConfigError:
    return ConfigError(f"{path.name} is not UTF-8 text.", "Save it as UTF-8.")
