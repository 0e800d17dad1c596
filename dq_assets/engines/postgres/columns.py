"""Describes the columns of a PostgreSQL query, and maps their types to ours."""

from typing import NamedTuple

from dq_assets.batches.columns import OPEN_DECIMAL, decimal_type
from dq_assets.engines.postgres.connection import Connection
from dq_assets.model.elements import Column

READ_AS_IS = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "float4": "REAL",
    "float8": "DOUBLE",
    "text": "TEXT",
    "varchar": "TEXT",
    "bytea": "BLOB",
}
# These travel as text that is the same under any settings, and the client parses it.
READ_AS_TEXT = {
    "bpchar": "TEXT",
    "numeric": OPEN_DECIMAL,
    "money": "DECIMAL(19,2)",
    "uuid": "UUID",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMPTZ",
}


class ResultColumn(NamedTuple):
    name: str
    type_oid: int
    precision: int | None  # of a `numeric` that states one
    scale: int


def describe(connection: Connection, query: str) -> list[ResultColumn]:
    """The columns of a query, found without reading rows."""
    with connection.cursor(binary=True) as cursor:  # which also rules out a second statement
        cursor.execute(f"SELECT * FROM (\n{query}\n) AS q LIMIT 0".encode())
        return [
            ResultColumn(column.name, column.type_code, column.precision, column.scale or 0)
            for column in cursor.description or ()
        ]


def column_of(column: ResultColumn, source_type: str, is_nested: bool = False) -> Column:
    if is_nested:
        return Column(column.name, "JSON", source_type)
    if source_type == "numeric" and column.precision:
        return Column(column.name, decimal_type(column.precision, column.scale), source_type)
    return Column(column.name, (READ_AS_IS | READ_AS_TEXT).get(source_type, "TEXT"), source_type)
