"""MySQL and MariaDB as sources, read through PyMySQL."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import FIELD_TYPE, FLAG
from pymysql.cursors import SSCursor

from dq_assets.batches.columns import ColumnBatch, convert, decimal_type
from dq_assets.batches.hashes import NULL_KEY_HASH
from dq_assets.engines.base import (
    DigestingReader,
    Value,
    not_atomic,
    refused,
    row_batches,
    unreachable,
)
from dq_assets.engines.mysql.connection import connect, is_mariadb, text_rows, variables
from dq_assets.engines.mysql.replica import ReplicaCheck
from dq_assets.errors import DqError, QueryError, SourceTimeoutError, TransientError
from dq_assets.model.elements import Column, Source
from dq_assets.model.identity import ServerIds

_TYPE_NAMES = {
    code: name.lower() for name, code in reversed(vars(FIELD_TYPE).items()) if name.isupper()
}
_TYPES = {
    **dict.fromkeys(("tiny", "short", "int24", "long", "longlong", "year"), "BIGINT"),
    "bit": "UBIGINT",
    "float": "REAL",
    "double": "DOUBLE",
    "date": "DATE",
    "newdate": "DATE",
    "time": "TIME",
    "datetime": "TIMESTAMP",
    "timestamp": "TIMESTAMPTZ",
    "null": "TEXT",
}
_BINARY_CHARSET = 63
_VECTOR = 242  # a type of MySQL 9 that PyMySQL has no name for

_REFUSED = {1044, 1045, 1049, 1130, 1698, 1820, 1862, 3118, 3159, 4151}
_ABOUT_NAMES = {1046, 1052, 1054, 1055, 1060, 1064, 1142, 1143, 1146, 1305, 1356, 1370}
_TIMED_OUT = {1969, 3024}
_PASSING = {0, 1021, 1037, 1041, 1047, 1053, 1114, 1205, 1213, 1226, 1317, 1412, 1927, 2006, 2013}
# MySQL has the uuid and MariaDB the uid. Clones and containers can share either, hence the host.
_IDENTITY = ("server_uuid", "server_uid", "hostname")
_INTERRUPT_TIMEOUT = 2  # seconds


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

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._connection: Any = None
        self._cursor: Any = None
        self._clock: datetime | None = None
        self._identity: dict[str, str] = {}
        self._server_limit: tuple[str, float] | None = None  # its name and seconds, if it is kept
        self._interrupted = threading.Event()

    def begin(self, closed_at: datetime | None) -> None:
        if self._connection is None:
            self._connect()
        [row] = text_rows(self._connection, "SELECT UTC_TIMESTAMP(6) AS now")
        self._clock = datetime.fromisoformat(row["now"]).replace(tzinfo=UTC)
        ReplicaCheck(self._connection, self.source.name, self._interrupted).require(closed_at)
        with self._connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            # The first read takes the snapshot, when `describe` has locked the tables' names.
            cursor.execute("START TRANSACTION READ ONLY")

    def end(self) -> bool:
        self._connection.rollback()
        return True

    def interrupt(self) -> None:
        self._interrupted.set()
        if self._connection is None:
            return
        with closing(connect(self.source, _INTERRUPT_TIMEOUT, _INTERRUPT_TIMEOUT)) as other:
            # A load balancer may give us another server, where our thread's id is a stranger's.
            if variables(other, *_IDENTITY) == self._identity:
                other.cursor().execute(f"KILL QUERY {self._connection.thread_id()}")

    def clock(self) -> datetime | None:
        return self._clock

    def server_ids(self) -> ServerIds:
        # A failover changes the server behind a URL, so another id is no proof of another database.
        uuid, uid, host = (self._identity[name] for name in _IDENTITY)
        instance = f"{uuid or uid}@{host}/{self.source.address.database}"
        return ServerIds(instance=instance if uuid or uid else "")

    def _connect(self) -> None:
        self._connection = connect(self.source, 10, self.source.timeout.total_seconds() + 10)
        self._identity = variables(self._connection, *_IDENTITY)
        self._limit_statements()
        with self._connection.cursor() as cursor:
            cursor.execute(
                "SET SESSION time_zone = '+00:00', net_write_timeout = 600, "
                "sql_select_limit = 18446744073709551615, group_concat_max_len = 1073741824"
            )
            # Without zone tables, the session stays in UTC.
            with suppress(pymysql.OperationalError):
                cursor.execute(f"SET SESSION time_zone = '{self.source.zone.key}'")

    def _limit_statements(self) -> None:
        """Applies `timeout`, unless it is the default and the server has a shorter limit."""
        ours = self.source.timeout.total_seconds()
        if is_mariadb(self._connection):
            name, per_second, value = "max_statement_time", 1, ours
        else:
            name, per_second, value = "max_execution_time", 1000, int(ours * 1000)
        theirs = float(variables(self._connection, name)[name]) / per_second
        if 0 < theirs < ours and not self.source.is_timeout_set:
            self._server_limit = name, theirs
        else:
            self._connection.cursor().execute(f"SET SESSION {name} = {value}")

    def close(self) -> None:
        if self._cursor is not None:  # left alone, PyMySQL would read the rest of its result
            self._cursor.connection = None
        if self._connection is not None:
            # PyMySQL has no public way to drop an unread result, not even after the link is lost.
            if unread := self._connection._result:
                unread.unbuffered_active = False
            self._connection.close()

    def explain(self, error: Exception) -> DqError:
        code = error.args[0] if isinstance(error, pymysql.Error) and error.args else 0
        said = str(error.args[-1] if error.args else error)
        message = said.partition("\n")[0].rstrip(".") + "."
        if code in _TIMED_OUT:
            if self._server_limit:
                return _ServerTimeoutError(*self._server_limit)
            return SourceTimeoutError(self.source.timeout.total_seconds())
        if self._connection is None:
            return (refused if code in _REFUSED else unreachable)(self.source, message)
        if code in _PASSING or not self._connection.open:
            return TransientError(f"the source says: {message}", "The next run catches up.")
        refusal = QueryError(f"the source says: {message}")
        refusal.quotes_rows = code not in _ABOUT_NAMES  # its planner may read a row
        return refusal

    def describe(self, query: str) -> list[Column]:
        with self._connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM (\n{query}\n) AS q LIMIT 0")
            # The public description has neither the sign nor the character set.
            return [_column(field) for field in cursor._result.fields]

    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[ColumnBatch]]:
        cursor = self._cursor = self._connection.cursor(SSCursor)
        cursor.execute(sql)
        yield from row_batches(cursor, _hold_text, types)

    def instant(self, instant: datetime) -> str:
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

    def slot(self, column: Column, ref: str) -> str:
        spelled = _bytes(column, self.select(column, ref))
        number = f"CAST({ref} AS SIGNED)" if column.is_integer else _hash(spelled)
        return f"COALESCE({number}, {NULL_KEY_HASH})"

    def digest(self, slot: str, value: Value | None) -> str:
        if value is None:
            return _hash(slot)
        return _hash(f"CONCAT({slot}, ':', {_bytes(value.column, value.selected)})")

    def as_text(self, number: str) -> str:
        return number

    def bucket(self, slot: str, shift: int) -> str:
        # Its shifts are unsigned, so the number is moved above zero and back.
        return f"(CAST((({slot}) ^ {2**63}) >> {shift} AS SIGNED) - {2**63 >> shift})"


def _hold_text(values: Sequence[Any], type_: str) -> ColumnBatch:
    # The server lets text hold surrogates, which are not UTF-8, so `convert` decodes it.
    return convert(
        pa.array(values, pa.binary() if type_ in ("BLOB", "TEXT") else pa.string()), type_
    )


def _bytes(column: Column, value: str) -> str:
    if column.type == "TEXT":  # as we read it, whatever character set it is stored in
        value = f"CONVERT({value} USING utf8mb4)"
    return f"CAST({value} AS BINARY)"


def _hash(text: str) -> str:
    return f"CAST(CONV(LEFT(SHA2({text}, 256), 15), 16, 10) AS SIGNED)"


def _column(field: Any) -> Column:
    if field.type_code == _VECTOR:
        raise QueryError(
            f"the column {field.name!r} has type vector, which is not one atomic value.",
            "Select it as text, with VECTOR_TO_STRING().",
        )
    if field.type_code not in _TYPE_NAMES:
        raise QueryError(
            f"the column {field.name!r} has an unknown type, with the code {field.type_code}.",
            "Cast it to text in the query.",
        )
    source_type, unsigned = _TYPE_NAMES[field.type_code], field.flags & FLAG.UNSIGNED
    if source_type == "json":
        raise not_atomic(field.name, source_type)
    if source_type == "longlong" and unsigned:
        return Column(field.name, "UBIGINT", "bigint unsigned")
    if source_type.endswith("decimal"):
        digits = field.length - bool(field.scale) - (not unsigned)
        return Column(field.name, decimal_type(digits, field.scale), "decimal")
    if source_type in _TYPES:
        return Column(field.name, _TYPES[source_type], source_type)
    if field.charsetnr == _BINARY_CHARSET:
        return Column(field.name, "BLOB", "binary")
    return Column(field.name, "TEXT", "text")
