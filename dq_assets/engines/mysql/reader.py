"""MySQL and MariaDB as sources, read through PyMySQL."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import ER
from pymysql.cursors import SSCursor

from dq_assets.batches.columns import ColumnBatch, convert, storable_documents
from dq_assets.batches.hashes import NULL_KEY_HASH
from dq_assets.engines.base import DigestingReader, ValueColumn, refused, row_batches, unreachable
from dq_assets.engines.mysql.catalog import CATALOG
from dq_assets.engines.mysql.cluster import require_current_member
from dq_assets.engines.mysql.columns import describe, with_json_aliases
from dq_assets.engines.mysql.connection import close, connect, is_mariadb, text_rows, variables
from dq_assets.engines.mysql.replica import ReplicaCheck
from dq_assets.errors import (
    DqError,
    QueryError,
    SourceRefusedError,
    SourceTimeoutError,
    TransientError,
)
from dq_assets.model.elements import Column, Source
from dq_assets.model.identity import ServerIds

# Error numbers. A name error quotes only the query, and never a row.
_REFUSED = {1044, 1045, 1049, 1130, 1698, 1820, 1862, 3118, 3159, 4151}
_PLUGIN_ERRORS = {1251, 1524, 2059}  # the server or the driver lacks the user's login plugin
_NAME_ERRORS = {1046, 1052, 1054, 1055, 1060, 1064, 1142, 1143, 1146, 1305, 1356, 1370}
_TIMED_OUT = {1969, 3024}
_TRANSIENT = {1021, 1037, 1041, 1047, 1053, 1114, 1205, 1213, 1226, 1317, 1412, 1927, 3796, 3797}
_CONNECTION_LOST = {0, 2006, 2013}
# MySQL has the uuid and MariaDB the uid. Clones and containers can share either, hence the host.
_IDENTITY = ("server_uuid", "server_uid", "hostname")
_INTERRUPT_TIMEOUT = 2  # seconds
_LONG_VALUE = 255  # bytes


class _ServerTimeoutError(SourceTimeoutError):
    """A statement ran past a limit that is set for our user or on the server."""

    def __init__(self, setting: str, seconds: float) -> None:
        TransientError.__init__(
            self,
            f"the source did not finish within its own {setting} of {seconds:g} s.",
            "If the query needs longer, raise that limit, or override it with the source's "
            "`timeout`.",
        )


class MysqlReader(DigestingReader):
    digest_version = "mysql 2"
    driver_errors = (pymysql.Error, OSError)
    catalog = CATALOG

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._cursor: Any = None  # kept, since finalizing it would read the rest of its result
        self._identity: dict[str, str] = {}
        self._server_limit: tuple[str, float] | None = None  # its name and seconds, if it is kept
        self._is_mariadb = False
        self._interrupted = threading.Event()

    def begin(self, closed_at: datetime | None) -> None:
        if self.connection is None:
            self._connect()
        [row] = text_rows(self.connection, "SELECT UTC_TIMESTAMP(6) AS now")
        self.clock = datetime.fromisoformat(row["now"]).replace(tzinfo=UTC)
        closed = closed_at.timestamp() if closed_at else None
        require_current_member(self.connection, self.source.name, closed)
        replica = ReplicaCheck(self.connection, self.source.name, self._is_mariadb)
        replica.require(closed, self.evidence, self._interrupted)
        # The first read takes the snapshot, after `describe` has locked the tables' definitions.
        self._run("START TRANSACTION READ ONLY")

    def end(self) -> bool:
        self.connection.rollback()
        return True

    def interrupt(self) -> None:
        self._interrupted.set()
        if self.connection is None:
            return
        with closing(connect(self.source, _INTERRUPT_TIMEOUT, _INTERRUPT_TIMEOUT)) as other:
            # A load balancer may give us another server, where that id is another client's.
            if variables(other, *_IDENTITY) == self._identity:
                text_rows(other, "KILL QUERY %s", self.connection.thread_id())

    def close(self) -> None:
        if self.connection is not None:
            close(self.connection)

    def _connect(self) -> None:
        try:
            self.connection = connect(self.source, 10, self.source.timeout.total_seconds() + 10)
        except RuntimeError as error:  # the driver needs another package for the login plugin
            raise self._missing_plugin(f"{error}.") from None
        self._is_mariadb = is_mariadb(self.connection)
        self._identity = variables(self.connection, *_IDENTITY)
        # No cluster id: after a failover, another server has the same database.
        uuid, uid, host = (self._identity[name] for name in _IDENTITY)
        instance = f"{uuid or uid}@{host}/{self.source.address.database}"
        self.server_ids = ServerIds(instance=instance if uuid or uid else "")
        self._limit_statements()
        self._run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self._run(
            "SET SESSION time_zone = '+00:00', net_write_timeout = 600, "
            "sql_select_limit = 18446744073709551615, group_concat_max_len = 1073741824"
        )
        with suppress(pymysql.OperationalError):  # without zone tables, the session stays in UTC
            self._run("SET SESSION time_zone = %s", self.source.zone.key)

    def _limit_statements(self) -> None:
        """Applies `timeout`, unless it is the default and the server has a shorter limit."""
        timeout = self.source.timeout.total_seconds()
        if self._is_mariadb:
            name, per_second, value = "max_statement_time", 1, timeout
        else:
            name, per_second, value = "max_execution_time", 1000, int(timeout * 1000)
        server_timeout = float(variables(self.connection, name)[name]) / per_second
        if 0 < server_timeout < timeout and not self.source.is_timeout_set:
            self._server_limit = name, server_timeout
        else:
            self._run(f"SET SESSION {name} = %s", value)

    def _run(self, sql: str, *values: object) -> None:
        text_rows(self.connection, sql, *values)

    def explain(self, error: Exception) -> DqError:
        code = error.args[0] if isinstance(error, pymysql.Error) and error.args else 0
        text = str(error.args[-1] if error.args else error)
        message = text.partition("\n")[0].rstrip(".") + "."
        if code in _TIMED_OUT:
            if self._server_limit:
                return _ServerTimeoutError(*self._server_limit)
            return SourceTimeoutError(self.source.timeout.total_seconds())
        if self.connection is None:
            if code in _PLUGIN_ERRORS:
                return self._missing_plugin(message)
            return (refused if code in _REFUSED else unreachable)(self.source, message)
        if code in _TRANSIENT | _CONNECTION_LOST or not self.connection.open:
            return TransientError(f"the source says: {message}", "The next run catches up.")
        refusal = QueryError(f"the source says: {message}")
        refusal.quotes_rows = code not in _NAME_ERRORS  # its planner may read a row
        refusal.is_unknown_name = code in (ER.BAD_FIELD_ERROR, ER.NO_SUCH_TABLE)
        return refusal

    def _missing_plugin(self, message: str) -> SourceRefusedError:
        refusal = refused(self.source, message)
        return SourceRefusedError(
            refusal.cause,
            "Give the user another login plugin with ALTER USER: `caching_sha2_password` on "
            "MySQL, or `mysql_native_password` on MariaDB. Or install the package that the "
            "present plugin needs.",
        )

    def describe(self, query: str) -> list[Column]:
        return describe(self.connection, query)

    def table_types(self, query: str, columns: list[Column]) -> list[Column]:
        if self._is_mariadb:
            return with_json_aliases(self.connection, query, columns)
        return columns

    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        cursor = self._cursor = self.connection.cursor(SSCursor)
        cursor.execute(sql)
        yield from row_batches(cursor, self._convert, types)

    def _convert(self, values: Sequence[Any], type_: str) -> ColumnBatch:
        if type_ == "JSON":  # MariaDB's check is lenient, and a session can switch it off
            is_checked = not self._is_mariadb
            return storable_documents(self._convert(values, "TEXT"), is_checked)
        # The server lets text contain surrogates, which are not UTF-8, so `convert` decodes it.
        is_bytes = type_ in ("BLOB", "TEXT")
        return convert(pa.array(values, pa.binary() if is_bytes else pa.string()), type_)

    def timestamptz_literal(self, instant: datetime) -> str:
        return f"FROM_UNIXTIME({int(instant.timestamp())})"

    def select(self, column: Column, ref: str) -> str:
        if column.type in ("REAL", "DOUBLE"):
            return f"({ref} + 0e0)"  # a FLOAT is otherwise shown rounded to six digits
        if column.source_type == "bit":
            return f"CAST({ref} AS UNSIGNED)"
        if column.type == "TIMESTAMPTZ":
            epoch = f"NULLIF(UNIX_TIMESTAMP({ref}), 0)"  # none for a zero date
            utc = f"TIMESTAMP '1970-01-01 00:00:00.000000' + INTERVAL {epoch} SECOND"
            return f"COALESCE(CONCAT({utc}, 'Z'), CONCAT({ref}))"
        return f"({ref} + 0)" if column.type.startswith("DECIMAL") else ref  # drops ZEROFILL

    def key_hash(self, column: Column, ref: str) -> str:
        key_bytes = _bytes(column, self.select(column, ref))
        number = f"CAST({ref} AS SIGNED)" if column.is_integer else _hash(key_bytes)
        return f"COALESCE({number}, {NULL_KEY_HASH})"

    def digest(self, key_hash: str, value: ValueColumn | None) -> str:
        if value is None:
            return _hash(key_hash)
        digest = _hash(f"CONCAT({key_hash}, ':', {_bytes(value.column, value.selected)})")
        if value.column.is_indexable:
            return digest
        # CONCAT and CAST give NULL for a result that is longer than `max_allowed_packet`.
        return f"COALESCE({digest}, {_hash(f'CONCAT({key_hash}, {_sha2(value)})')})"

    def row_digest(self, key_hash: str, values: Sequence[ValueColumn]) -> str:
        return _hash(f"CONCAT({', '.join([key_hash, *map(_digest_part, values)])})")

    def as_text(self, number: str) -> str:
        return number

    def bucket(self, key_hash: str, shift: int) -> str:
        # MySQL's shifts are unsigned, so the number is moved above zero and back.
        return f"(CAST((({key_hash}) ^ {2**63}) >> {shift} AS SIGNED) - {2**63 >> shift})"


def _digest_part(value: ValueColumn) -> str:
    """SQL for a value as short text, so that no row's parts exceed `max_allowed_packet`."""
    # QUOTE keeps the values apart, and tells NULL from any text.
    quoted = f"QUOTE({_bytes(value.column, value.selected)})"
    if value.column.is_indexable:
        return quoted
    return f"IF(LENGTH({value.ref}) > {_LONG_VALUE}, {_sha2(value)}, {quoted})"


def _sha2(value: ValueColumn) -> str:
    return f"CAST(SHA2({_as_read(value.column, value.selected)}, 256) AS BINARY)"


def _bytes(column: Column, value: str) -> str:
    return f"CAST({_as_read(column, value)} AS BINARY)"


def _as_read(column: Column, value: str) -> str:
    """SQL for text as we read it, whatever character set it is stored in."""
    return f"CONVERT({value} USING utf8mb4)" if column.type in ("TEXT", "JSON") else value


def _hash(text: str) -> str:
    return f"CAST(CONV(LEFT(SHA2({text}, 256), 15), 16, 10) AS SIGNED)"
