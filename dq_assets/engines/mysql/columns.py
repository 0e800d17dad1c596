"""Describes the columns of a MySQL query, and maps their types to ours.

A DB-API description has neither a number's sign nor a string's character set. Where those matter,
the server is asked about an expression over the column. No statement here reads rows.
"""

from dataclasses import replace
from typing import Any, NamedTuple

from pymysql.constants import FIELD_TYPE
from sqlglot import exp

from dq_assets import queries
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
_UNQUOTED = str.maketrans("", "", '`"')  # how a check quotes a name depends on `sql_mode`
_CHECKS = """
SELECT check_clause AS clause FROM information_schema.check_constraints
WHERE constraint_schema = COALESCE(NULLIF(%s, ''), DATABASE()) AND table_name = %s
"""


class _Field(NamedTuple):
    name: str
    type_code: int
    length: int  # of a decimal: its digits, its point and its sign
    scale: int


def describe(connection: Any, query: str) -> list[Column]:
    fields = _fields(connection, f"SELECT * FROM (\n{query}\n) AS q")
    refs = [f"c{position}" for position in range(len(fields))]
    cte = f"WITH _dq_query({', '.join(refs)}) AS (\n{query}\n)"
    return [_column(connection, field, cte, ref) for field, ref in zip(fields, refs, strict=True)]


def with_json_aliases(connection: Any, query: str, columns: list[Column]) -> list[Column]:
    """Finds the JSON columns in a query of one MariaDB table.

    MariaDB's JSON is text with a `json_valid` check, which only the catalog shows.
    """
    select = queries.parse(query, "mysql")
    if not isinstance(select, exp.Select):
        return columns
    table = select.args["from_"].this
    rows = text_rows(connection, _CHECKS, table.db, table.name)
    checks = {row["clause"].lower().translate(_UNQUOTED) for row in rows}

    def is_json(column: Column, selected: exp.Expr) -> bool:
        check = f"json_valid({selected.name})".lower().translate(_UNQUOTED)
        return column.type == "TEXT" and isinstance(selected, exp.Column) and check in checks

    return [
        replace(column, type="JSON", source_type="json") if is_json(column, e.unalias()) else column
        for column, e in zip(columns, select.selects, strict=True)
    ]


def _fields(connection: Any, select: str) -> list[_Field]:
    with connection.cursor() as cursor:
        cursor.execute(f"{select} LIMIT 0")
        description = cursor.description
    return [_Field(name, code, size, scale) for name, code, _, size, _, scale, _ in description]


def _column(connection: Any, field: _Field, cte: str, ref: str) -> Column:
    def combined_with(signed: str) -> _Field:
        return _fields(connection, f"{cte} SELECT COALESCE({ref}, {signed}) FROM _dq_query")[0]

    source_type = _type_name(field)
    # Only a decimal can represent both -1 and every unsigned BIGINT.
    if source_type == "longlong" and combined_with("-1").type_code == FIELD_TYPE.NEWDECIMAL:
        return Column(field.name, "UBIGINT", "bigint unsigned")
    if source_type.endswith("decimal"):
        signed = combined_with(f"CAST(0 AS DECIMAL({field.scale or 1}, {field.scale}))")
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
            f"the column {field.name!r} has type vector, which we cannot read.",
            "Select it as text, with VECTOR_TO_STRING().",
        )
    if field.type_code not in _TYPE_NAMES:
        raise QueryError(
            f"the column {field.name!r} has an unknown type, with the code {field.type_code}.",
            "Cast it to text in the query.",
        )
    return _TYPE_NAMES[field.type_code]
