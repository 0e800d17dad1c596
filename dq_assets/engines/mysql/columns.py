"""Describes the columns of a MySQL query, and maps their types to ours.

A DB-API description has neither a number's sign nor a string's character set. Where those matter,
the server is asked about an expression over the column. No statement here reads rows.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import pymysql
from pymysql.constants import FIELD_TYPE

from dq_assets.batches.columns import decimal_type
from dq_assets.engines.mysql.connection import text_rows
from dq_assets.errors import QueryError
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
    "json": "JSON",
}
_VECTOR = 242  # a type of MySQL 9 that PyMySQL has no name for
_MIXED_COLLATIONS = (1267, 1270, 1271)  # error numbers


class _Field(NamedTuple):
    name: str
    type_code: int
    length: int  # of a decimal: its digits, its point and its sign
    scale: int


def describe(connection: Any, query: str) -> list[Column]:
    fields = _fields(connection, f"SELECT * FROM (\n{query}\n) AS q")
    cte = _cte(query, len(fields))
    by_ref = {f"c{n}": field for n, field in enumerate(fields)}
    signed = _with_signs(connection, cte, by_ref)
    return [_column(connection, field, signed.get(ref), cte, ref) for ref, field in by_ref.items()]


def with_json_aliases(connection: Any, query: str, columns: list[Column]) -> list[Column]:
    """Finds MariaDB's JSON columns, which it describes as text.

    Its catalog hides their `json_valid` checks from a user who may only select. But JSON_ARRAY
    quotes text and not JSON, and COALESCE gives JSON only if all its arguments are.
    """
    cte = _cte(query, len(columns))

    def is_json(ref: str) -> bool:
        empty = f"COALESCE((SELECT {ref} FROM _dq_query WHERE FALSE), JSON_ARRAY())"
        try:
            return text_rows(connection, f"{cte} SELECT JSON_ARRAY({empty}) AS a") == [
                {"a": "[[]]"}
            ]
        except pymysql.OperationalError as error:
            if error.args[0] not in _MIXED_COLLATIONS:
                raise
            return False

    return [
        replace(column, type="JSON", source_type="json")
        if column.source_type == "text" and is_json(f"c{n}")
        else column
        for n, column in enumerate(columns)
    ]


def _cte(query: str, width: int) -> str:
    return f"WITH _dq_query({', '.join(f'c{n}' for n in range(width))}) AS (\n{query}\n)"


def _fields(connection: Any, select: str) -> list[_Field]:
    with connection.cursor() as cursor:
        cursor.execute(f"{select} LIMIT 0")
        description = cursor.description
    return [_Field(name, code, size, scale) for name, code, _, size, _, scale, _ in description]


def _with_signs(connection: Any, cte: str, fields: Mapping[str, _Field]) -> dict[str, _Field]:
    """Describes each BIGINT and decimal as it would be if it had to hold a signed number too."""
    numbers = {}
    for ref, field in fields.items():
        if _type_name(field) == "longlong":
            numbers[ref] = "-1"
        elif _type_name(field).endswith("decimal"):
            numbers[ref] = f"CAST(0 AS DECIMAL({field.scale or 1}, {field.scale}))"
    combined = ", ".join(f"COALESCE({ref}, {number})" for ref, number in numbers.items())
    described = _fields(connection, f"{cte} SELECT {combined} FROM _dq_query") if numbers else []
    return dict(zip(numbers, described, strict=True))


def _column(connection: Any, field: _Field, signed: _Field | None, cte: str, ref: str) -> Column:
    source_type = _type_name(field)
    # Only a decimal can represent both -1 and every unsigned BIGINT.
    if signed and source_type == "longlong" and signed.type_code == FIELD_TYPE.NEWDECIMAL:
        return Column(field.name, "UBIGINT", "bigint unsigned")
    if signed and source_type.endswith("decimal"):
        has_sign = signed.length <= field.length
        digits = field.length - bool(field.scale) - has_sign
        return Column(field.name, decimal_type(digits, field.scale), "decimal")
    if source_type in _TYPES:
        return Column(field.name, _TYPES[source_type], source_type)
    charset = f"{cte} SELECT CHARSET((SELECT {ref} FROM _dq_query WHERE FALSE)) AS name"
    if text_rows(connection, charset) == [{"name": "binary"}]:
        return Column(field.name, "BLOB", "binary")
    return Column(field.name, "TEXT", "text")


def _type_name(field: _Field) -> str:
    """Returns PyMySQL's name for a field's type, or raises if we cannot read that type."""
    if field.type_code == _VECTOR:
        raise QueryError(
            f"the column {field.name!r} has type vector, which dq cannot read.",
            "Select it as text, with VECTOR_TO_STRING().",
        )
    if field.type_code not in _TYPE_NAMES:
        raise QueryError(
            f"the column {field.name!r} has an unknown type, with the code {field.type_code}.",
            "Cast it to text in the query.",
        )
    return _TYPE_NAMES[field.type_code]
