"""MySQL and MariaDB as sources, read through PyMySQL."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import FIELD_TYPE, FLAG
from pymysql.cursors import DictCursor, SSCursor

from dq_assets.db.cells import Cells, decimal_type, hold
from dq_assets.db.reader import (
    DigestingReader,
    Value,
    not_atomic,
    refused,
    row_batches,
    unreachable,
)
from dq_assets.db.slots import NULL_SLOT
from dq_assets.errors import (
    DqError,
    QueryError,
    SourceRefusedError,
    SourceTimeoutError,
    SourceUnavailableError,
    TransientError,
)
from dq_assets.model.elements import Column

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
_SSL_MODES = ("disabled", "preferred", "required", "verify_ca", "verify_identity")
_OPTIONS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key", "ssl_mode", "charset")

_REFUSED = {1044, 1045, 1049, 1130, 1698, 1820, 1862, 3118, 3159, 4151}
_TIMED_OUT = {1969, 3024}
_PASSING = {0, 1021, 1037, 1041, 1047, 1053, 1114, 1205, 1213, 1226, 1317, 1412, 1927, 2006, 2013}
_NOT_ALLOWED = 1227


class MysqlReader(DigestingReader):
    recipe = "mysql 2"
    driver_errors = (pymysql.Error, OSError)
    _connection: Any = None
    _cursor: Any = None

    def begin(self, closed_at: datetime | None) -> None:
        if self._connection is None:
            self._connect()
        if closed_at is not None:
            self._refuse_stale_replica(closed_at)
        with self._connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            # The first read takes the snapshot, when `describe` has locked the tables' names.
            cursor.execute("START TRANSACTION READ ONLY")

    def end(self) -> bool:
        self._connection.rollback()
        return True

    def _connect(self) -> None:
        address, seconds = self.source.address, self.source.timeout.total_seconds()
        self._connection = pymysql.connect(
            host=address.host or "localhost",
            port=address.port or 3306,
            user=address.user or None,
            password=address.password.encode(),
            database=address.database or None,
            charset="utf8mb4",
            conv={},  # values arrive as text, and Arrow parses them
            autocommit=None,
            connect_timeout=10,
            read_timeout=seconds + 10,
            program_name="dq-assets",
            **self._transport(),
        )
        is_mariadb = "mariadb" in self._connection.get_server_info().lower()
        limit = (
            f"max_statement_time = {seconds}"
            if is_mariadb
            else f"max_execution_time = {int(seconds * 1000)}"
        )
        with self._connection.cursor() as cursor:
            cursor.execute(
                f"SET SESSION time_zone = '+00:00', net_write_timeout = 600, {limit}, "
                "sql_select_limit = 18446744073709551615, group_concat_max_len = 1073741824"
            )
            with suppress(
                pymysql.OperationalError
            ):  # without zone tables, the session stays in UTC
                cursor.execute(f"SET SESSION time_zone = '{self.source.zone.key}'")

    def _transport(self) -> dict[str, Any]:
        options = {k.replace("-", "_").lower(): v for k, v in self.source.address.options.items()}
        mode = options.get("ssl_mode", "verify_identity" if "ssl_ca" in options else "").lower()
        if options.keys() - _OPTIONS or mode not in ("", *_SSL_MODES):
            raise SourceRefusedError(
                f"the URL of the source {self.source.name} has an unknown option or ssl_mode.",
                f"Its options are {', '.join(_OPTIONS[:-1])}; "
                f"ssl_mode is one of {', '.join(_SSL_MODES)}.",
            )
        transport: dict[str, Any] = {"unix_socket": options.get("unix_socket")}
        if mode == "disabled":
            transport["ssl_disabled"] = True
        elif mode not in ("", "preferred") or "ssl_cert" in options:
            context = transport["ssl"] = ssl.create_default_context(cafile=options.get("ssl_ca"))
            context.check_hostname = mode not in ("required", "verify_ca")
            context.verify_mode = ssl.CERT_NONE if mode == "required" else ssl.CERT_REQUIRED
            if "ssl_cert" in options:
                context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"))
        return transport

    def _refuse_stale_replica(self, closed_at: datetime) -> None:
        with self._connection.cursor(DictCursor) as cursor:
            try:
                cursor.execute("SHOW REPLICA STATUS")
            except pymysql.Error as error:
                if error.args[0] == _NOT_ALLOWED:
                    return
                raise
            for channel in cursor.fetchall():
                behind = channel.get("Seconds_Behind_Source", channel.get("Seconds_Behind_Master"))
                if behind is None or datetime.now(UTC) - timedelta(seconds=int(behind)) < closed_at:
                    state = "its replication is stopped" if behind is None else "it is behind"
                    raise SourceUnavailableError(
                        f"the source {self.source.name} is a replica, and {state}.",
                        "The next run catches up once the replica has.",
                    )

    def close(self) -> None:
        if self._cursor is not None:  # left alone, PyMySQL would read the rest of its result
            self._cursor.connection = None
        if self._connection is not None:
            if unread := self._connection._result:
                unread.unbuffered_active = False
            self._connection.close()

    def explain(self, error: Exception) -> DqError:
        code = error.args[0] if isinstance(error, pymysql.Error) and error.args else 0
        said = str(error.args[-1] if error.args else error)
        message = said.partition("\n")[0].rstrip(".") + "."
        if code in _TIMED_OUT:
            return SourceTimeoutError(self.source.timeout.total_seconds())
        if self._connection is None:
            return (refused if code in _REFUSED else unreachable)(self.source, message)
        if code in _PASSING or not self._connection.open:
            return TransientError(f"the source says: {message}", "The next run catches up.")
        return QueryError(f"the source says: {message}")

    def describe(self, query: str) -> list[Column]:
        with self._connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM (\n{query}\n) AS q LIMIT 0")
            # The public description has neither the sign nor the character set.
            return [_column(field) for field in cursor._result.fields]

    def batches(self, sql: str, types: Sequence[str]) -> Iterator[list[Cells]]:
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
        return f"COALESCE({number}, {NULL_SLOT})"

    def digest(self, slot: str, value: Value | None) -> str:
        if value is None:
            return _hash(slot)
        return _hash(f"CONCAT({slot}, ':', {_bytes(value.column, value.selected)})")

    def bits(self, position: str) -> str:
        return f"CAST(BIT_OR(1 << ({position})) AS SIGNED)"

    def as_text(self, number: str) -> str:
        return number

    def bucket(self, slot: str, shift: int) -> str:
        # Its shifts are unsigned, so the number is moved above zero and back.
        return f"(CAST((({slot}) ^ {2**63}) >> {shift} AS SIGNED) - {2**63 >> shift})"


def _hold_text(values: Sequence[Any], type_: str) -> Cells:
    return hold(pa.array(values, pa.binary() if type_ == "BLOB" else pa.string()), type_)


def _bytes(column: Column, value: str) -> str:
    if column.type == "TEXT":  # as we read it, whatever character set it is stored in
        value = f"CONVERT({value} USING utf8mb4)"
    return f"CAST({value} AS BINARY)"


def _hash(text: str) -> str:
    return f"CAST(CONV(LEFT(SHA2({text}, 256), 15), 16, 10) AS SIGNED)"


def _column(field: Any) -> Column:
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
