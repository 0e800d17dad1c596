"""Finds where a value of `dq.yaml` stands in its text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain

from ruamel.yaml import YAML
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode, SequenceNode

from dq_assets.errors import UsageError


@dataclass(frozen=True)
class Place:
    """An entry of a mapping, or an item of a list.

    A list counts as a mapping of its items, as `columns: [a, {b: {link: c}}]` does. A single word
    counts as a list of that word.
    """

    parent: Node
    key: Node
    value: Node | None  # None for an item that is only a word
    item: Node | None = None  # in a list, the whole item

    @property
    def is_in_flow(self) -> bool:
        return isinstance(self.parent, CollectionNode) and bool(self.parent.flow_style)

    @property
    def start(self) -> int:
        return int((self.item or self.key).start_mark.index)


@lru_cache(maxsize=1)
def root_of(text: str) -> Node | None:
    root: Node | None = YAML(typ="safe", pure=True).compose(text)
    return root


def places_in(node: Node | None) -> list[Place]:
    if isinstance(node, MappingNode):
        return [Place(node, key, value) for key, value in node.value]
    if not isinstance(node, SequenceNode):
        return [Place(node, node, None)] if node and not is_null(node) else []
    places = []
    for item in node.value:
        pairs = item.value if isinstance(item, MappingNode) else [(item, None)]
        whole = len(pairs) == 1
        places += [Place(node, k, v, item) if whole else Place(item, k, v) for k, v in pairs]
    return places


def find(text: str, location: Sequence[str]) -> Place | None:
    node, place = root_of(text), None
    for step in location:
        place = next((each for each in places_in(node) if each.key.value == step), None)
        node = place.value if place else None
    return place


def end_of(text: str, place: Place) -> int:
    """Where the text of an entry ends, without the comments and empty lines after it."""
    node = place.item or place.value or place.key
    if isinstance(node, CollectionNode) and node.value:
        is_bracketed = node.flow_style and text[node.start_mark.index] in "[{&"  # unlike [a: b]
        if not is_bracketed:
            return end_of(text, places_in(node)[-1])
    if is_empty(node):
        after = text[place.key.end_mark.index :]
        colon = len(after) - len(after.lstrip(" "))
        return int(place.key.end_mark.index + (colon + 1 if after[colon] == ":" else 0))
    return len(text[: node.end_mark.index].rstrip())


def is_null(node: Node) -> bool:
    return str(node.tag).endswith(":null")


def is_empty(node: Node) -> bool:
    return isinstance(node, ScalarNode) and is_null(node) and not node.value


def refuse_shared(text: str, location: Sequence[str]) -> None:
    """Raises if an edit would reach other places by an alias, or hide a merged value."""
    node = root_of(text)
    uses = Counter(map(id, _nodes_in(node)))
    for step in location:
        values = {place.key.value: place.value for place in places_in(node)}
        merged = (inner for inner in _nodes_in(values.get("<<")) if isinstance(inner, ScalarNode))
        is_inherited = step not in values and any(inner.value == step for inner in merged)
        if is_inherited or ((node := values.get(step)) and uses[id(node)] > 1):
            raise UsageError(
                f"{'.'.join(location)} is shared through a YAML alias, so nothing was changed.",
                "Replace the alias with its full text. Or run `dq check`, and make the changes "
                "that it lists by hand.",
            )


def _nodes_in(node: Node | None) -> Iterator[Node]:
    """Yields a node and all inside it. One that has aliases comes once for each use."""
    if node is not None:
        yield node
    if isinstance(node, CollectionNode):
        inner = chain(*node.value) if isinstance(node, MappingNode) else node.value
        yield from chain(*map(_nodes_in, inner))
