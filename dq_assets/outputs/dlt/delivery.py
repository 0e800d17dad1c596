"""Brings one table of an output up to date, and proves it there."""

from dataclasses import replace

import numpy as np

from dq_assets.errors import SetupError
from dq_assets.model.outputs import Published
from dq_assets.outputs.dlt.dataset import Dataset
from dq_assets.outputs.dlt.digests import Digests, add_up_to, sorted_digests
from dq_assets.outputs.dlt.loading import Loading
from dq_assets.outputs.dlt.outgoing import Outgoing
from dq_assets.outputs.dlt.proof import DIGEST, Proof
from dq_assets.outputs.sink import Offer
from dq_assets.warehouse.exports import Export


class Delivery:
    """Sends only what has changed if the table there is as we left it, and else replaces it."""

    def __init__(self, dataset: Dataset, offer: Offer) -> None:
        self._dataset, self._offer, self._table = dataset, offer, offer.table.name
        self._receipt, self._catalog = dataset.inspect(self._table)

    def run(self, export: Export) -> Export | None:
        """Returns what the destination then has, or None if the warehouse's rows are not proven."""
        self._offer.note_claimed()
        self._settle()
        if self._receipt.proof and self._receipt.state == self._offer.state_of(export):
            if self._scan() == self._receipt.proof:
                return self._noted(export)
            self._distrust(is_edited=True)
        if (there := self._digests_there()) is not None:
            sent, is_proven = self._send(there)
            if not sent or is_proven:
                return sent
            self._distrust(is_edited=True)
        sent, is_proven = self._send(None)
        if sent and not is_proven:
            raise SetupError(
                f"the destination's table {self._table} differs from the warehouse, although dq "
                "has just replaced it.",
                "Check for a trigger, a policy or a program that changes or hides its rows.",
            )
        return sent

    def _settle(self) -> None:
        """Finds out how an interrupted load has ended, and whether the columns are still ours."""
        receipt = self._receipt
        if not receipt.proof:
            return
        if receipt.is_edited or self._catalog != receipt.catalog:
            self._distrust(is_edited=receipt.is_edited or not receipt.pending)
        elif receipt.pending:
            found = self._scan()
            state = receipt.state if found == receipt.proof else ""
            proof = found if found in (receipt.proof, receipt.pending) else None
            self._receipt = replace(receipt, state=state, proof=proof, pending=None)
            self._dataset.keep(self._table, self._receipt)

    def _distrust(self, is_edited: bool) -> None:
        """Has the table replaced, even if this run does not get that far."""
        self._receipt = replace(self._receipt, proof=None, pending=None, is_edited=is_edited)
        self._dataset.keep(self._table, self._receipt)

    def _digests_there(self) -> Digests | None:
        if not (proof := self._receipt.proof):
            return None
        if (cached := self._dataset.cache(self._table).read(proof)) is not None:
            return cached
        destination = self._dataset.destination
        query = f"SELECT {destination.column(DIGEST)} FROM {destination.table(self._table)}"

        def read() -> Digests:
            parts = ([digest or 0 for (digest,) in rows] for rows in destination.read(query))
            return sorted_digests(np.array(part, np.int64) for part in parts)

        if add_up_to(digests := self._dataset.connection.run(f"read {self._table}", read), proof):
            return digests
        self._distrust(is_edited=True)
        return None

    def _send(self, there: Digests | None) -> tuple[Export | None, bool]:
        """Returns what was sent, if the warehouse's rows are proven, and whether it adds up."""
        dataset, before = self._dataset, self._receipt
        with self._offer.read() as proven:
            if not proven:
                return None, False
            session, export = proven
            outgoing = Outgoing(session, export.relation, dataset.connection.dialect)
            has_same_columns = list(outgoing.types.items()) == list(before.types.items())
            load = outgoing.load(there if has_same_columns else None, dataset.folder)
        with load.rows:
            # A replacement would hide an edit, of which the owner must still hear.
            if load.gone is None and before.proof and self._scan() != before.proof:
                self._distrust(is_edited=True)
            is_edited = self._receipt.is_edited
            if load.gone is None or len(load.gone) or load.rows.rows:
                loading = Loading(dataset, self._table, load, self._receipt, self._catalog)
                self._receipt = loading.apply()
                self._catalog = self._receipt.catalog
        found = self._scan()
        if found != self._receipt.proof or not add_up_to(load.digests, found):
            return export, False
        dataset.cache(self._table).write(load.digests)
        self._noted(export, is_repaired=is_edited)
        self._receipt = replace(self._receipt, state=self._offer.state_of(export))
        dataset.keep(self._table, self._receipt)
        return export, True

    def _scan(self) -> Proof:
        destination, types = self._dataset.destination, self._receipt.types
        return self._dataset.connection.run(
            f"sum the rows of {self._table}", lambda: destination.prove(self._table, types)
        )

    def _noted(self, export: Export, is_repaired: bool = False) -> Export:
        offer, receipt = self._offer, self._receipt
        earlier = published.repaired_at if (published := offer.published) else None
        at = offer.sink.context.now() if is_repaired else earlier
        rows = receipt.proof.rows if receipt.proof else 0
        offer.note(Published(receipt.version, export.period, export.verified_at, rows, at))
        return export
