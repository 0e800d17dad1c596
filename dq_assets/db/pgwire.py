"""Talking to PostgreSQL through ADBC, as a source or as the warehouse."""

import re
from collections.abc import Iterator

import adbc_driver_postgresql
import pyarrow as pa
from adbc_driver_postgresql import dbapi

from dq_assets.db.reader import BATCH_BYTES
from dq_assets.model.elements import Address

_PASSING_STATES = ("08", "25P03", "40", "53", "55P03", "57", "58", "72")
_REFUSALS = re.compile(
    r"authentication failed|no password supplied|does not exist|pg_hba|permission denied"
    r"|not permitted|invalid .*(option|value|parameter)|does not support SSL|certificate"
)


def libpq_settings(address: Address) -> str:
    settings = {
        "host": address.host,
        "port": address.port,
        "dbname": address.database,
        "user": address.user,
        "password": address.password,
        "application_name": "dq-assets",
        "connect_timeout": 10,
        "keepalives_idle": 60,
        **address.options,
        "client_encoding": "UTF8",
    }
    quoted = {k: re.sub(r"(['\\])", r"\\\1", str(v)) for k, v in settings.items() if v}
    return " ".join(f"{name}='{value}'" for name, value in quoted.items())


def connect(address: Address) -> dbapi.Connection:
    return dbapi.connect(libpq_settings(address), autocommit=True)


def read_batches(cursor: dbapi.Cursor, sql: str) -> Iterator[pa.RecordBatch]:
    size = adbc_driver_postgresql.StatementOptions.BATCH_SIZE_HINT_BYTES.value
    cursor.adbc_statement.set_options(**{size: str(BATCH_BYTES)})
    cursor.execute(sql)
    # The public reader drops the SQLSTATE, which tells transient from permanent.
    return iter(cursor._results.reader.read_next_batch, None)


def is_refusal(message: str) -> bool:
    return bool(_REFUSALS.search(message))


def is_passing(sqlstate: str | None) -> bool:
    return sqlstate is None or sqlstate.startswith(_PASSING_STATES)


def server_message(error: Exception) -> str:
    """What the server said, without the statement that the driver adds."""
    details = dict(getattr(error, "details", None) or [])
    if primary := details.get(b"PG_DIAG_MESSAGE_PRIMARY"):
        hint = details.get(b"PG_DIAG_MESSAGE_HINT", b"")
        return f"{primary.decode()}. {hint.decode()}".strip()
    text = str(error).partition("Query was:")[0].strip().partition("\n")[0]
    return (
        re.sub(r"^\w+: (\[libpq\] )?(Failed to connect: |.*ERROR: +)?", "", text).rstrip(". ") + "."
    )
