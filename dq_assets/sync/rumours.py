"""The keys that anchors lost in this run. They are a first guess for other elements, no more."""

import threading
from collections.abc import Iterable

from dq_assets.batches.hashes import NO_KEY_HASHES, Numbers
from dq_assets.model.elements import Element


class Rumours:
    def __init__(self, elements: Iterable[Element] = ()) -> None:
        anchors = [element for element in elements if element.kind == "anchor"]
        self._told = {(anchor.source.name, anchor.name): threading.Event() for anchor in anchors}
        self._lost: dict[str, Numbers] = {}

    def tell(self, element: Element, lost: Numbers | None = None) -> None:
        """Without `lost`, it says that nothing more will come."""
        if told := self._told.get((element.source.name, element.name)):
            if lost is not None:
                self._lost[element.name] = lost
            told.set()

    def hear(self, element: Element, patience: float) -> Numbers:
        """The slots that the element's anchor lost, if it tells within `patience` seconds."""
        anchor = element.anchors[element.key] if element.anchors else ""
        if (told := self._told.get((element.source.name, anchor))) and not told.wait(patience):
            told.set()  # an anchor that hangs is waited for only once
        return self._lost.get(anchor, NO_KEY_HASHES)
