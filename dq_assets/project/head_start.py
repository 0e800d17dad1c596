"""Checks the seals of large tables while a sync imports pandas, which leaves other cores idle."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from dq_assets.errors import DqError
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Entry
from dq_assets.project.site import Site
from dq_assets.warehouse.seals import seal_of

LARGE = 200_000  # rows


@contextmanager
def checking_seals(site: Site, elements: Iterable[Element]) -> Iterator[set[str]]:
    """Gives the tokens of the entries that were found sealed while the block lasted."""
    sealed: set[str] = set()

    def check(entry: Entry) -> None:  # after an error, the sync checks again and reports it
        with site.warehouse.reading(wait=0) as session:
            if session and seal_of(session, entry) == entry.held:
                sealed.add(entry.token)

    worker = ThreadPoolExecutor(1)
    with suppress(DqError):  # each element reports it
        ledger = site.warehouse.ledger(wait=0)
        for entry in (ledger[element.name] for element in elements if element.name in ledger):
            if entry.held.rows >= LARGE:
                worker.submit(check, entry)
    try:
        yield sealed
    finally:
        worker.shutdown(cancel_futures=True)
