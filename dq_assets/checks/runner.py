"""Runs cross-checks and reference checks, and keeps what they find."""

from collections.abc import Iterator, Mapping, Sequence

from dq_assets.checks import audit
from dq_assets.errors import DqError
from dq_assets.model.elements import Element
from dq_assets.model.findings import CrossCheck, References
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Failed
from dq_assets.monitor.due import references_basis
from dq_assets.sync.compare import compare_with_source
from dq_assets.sync.run import Run

HISTORY = 50


class AuditRun(Run):
    def cross_checks(self, elements: Sequence[Element]) -> Iterator[CrossCheck | Failed]:
        shelf = self.context.journal.cross_checks
        history = shelf.all()
        for found in self.each(elements, self._cross_check):
            if isinstance(found, CrossCheck):
                shelf.put({found.element: [*history.get(found.element, []), found][-HISTORY:]})
            yield found

    def _cross_check(self, element: Element) -> Iterator[CrossCheck | Failed]:
        now = self.context.now()
        try:
            yield self.attempt(
                element, lambda: compare_with_source(element, self.sync_context, now)
            )
        except DqError as error:
            yield self.failed(element, error)

    def references(self, elements: Sequence[Element]) -> Iterator[References | Failed]:
        """Of those that stand at the same period as their anchors. The rest cannot be judged."""
        shelf, ledger = self.context.journal.references, self.context.ledger()
        previous = shelf.all()

        def check(element: Element) -> Iterator[References | Failed]:
            basis, last = references_basis(element, ledger), previous.get(element.name)
            try:
                if last and last.fingerprint == basis:
                    yield last
                elif basis:
                    yield self._references(element, ledger, last, basis)
            except DqError as error:
                yield self.failed(element, error)

        fresh = {}
        for found in self.each(elements, check):
            if isinstance(found, References):
                fresh[found.element] = found
            yield found
        shelf.put(fresh)

    def _references(
        self, element: Element, ledger: Mapping[str, Entry], last: References | None, basis: str
    ) -> References:
        names = (element.name, *element.anchors)
        related = {name: (self.context.config.elements[name], ledger[name]) for name in names}
        now = self.context.now()
        return self.attempt(
            element,
            lambda: audit.check_references(element, related, self.sync_context, last, basis, now),
        )
