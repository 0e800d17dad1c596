"""An output as a sink. It imports dlt, and connects, only once a table is due."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dq_assets.errors import ConfigError, StorageError
from dq_assets.model.outputs import ExportedTable, Output
from dq_assets.outputs.sink import Offer, Sink, erasure_mark
from dq_assets.runtime.context import ProjectContext, fingerprint

if TYPE_CHECKING:
    from dq_assets.outputs.dlt.connection import Connection
    from dq_assets.outputs.dlt.dataset import Dataset
    from dq_assets.warehouse.exports import Export


def output_key(name: str) -> str:
    """The `Sink.key` of an output, which `dq.yaml` may no longer have."""
    return f"(output {name})"


def proof_mark(key: str, table: str) -> str:
    """The journal's name for the occasion on which an output last proved a table."""
    return f"{key} has proven {table}"


def working_folders(context: ProjectContext) -> Path:
    """The parent of each output's own folder."""
    return context.journal.folder / "outputs"


class OutputSink(Sink):
    def __init__(self, context: ProjectContext, output: Output) -> None:
        super().__init__(context)
        self.name, self.title = f"output {output.name}", f"the output {output.name}"
        self._output, self._folder = output, working_folders(context) / output.name
        self._dataset: Dataset | None = None

    @cached_property
    def settings(self) -> object:
        """The credentials may name another database. Their hash is keyed, against guessing."""
        credentials = self._output.credentials
        return self._output, credentials and self.context.journal.secret().hash(credentials)

    def takes(self, table: ExportedTable) -> bool:
        return self._output.takes(table.name)

    def address(self, table: ExportedTable) -> str:
        return f"{self._output.dataset}.{table.name}"

    def check_setup(self) -> None:
        self._new_connection()

    @contextmanager
    def claim(self) -> Iterator[bool]:
        with super().claim() as is_claimed:
            try:
                if is_claimed:
                    self._clear_folder()
                yield is_claimed
            finally:
                dataset, self._dataset = self._dataset, None
                if dataset:
                    dataset.connection.close()
                if is_claimed:
                    shutil.rmtree(self._folder / "load", ignore_errors=True)

    def update(self, offer: Offer) -> bool:
        marks, mark = self.context.journal.published, proof_mark(self.key, offer.table.name)
        export = offer.look()
        if export and (offer.is_erasing or marks.get(mark) != self._occasion(offer, export)):
            dataset = self.dataset()
            from dq_assets.outputs.dlt.delivery import Delivery  # it is an extra

            marks.remove(mark)
            if export := Delivery(dataset, offer).run(export):
                marks.put({mark: self._occasion(offer, export)})
        return bool(export) or marks.get(erasure_mark(self, offer.table)) is None

    def make_due(self, table: ExportedTable) -> None:
        """Has the next update visit a table, though the warehouse has not changed."""
        self.context.journal.published.remove(proof_mark(self.key, table.name), self.key)

    def dataset(self) -> "Dataset":
        """Connects, until the claim ends, and drops the rows that a killed load has left."""
        writer = self.writer
        self.context.warehouse.release()
        if self._dataset is None:
            connection = self._new_connection()
            from dq_assets.outputs.dlt.dataset import Dataset

            self._dataset = Dataset(connection, writer, self._folder)
        if not self._dataset.is_clean:
            self._dataset.drop_staging()
        return self._dataset

    def _occasion(self, offer: Offer, export: "Export") -> str:
        """Changes whenever the table is due: with its rows, with each period, and each day."""
        today = self.context.now().date()
        return fingerprint(self.settings, self.writer, offer.state_of(export), export.period, today)

    def _clear_folder(self) -> None:
        shutil.rmtree(folder := self._folder / "load", ignore_errors=True)
        try:
            folder.mkdir(mode=0o700, parents=True)
        except OSError as error:
            raise StorageError(f"cannot write in {self._folder}: {error.strerror}.") from error

    def _new_connection(self) -> "Connection":
        """A connection that is not open yet."""
        config = self.context.config
        try:
            if not find_spec("dlt"):
                raise ConfigError(
                    "the package dlt is not installed.",
                    "Install dq-assets with the extra `dlt`, as in `pip install '.[dlt]'`.",
                )
            from dq_assets.outputs.dlt.connection import Connection

            connection = Connection(self._output, config.path.parent)
            if self._output.destination == "duckdb":
                credentials: Any = connection.client.config.credentials
                self._check_duckdb_file(credentials.database)
        except ConfigError as error:
            where = f"{config.where('outputs', self._output.name)}  {self._output.name}"
            raise ConfigError(f"{where}: {error.cause}", error.remedy) from None
        return connection

    def _check_duckdb_file(self, path: str) -> None:
        config = self.context.config
        read = [config.warehouse, *(source.address for source in config.sources.values())]
        taken = [config.publish, *(Path(each.database) for each in read if each.is_file)]
        if Path(path).resolve() in [each.resolve() for each in taken if each]:
            raise ConfigError(
                "the output's file is already the warehouse, the published copy or a source.",
                "Name another file.",
            )
        if Path(path).name.partition(".")[0].lower() == self._output.dataset.lower():
            raise ConfigError(
                "the output's file has the same name as its dataset, and DuckDB cannot tell the "
                "two apart.",
                "Name another file or another `dataset`.",
            )
