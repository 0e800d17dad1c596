"""Which elements make up an anchor's wide view."""

from collections.abc import Iterable
from dataclasses import dataclass

from dq_assets.model.elements import Element

SUFFIX = "__wide"


@dataclass(frozen=True)
class Wide:
    anchor: Element
    parts: list[tuple[Element, int]]  # each with the position of the anchor's id in it

    @property
    def name(self) -> str:
        return self.anchor.name + SUFFIX

    @property
    def elements(self) -> list[Element]:
        return [self.anchor, *{part.name: part for part, _ in self.parts}.values()]


def wide_views(elements: Iterable[Element]) -> list[Wide]:
    """An anchor with its attributes, and with the links that give each of its ids at most one."""
    elements = list(elements)
    views = {element.name: Wide(element, []) for element in elements if element.kind == "anchor"}
    for element in elements:
        for position, anchor in enumerate(element.anchors):
            if position in element.unique:
                views[anchor].parts.append((element, position))
    return list(views.values())
