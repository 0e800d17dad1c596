"""One Delta table of the lake. This is the only module that uses `deltalake`."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, WriterProperties, write_deltalake
from deltalake.exceptions import TableNotFoundError
from deltalake.fs import DeltaStorageHandler
from pyarrow.fs import FileSelector

from dq_assets.batches.spool import Spool
from dq_assets.errors import DqError, SetupError, StorageError
from dq_assets.model.lake import Lake

_OWNER = "_dq_owner_"  # and an environment: the name of an empty file, which readers pass over
_S3 = {"connect_timeout": "5s", "max_retries": "2", "retry_timeout": "20s"}
_CONFIGURATION = {
    "delta.minReaderVersion": "1",
    "delta.minWriterVersion": "2",
    # The log would keep each column's lowest and highest value, where no vacuum reaches them.
    "delta.dataSkippingNumIndexedCols": "0",
}
_WRITER = WriterProperties(compression="SNAPPY", max_row_group_bytes=64 * 2**20)
_SECRET_NAMES = re.compile("AWS_.*(KEY|SECRET|TOKEN|PASSWORD)", re.IGNORECASE)


class LakeUnavailableError(StorageError):
    def __init__(self, lake: Lake, error: Exception) -> None:
        text = re.sub(
            r"\x1b\[[\d;]*m|(?<=://)[^/\s]*@|<(?:\?xml|Error>).*", "", str(error), flags=re.DOTALL
        )
        for name, value in os.environ.items():
            text = text.replace(value, "***") if value and _SECRET_NAMES.match(name) else text
        code = "".join(re.findall(r"<Code>(\w+)</Code>", str(error))[:1])
        super().__init__(
            f"cannot write to {lake.location}: {' '.join(f'{text} {code}'.split())[:400]}."
        )
        self.remedy = "Check the lake and its credentials. It catches up by itself."


@contextmanager
def reaching(lake: Lake) -> Iterator[None]:
    """Turns the library's errors into ours, without anything that could be a credential."""
    try:
        yield
    except DqError:
        raise
    except Exception as error:  # noqa: BLE001 - it raises plain `Exception` too
        raise LakeUnavailableError(lake, error) from None


class DeltaFolder:
    def __init__(self, lake: Lake, name: str, environment: str) -> None:
        """Takes over the table's folder if that is empty, and refuses one that is not ours."""
        self._uri, self._options = f"{lake.location}/{name}", None if lake.folder else _S3
        self._folder = lake.folder and lake.folder / name
        if self._folder:
            self._folder.mkdir(parents=True, exist_ok=True)
        self._claim(environment)
        self._table: DeltaTable | None = None
        self._load()

    @property
    def version(self) -> int:
        return self._table.version() if self._table else -1

    @property
    def metadata(self) -> Mapping[str, Any]:
        """That of the newest commit. It lacks ours if somebody else has written since."""
        return next(iter(self._table.history(1))) if self._table else {}

    def replace(self, rows: Spool, metadata: Mapping[str, str]) -> None:
        """Makes one new version with these rows and their columns."""
        write_deltalake(
            self._table or self._uri,
            pa.RecordBatchReader.from_batches(rows.schema, iter(rows)),
            mode="overwrite",
            schema_mode="overwrite",
            configuration=None if self._table else _CONFIGURATION,
            storage_options=self._options,
            writer_properties=_WRITER,
            commit_properties=CommitProperties(dict(metadata)),
        )
        self._load()

    def vacuum(self, retention: timedelta) -> None:
        """Deletes the files that no version since `retention` ago has, a killed write's too."""
        for half_written in self._folder.glob("*.parquet#*") if self._folder else ():
            half_written.unlink()
        if self._table:
            ours = {key: value for key, value in self.metadata.items() if key.startswith("dq_")}
            self._table.vacuum(
                math.ceil(retention / timedelta(hours=1)),
                dry_run=False,
                enforce_retention_duration=False,
                commit_properties=CommitProperties(ours),  # its own commits follow the last write
                full=True,
            )
            self._load()

    def _load(self) -> None:
        try:
            self._table = DeltaTable(self._uri, storage_options=self._options)
        except TableNotFoundError:
            self._table = None

    def _claim(self, environment: str) -> None:
        files = DeltaStorageHandler(self._uri, self._options)
        names = [info.base_name for info in files.get_file_info_selector(FileSelector("", True))]
        owners = [name.removeprefix(_OWNER) for name in names if name.startswith(_OWNER)]
        if not names:
            files.open_output_stream(_OWNER + environment).close()
        elif environment not in owners:
            whose = f"is the environment {owners[0]}'s" if owners else "has files that are not ours"
            raise SetupError(f"{self._uri} {whose}.", "Name another `lake`, or move those away.")
