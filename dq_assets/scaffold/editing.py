"""Adds entries to an existing `dq.yaml`, and leaves its other lines exactly as they are."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode

from dq_assets.config.document import not_text_error, read_document
from dq_assets.errors import UsageError
from dq_assets.scaffold.project_file import flow


class ProjectFile:
    """The text of a valid `dq.yaml`. Nothing is written until `save`."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            text = path.read_bytes().decode()
        except UnicodeDecodeError:
            raise not_text_error(path) from None
        self._mark = "\ufeff" if text.startswith("\ufeff") else ""
        self._line_end = next((end for end in ("\r\n", "\r") if end in text), "\n")
        self.text = re.sub("\r\n?", "\n", text.removeprefix(self._mark)).removesuffix("\n") + "\n"

    def save(self, check: Callable[[Path], object] = read_document) -> None:
        """Replaces the file, unless `check` raises for the new one."""
        draft = self._path.with_name(f".{self._path.stem}.new.yaml")
        draft.write_text(self._mark + self.text, encoding="utf-8", newline=self._line_end)
        try:
            check(draft)
            draft.chmod(self._path.stat().st_mode)
            draft.replace(self._path.resolve())
        finally:
            draft.unlink(missing_ok=True)

    def node(self, *location: str) -> Node | None:
        """Returns the value under these keys, with its place in the text."""
        return self._entry(location)[1]

    def add(self, location: Sequence[str], lines: Sequence[str]) -> None:
        """Appends entries to the mapping or list at `location`, which is made if it is not there.

        `lines` are the entries in block style, not indented.
        """
        self._refuse_shared(location)
        key, node = self._entry(location)
        if node is None and location:
            self.add(location[:-1], [f"{location[-1]}:", *(f"  {line}" for line in lines)])
        elif node is None:
            self.text += "".join(f"{line}\n" for line in lines)
        elif not isinstance(node, CollectionNode):
            assert key
            self._fill(key, node, lines, self._is_in_flow_style(location))
        elif node.flow_style:
            self._add_in_flow_style(node, lines)
        else:
            self._add_in_block_style(node, lines, is_top=not location)

    def nest_under(self, location: Sequence[str], inner: str) -> None:
        """Rewrites a plain value at `location` as a mapping that has it under the key `inner`."""
        key, node = self._entry(location)
        if key and isinstance(node, ScalarNode):
            entry = f"{inner}: {self.text[node.start_mark.index : node.end_mark.index]}"
            below = "\n" + _indented([entry], key.start_mark.column + 2).rstrip("\n")
            start, end = self.text.index(":", key.end_mark.index) + 1, node.end_mark.index
            self._replace(
                start, end, f" {{{entry}}}" if self._is_in_flow_style(location) else below
            )

    def _refuse_shared(self, location: Sequence[str]) -> None:
        """Raises if an addition would reach other places by an alias, or hide a merged value."""
        node = YAML(typ="safe", pure=True).compose(self.text)
        uses = Counter(map(id, _nodes_in(node)))
        for step in location:
            pairs = (
                {key.value: value for key, value in node.value}
                if isinstance(node, MappingNode)
                else {}
            )
            merged = (
                inner for inner in _nodes_in(pairs.get("<<")) if isinstance(inner, ScalarNode)
            )
            is_inherited = step not in pairs and any(inner.value == step for inner in merged)
            if is_inherited or ((node := pairs.get(step)) and uses[id(node)] > 1):
                raise UsageError(
                    f"{'.'.join(location)} is shared through an alias, so nothing was added.",
                    "Write it out in full, or add what `dq check` lists by hand.",
                )

    def _entry(self, location: Sequence[str]) -> tuple[Node | None, Node | None]:
        key, node = None, YAML(typ="safe", pure=True).compose(self.text)
        for step in location:
            entries = node.value if isinstance(node, MappingNode) else ()
            key, node = next((pair for pair in entries if pair[0].value == step), (None, None))
        return key, node

    def _fill(self, key: Node, node: Node, lines: Sequence[str], is_in_flow: bool) -> None:
        """Makes a collection of a value that is empty, or is a single item."""
        start, end = self.text.index(":", key.end_mark.index) + 1, node.end_mark.index
        written = self.text[node.start_mark.index : end]
        if written or is_in_flow:
            single = [] if str(node.tag).endswith(":null") else [f"- {written}"]
            self._replace(start, end if written else start, " " + _flow([*single, *lines]))
        else:
            end = self.text.index("\n", start) + 1
            self._replace(end, end, _indented(lines, key.start_mark.column + 2))

    def _is_in_flow_style(self, location: Sequence[str]) -> bool:
        parent = self.node(*location[:-1])
        return isinstance(parent, CollectionNode) and bool(parent.flow_style)

    def _add_in_flow_style(self, node: CollectionNode, lines: Sequence[str]) -> None:
        entries, end = _flow(lines)[1:-1], node.end_mark.index - 1
        if node.value:
            last = node.value[-1]
            key, value = last if isinstance(node, MappingNode) else (last, last)
            is_written = value.end_mark.index > max(value.start_mark.index, key.start_mark.index)
            end = value.end_mark.index if is_written else end
            comma = "" if self.text[:end].rstrip().endswith(",") else ","
            entries = f"{comma} {entries}"
        self._replace(end, end, entries)

    def _add_in_block_style(self, node: CollectionNode, lines: Sequence[str], is_top: bool) -> None:
        """Inserts after the node's last line, and before the comments that lead to what follows."""
        rows = [f"{row}\n" for row in self.text.split("\n")[:-1]]
        first = node.value[0][0] if isinstance(node, MappingNode) else node.value[0]
        head = rows[min(first.start_mark.line, node.start_mark.line + 1)]
        column, end = len(head) - len(head.lstrip()), node.end_mark.line
        while not is_top and re.fullmatch(rf" {{0,{column}}}#.*\n|\s*", rows[end - 1]):
            end -= 1
        is_spaced = is_top or any(not row.strip() for row in rows[first.start_mark.line : end])
        rows.insert(end, ("\n" if is_spaced else "") + _indented(lines, column))
        self.text = "".join(rows)

    def _replace(self, start: int, end: int, text: str) -> None:
        self.text = self.text[:start] + text + self.text[end:]


def _nodes_in(node: Node | None) -> Iterator[Node]:
    """Yields a node and all inside it. One that has aliases comes once for each use."""
    if node is not None:
        yield node
    if isinstance(node, CollectionNode):
        inner = chain(*node.value) if isinstance(node, MappingNode) else node.value
        yield from chain(*map(_nodes_in, inner))


def _indented(lines: Sequence[str], column: int) -> str:
    return "".join(f"{' ' * column}{line}\n" for line in lines)


def _flow(lines: Sequence[str]) -> str:
    """Rewrites entries in block style as one line in flow style."""
    return flow(YAML(typ="safe", pure=True).load("\n".join(lines)))
