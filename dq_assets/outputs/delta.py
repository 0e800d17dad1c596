"""One Delta table of the lake. This is the only module that uses `deltalake`."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, WriterProperties, write_deltalake
from deltalake.exceptions import TableNotFoundError
from deltalake.fs import DeltaStorageHandler
from pyarrow.fs import FileSelector

from dq_assets.batches.spool import Spool
from dq_assets.errors import DqError, SetupError, StorageError
from dq_assets.model.outputs import Lake
from dq_assets.outputs.sink import SinkUnavailableError

_OWNER = "_dq_owner_"  # the prefix of an empty file that names the warehouse of a table
# Every object store takes these. By default, one that is down is tried for minutes.
_STORE_OPTIONS = {"connect_timeout": "5s", "max_retries": "2", "retry_timeout": "20s"}
_CONFIGURATION = {
    "delta.minReaderVersion": "1",
    "delta.minWriterVersion": "2",
    # The log would keep each column's lowest and highest value, where no vacuum reaches them.
    "delta.dataSkippingNumIndexedCols": "0",
}
# How long the log remembers a replaced file, and how long it keeps a commit.
_RETENTIONS = ("delta.deletedFileRetentionDuration", "delta.logRetentionDuration")
_WRITER = WriterProperties(compression="SNAPPY", max_row_group_bytes=64 * 2**20)
_BATCH_BYTES = 16 * 2**20
_COLORS, _CAUSE = re.compile(r"\x1b\[[\d;]*m"), re.compile(r"\s*↳ ")
# The library's messages may quote a credential in each of these.
_UNSAFE = re.compile(
    r"""
      (?<=://)(?<!abfss://)[^/\s]*@                 # an endpoint's user and password
    | \?[\w-]+=\S*                                  # a URL's query, such as a SAS token
    | (<\?xml | <Error> | \n\ +0:\ ).*              # a server's answer, or a backtrace
    | (\{(\s|\\[nrt])*\\*["'] | \bstring\ ").*      # JSON, such as a service account's key
    """,
    re.DOTALL | re.VERBOSE,
)
# This takes in the variables that name a key's file, since people paste the key itself there.
_SECRET_NAMES = re.compile(
    "(AWS|AZURE|GOOGLE)_.*(KEY|SECRET|TOKEN|PASSWORD|CREDENTIALS|SERVICE_ACCOUNT)", re.IGNORECASE
)

# The writer would queue ten batches, and one may be a single value of 50 MB. It has no argument.
os.environ.setdefault("DELTARS_WRITER_BATCH_CHANNEL_SIZE", "1")


def _safe_text(error: BaseException) -> str:
    """The library's message on one line, without anything that could be a credential."""
    text = _CAUSE.sub(": ", _COLORS.sub("", str(error)))
    code = "".join(re.findall(r"<Code>(\w+)</Code>", text)[:1])
    secrets = (value.strip() for name, value in os.environ.items() if _SECRET_NAMES.match(name))
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    text = _UNSAFE.sub("", text).strip(": \n") or type(error).__name__
    return " ".join(f"{text} {code}".split())[:400]


@contextmanager
def _translated(uri: str, kind: type[DqError], remedy: str) -> Iterator[None]:
    """Turns the library's errors into ours."""
    try:
        yield
    except DqError:
        raise
    except BaseException as error:
        # It raises plain `Exception` too, and for a panic a class that cannot be imported.
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        ours = kind(f"cannot write to {uri}: {_safe_text(error)}.")
        ours.remedy = remedy
        raise ours from None


@contextmanager
def opened(lake: Lake, name: str, owner: str) -> Iterator["DeltaFolder"]:
    """Opens a table of the lake, and gives it the lake's retention.

    An empty folder is taken over for `owner`. A folder that is somebody else's is refused.
    """
    uri, options = f"{lake.location}/{name}", None if lake.folder else _STORE_OPTIONS
    remedy = "Check the lake and its credentials. The lake then catches up by itself."
    with _translated(uri, SinkUnavailableError, remedy):
        if lake.folder:
            (lake.folder / name).mkdir(parents=True, exist_ok=True)
        files = _claim(uri, options, owner)
    remedy = "dq will try again. If the Delta table is damaged, delete its folder."
    with _translated(uri, StorageError, remedy):
        folder = DeltaFolder(uri, options, files, lake.retention)
        folder.update_retention()  # first, since any commit may drop what is past the old one
        yield folder


def _claim(uri: str, options: dict[str, str] | None, owner: str) -> set[str]:
    """Marks an empty folder as `owner`'s. Returns the names of the files that it had."""
    storage = DeltaStorageHandler(uri, options)
    files = {info.base_name for info in storage.get_file_info_selector(FileSelector("", True))}
    if _OWNER + owner in files:
        return files
    remedy = "Name another `lake`, or move that folder away."
    if any(name.startswith(_OWNER) for name in files):
        raise SetupError(f"{uri} was written from another warehouse.", remedy)
    if _has_content(storage):
        raise SetupError(f"{uri} has files that dq did not write.", remedy)
    storage.open_output_stream(_OWNER + owner).close()
    return files


def has_files(uri: str) -> bool:
    """Whether anything is left in a folder of a bucket."""
    with _translated(uri, SinkUnavailableError, "Check the bucket and its credentials."):
        return _has_content(DeltaStorageHandler(uri, _STORE_OPTIONS))


def _has_content(storage: DeltaStorageHandler) -> bool:
    """Only content counts, since some tools mark a folder with an empty object."""
    everything = FileSelector("", allow_not_found=True, recursive=True)
    return any(info.size for info in storage.get_file_info_selector(everything))


def _batching(rows: Spool) -> dict[str, str]:
    """The writer gathers 8,192 rows for each processor, which is too many if they are long."""
    size = max(1, _BATCH_BYTES // max(1, rows.row_bytes))
    smaller = {"batch_size": str(size), "target_partitions": "1"} if size < 8192 else {}
    return {f"datafusion.execution.{name}": value for name, value in smaller.items()}


def _hours(duration: timedelta) -> int:
    return math.ceil(duration / timedelta(hours=1))


class DeltaFolder:
    """The folder of one Delta table, which may have no version yet."""

    def __init__(
        self, uri: str, options: dict[str, str] | None, files: set[str], retention: timedelta
    ) -> None:
        self._uri, self._options = uri, options
        self._retentions = dict.fromkeys(_RETENTIONS, f"interval {_hours(retention)} hours")
        self._table: DeltaTable | None = None
        self._load()
        needed: list[str] = self._table.file_uris() if self._table else []
        self.has_lost_files = not files >= {file.rpartition("/")[2] for file in needed}

    @property
    def version(self) -> int:
        return self._table.version() if self._table else -1

    @property
    def metadata(self) -> Mapping[str, Any]:
        """The newest commit's metadata. It lacks our keys if another writer made that commit."""
        return next(iter(self._table.history(1))) if self._table else {}

    def update_retention(self) -> None:
        """Sets the table's retention properties where they differ. No rows are written."""
        table = self._table
        if table and not self._retentions.items() <= table.metadata().configuration.items():
            table.alter.set_table_properties(self._retentions, commit_properties=self._same_rows())
            self._load()

    def replace(self, rows: Spool, metadata: Mapping[str, str]) -> None:
        """Makes one new version with these rows and their columns."""
        write_deltalake(
            self._table or self._uri,
            pa.RecordBatchReader.from_batches(rows.schema, iter(rows)),
            mode="overwrite",
            schema_mode="overwrite",
            configuration=None if self._table else _CONFIGURATION | self._retentions,
            storage_options=self._options,
            writer_properties=_WRITER,
            session_config=_batching(rows),
            commit_properties=CommitProperties(dict(metadata)),
        )
        self._load()

    def vacuum(self, retention: timedelta) -> None:
        """Deletes the files that no version since `retention` ago has, a killed write's too."""
        for half_written in () if self._options else Path(self._uri).glob("*.parquet#*"):
            half_written.unlink()
        if self._table:
            self._table.vacuum(
                _hours(retention),
                dry_run=False,
                enforce_retention_duration=False,
                commit_properties=self._same_rows(),
                full=True,
            )
            self._load()

    def _same_rows(self) -> CommitProperties:
        """The metadata for a commit that changes no rows: what the last commit said of them."""
        return CommitProperties({k: v for k, v in self.metadata.items() if k.startswith("dq_")})

    def _load(self) -> None:
        try:
            self._table = DeltaTable(self._uri, storage_options=self._options)
        except TableNotFoundError:
            self._table = None
