"""Applies a load to a destination's table, through a staging table, in one transaction."""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa

from dq_assets.errors import SetupError
from dq_assets.outputs.dlt.column_types import refuse_what_does_not_fit
from dq_assets.outputs.dlt.dataset import Dataset
from dq_assets.outputs.dlt.digests import add_up_to
from dq_assets.outputs.dlt.outgoing import Load
from dq_assets.outputs.dlt.proof import DIGEST, Proof
from dq_assets.outputs.dlt.receipts import Receipt

_GONE = "_dq_gone"  # the column of the staging table that has the digests to delete


class Loading:
    """One load of one table. `receipt` and `catalog` are what `Dataset.inspect` found."""

    def __init__(
        self, dataset: Dataset, table: str, load: Load, receipt: Receipt, catalog: dict[str, str]
    ) -> None:
        self._dataset, self._destination = dataset, dataset.destination
        self._table, self._load, self._receipt, self._catalog = table, load, receipt, catalog
        # The staged columns are numbered, since dlt's loaders stumble over odd names.
        self._staged = {f"c{n}": type_ for n, type_ in enumerate(load.types.values())}
        column, staging = self._destination.column, self._destination.table(dataset.staging)
        # Without the inner query, MariaDB would scan the staging table once for each row.
        gone = f"SELECT DISTINCT {column(_GONE)} FROM {staging} WHERE {column(_GONE)} IS NOT NULL"
        self._is_gone = f"WHERE {column(DIGEST)} IN (SELECT {column(_GONE)} FROM ({gone}) AS gone)"
        self._is_new = f"WHERE {column(DIGEST)} IS NOT NULL"

    def apply(self) -> Receipt:
        """Returns the new receipt, whose proof is what the table must now add up to.

        That is the old proof, less the rows that were deleted, plus those that were staged. So one
        scan afterwards shows both a faulty load and any edit since the last one.
        """
        dataset, table, receipt = self._dataset, self._table, self._receipt
        self._destination.check_names(table, list(self._load.types))
        for batch in self._load.rows:
            refuse_what_does_not_fit(batch, dataset.connection.dialect)
        if not receipt.version:
            dataset.keep(table, receipt)  # which also creates the dataset
        try:
            expected = self._stage()
            dataset.keep(table, replace(receipt, pending=expected))
            self._commit()
        except BaseException:
            dataset.try_to_drop_staging()
            raise
        dataset.drop_staging()
        catalog = dataset.catalog(table) if self._load.gone is None else self._catalog
        types = dict(self._load.types)
        return Receipt(receipt.writer, receipt.version + 1, "", types, catalog, expected)

    def _stage(self) -> Proof:
        destination, dataset, load = self._destination, self._dataset, self._load
        types = {**self._staged, DIGEST: "BIGINT", _GONE: "BIGINT"}

        def stage() -> Proof:
            destination.load(dataset.staging, types, self._staged_rows(), dataset.folder / "load")
            staged = destination.prove(dataset.staging, self._staged, self._is_new)
            if load.gone is None or self._receipt.proof is None:
                return staged
            if len(load.gone):
                staged -= destination.prove(self._table, load.types, self._is_gone)
            return self._receipt.proof + staged

        dataset.is_clean = False
        dataset.ask("create a table", lambda: destination.create(dataset.staging, types))
        expected = dataset.connection.run(f"load the rows of {self._table}", stage)
        if load.gone is None and not add_up_to(load.digests, expected):
            raise SetupError(
                f"the destination did not store the rows of {self._table} as they were sent.",
                "The destination's table is unchanged. Check what else writes to the dataset.",
            )
        return expected

    def _staged_rows(self) -> Iterator[pa.RecordBatch]:
        schema, gone = self._load.rows.schema, self._load.gone
        names = [*self._staged, DIGEST, _GONE]
        for batch in self._load.rows:
            yield pa.record_batch([*batch.columns, pa.nulls(len(batch), pa.int64())], names)
        for start in range(0, 0 if gone is None else len(gone), 8192):
            assert gone is not None
            digests = pa.array(gone[start : start + 8192])
            nulls = [pa.nulls(len(digests), type_) for type_ in schema.types]
            yield pa.record_batch([*nulls, digests], names)

    def _commit(self) -> None:
        destination, dataset, table = self._destination, self._dataset, self._table
        is_atomic = dataset.connection.dialect.has_atomic_ddl

        def commit() -> None:
            names = ", ".join(map(destination.column, [*self._load.types, DIGEST]))
            staged = ", ".join(map(destination.column, [*self._staged, DIGEST]))
            source = f"SELECT {staged} FROM {destination.table(dataset.staging)} {self._is_new}"
            which = "WHERE 1 = 1" if self._load.gone is None else self._is_gone
            with destination.transaction():
                if is_atomic:
                    with dataset.connection.quoting(f"set up the columns of {table}"):
                        self._fit_columns()
                if self._load.gone is None or len(self._load.gone):
                    destination.execute(f"DELETE FROM {destination.table(table)} {which}")
                destination.execute(f"INSERT INTO {destination.table(table)} ({names}) {source}")

        if not is_atomic:
            dataset.ask(f"set up the columns of {table}", self._fit_columns)
        dataset.connection.run(f"write the rows of {table}", commit)

    def _fit_columns(self) -> None:
        """Creates the table, or drops and adds columns until it has ours."""
        destination, table, receipt = self._destination, self._table, self._receipt
        wanted = {**self._load.types, DIGEST: "BIGINT"}
        sent = {**receipt.types, DIGEST: "BIGINT"}
        kept = {
            folded
            for name, type_ in wanted.items()
            if (folded := destination.folded(name)) in self._catalog
            and (type_, self._catalog[folded]) == (sent.get(name), receipt.catalog.get(folded))
        }
        unwanted = [name for name in self._catalog if name not in kept]
        if unwanted and not self._dataset.connection.dialect.alters_columns:
            destination.drop(table)
        elif self._catalog:
            for column in map(destination.column, unwanted):
                destination.execute(f"ALTER TABLE {destination.table(table)} DROP COLUMN {column}")
            if added := [name for name in wanted if destination.folded(name) not in kept]:
                destination.create(table, wanted, added)
            return
        destination.create(table, wanted)
