"""An output's dataset while we are connected to it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from dq_assets.errors import DqError, SetupError
from dq_assets.outputs.dlt.connection import Connection
from dq_assets.outputs.dlt.destination import Destination
from dq_assets.outputs.dlt.digests import DigestCache
from dq_assets.outputs.dlt.proof import DIGEST
from dq_assets.outputs.dlt.receipts import Receipt, Receipts
from dq_assets.runtime.context import fingerprint

T = TypeVar("T")


class Dataset:
    """Knows which tables of the dataset dq wrote, and which is its staging table."""

    def __init__(self, connection: Connection, writer: str, folder: Path) -> None:
        self.connection, self.writer, self.folder = connection, writer, folder
        self.destination = Destination(connection)
        # One name for all loads, so that the next run finds what a killed one has left.
        self.staging = f"_dq_load_{fingerprint(writer, folder.name)}"
        self.is_clean = False  # whether it is known not to be there

    def ask(self, what: str, work: Callable[[], T]) -> T:
        """Runs statements that touch no row of the user's, so that their errors can be quoted."""
        return self.connection.run(what, work, has_rows=False)

    def cache(self, table: str) -> DigestCache:
        return DigestCache(self.folder / f"{table}.digests")

    def catalog(self, table: str) -> dict[str, str]:
        """A hash of how the destination describes each column. It is empty without the table."""
        columns = self.ask(f"describe {table}", lambda: self.destination.columns_of(table))
        return {name: fingerprint(described)[:8] for name, described in columns.items()}

    def inspect(self, table: str) -> tuple[Receipt, dict[str, str]]:
        """A table's receipt and its `catalog`. Raises if the table is there, and not ours."""
        receipt = self._receipts.get(table)
        has_dataset = receipt or self.ask("find the dataset", self.destination.has_dataset)
        catalog = self.catalog(table) if has_dataset else {}
        remedy = "Name another `dataset`, or drop or rename that table."
        if catalog and not (receipt and self.destination.folded(DIGEST) in catalog):
            raise SetupError(f"the destination has a table {table} that dq did not create.", remedy)
        if catalog and receipt and receipt.writer != self.writer:
            raise SetupError(
                f"the destination's table {table} was written from another warehouse.", remedy
            )
        is_ours = receipt and receipt.writer == self.writer
        return receipt if receipt and is_ours else Receipt(self.writer), catalog

    def keep(self, table: str, receipt: Receipt) -> None:
        receipts = self._receipts
        self.ask(f"record the load of {table}", lambda: receipts.put(table, receipt))

    def drop_staging(self) -> None:
        def drop() -> None:
            if self.destination.has_dataset():
                self.destination.drop(self.staging)

        self.ask(f"drop {self.staging}", drop)
        self.is_clean = True

    def try_to_drop_staging(self) -> None:
        """After a failure. If this fails too, the next run does it."""
        if not self.connection.is_busy:
            with suppress(DqError):
                self.drop_staging()

    @cached_property
    def _receipts(self) -> Receipts:
        return self.ask("list the tables that dq has delivered", lambda: Receipts(self.destination))
