"""Validates a table against the user's own Pandera schema. It runs in the check's own process."""

import copy
import importlib.util
import re
import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pandera.pandas as pandera
import pyarrow as pa
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaErrorReason, SchemaErrors

from dq_assets.errors import CheckError, SetupError
from dq_assets.model.checks import SAMPLES, DeclaredCheck
from dq_assets.warehouse.stand_ins import Reader
from dq_assets.warehouse.store import quote

# What the name of a type in pandas, Pandera or Arrow says that it holds.
_KINDS = re.compile(
    r"(?i)(?P<integer>u?int\d)|(?P<number>float|double|decimal)|(?P<boolean>bool)"
    r"|(?P<text>str|large_string)|(?P<time>datetime|timestamp)|(?P<date>date)"
)
_ACCEPTED = {"number": ("integer", "number"), "time": ("date", "time")}  # besides its own kind


def validate(
    check: DeclaredCheck, reader: Reader, key_width: int, key: Sequence[str]
) -> tuple[int, list[dict[str, Any]]]:
    """Returns the number of failing rows, and the first few with the rule that each breaks."""
    schema, table = _load(check), quote(check.asset)
    stored = reader.table(f"SELECT * FROM {table} LIMIT 0").column_names
    key, names = [*stored[:key_width], *key], _named_columns(schema, stored, check)
    rows = reader.table(
        f"SELECT {', '.join(map(quote, dict.fromkeys([*key, *names])))} FROM {table}"
    )
    frame = _frame(schema, {name: _plain(rows[name]) for name in names})
    _count_every_row(schema)
    # Pandera's environment variables must not switch validation off.
    with config_context(True, ValidationDepth.SCHEMA_AND_DATA):
        try:
            schema.validate(frame, lazy=True, inplace=True)
        except SchemaErrors as errors:
            return _violations(errors, rows.select(key))
    return 0, []


def _load(check: DeclaredCheck) -> pandera.DataFrameSchema:
    assert check.script
    spec = importlib.util.spec_from_file_location("_dq_check", check.script)
    if not (spec and spec.loader and check.script.is_file()):
        raise SetupError(f"there is no script {check.script.name}.", f"Check {check.declared_at}.")
    sys.path.insert(0, str(check.script.parent))
    sys.dont_write_bytecode = True
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    found = getattr(module, check.schema_name, None)
    if isinstance(found, type) and issubclass(found, pandera.DataFrameModel):
        found = found.to_schema()
    if not isinstance(found, pandera.DataFrameSchema):
        raise SetupError(
            f"{check.script.name} has no Pandera schema named {check.schema_name}.",
            "Define it as a DataFrameModel or DataFrameSchema of `pandera.pandas`.",
        )
    if found.index is not None:
        raise SetupError(
            f"{check.schema_name} has an index.", "Declare the index as a column: Series[...]."
        )
    return copy.deepcopy(found)


def _count_every_row(schema: pandera.DataFrameSchema) -> None:
    """Undoes the options under which Pandera would pass over failing rows."""
    for part in (schema, *schema.columns.values()):
        part.drop_invalid_rows = False
    for rule in schema.checks:  # a row whose named columns are all NULL is a row all the same
        rule.ignore_na = False
    for rule in chain(schema.checks, *(column.checks for column in schema.columns.values())):
        rule.n_failure_cases = None
        rule.raise_warning = False  # nobody would see the warning


def _column_of(schema: pandera.DataFrameSchema, name: str) -> pandera.Column | None:
    matching = (c for pattern, c in schema.columns.items() if c.regex and re.match(pattern, name))
    return schema.columns.get(name) or next(matching, None)


def _named_columns(
    schema: pandera.DataFrameSchema, stored: list[str], check: DeclaredCheck
) -> list[str]:
    """Returns the stored columns that a schema names, or all if it has only table-wide checks."""
    unique = [schema.unique] if isinstance(schema.unique, str) else schema.unique or []
    names = {name for part in unique for name in ([part] if isinstance(part, str) else part)}
    names.update(name for name, c in schema.columns.items() if c.required and not c.regex)
    if missing := sorted(names - {*stored}):
        cause = f"{check.asset} has no column {missing[0]}."
        raise SetupError(cause, f"Use one of: {', '.join(stored[:30])}.")
    return [n for n in stored if n in names or _column_of(schema, n) or not schema.columns]


def _plain(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Turns a column of UUIDs or JSON into text."""
    if isinstance(values.type, pa.BaseExtensionType):
        return pa.chunked_array([[v and str(v) for v in values.to_pylist()]], pa.string())
    return values


def _frame(schema: pandera.DataFrameSchema, stored: dict[str, pa.ChunkedArray]) -> pd.DataFrame:
    """Builds the frame to validate, and frees the schema of the types that its columns satisfy.

    A type of the right kind is not held against a column: `int` takes any integer, and `float` a
    decimal.
    """
    columns = {name: _column_of(schema, name) for name in stored}
    frame = pd.DataFrame({name: _series(values, columns[name]) for name, values in stored.items()})
    for column in schema.columns.values():
        declared = _declared_type(column)
        matched = [values for name, values in stored.items() if columns[name] is column]
        if declared == "category":
            column.coerce = True
        if matched and all(_is_of_kind(values, declared) for values in matched):
            column.dtype, column.coerce = None, False
            if narrow := re.match(r"uint\d+|int(8|16|32)", declared.lower()):
                limits = np.iinfo(narrow[0])
                column.checks.append(pandera.Check.in_range(limits.min, min(limits.max, 2**63 - 1)))
    return frame


def _is_arrow(column: pandera.Column) -> bool:
    """Whether its type is an `ArrowDtype`. Names do not tell: `str` is named `string[pyarrow]`."""
    return isinstance(getattr(column.dtype, "type", None), pd.ArrowDtype)


def _declared_type(column: pandera.Column) -> str:
    return str(column.dtype.type if _is_arrow(column) else column.dtype)


def _is_of_kind(values: pa.ChunkedArray, declared: str) -> bool:
    wanted = _kind(declared)
    return wanted is not None and _kind(str(values.type)) in _ACCEPTED.get(wanted, (wanted,))


def _series(values: pa.ChunkedArray, column: pandera.Column | None) -> pd.Series:
    """Converts a column to the type that its rules expect.

    It stays an Arrow array only if it is declared so, since Arrow has other regular expressions.
    """
    if column and _is_arrow(column):
        return pd.Series(values, dtype=pd.ArrowDtype(values.type))
    if column and _is_of_kind(values, declared := _declared_type(column)):
        stored, wanted = _kind(str(values.type)), _kind(declared)
        if wanted == "number" and not declared.lower().startswith("decimal"):
            values = values.cast(pa.string()).cast(pa.float64())  # the nearest float of a decimal
        elif wanted == "time" and (stored == "date" or not ("," in declared or _has_zone(column))):
            values = values.cast(pa.timestamp("us"))  # in UTC, where it had a zone
    if pa.types.is_signed_integer(values.type):
        values = values.cast(pa.int64())
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    return pd.Series(values.to_pandas(types_mapper=nullable.get if values.null_count else None))


def _has_zone(column: pandera.Column) -> bool:
    """Whether a rule of the column compares it with a time that has a zone."""
    bounds = chain(*((rule.statistics or {}).values() for rule in column.checks))
    return any(getattr(bound, "tzinfo", None) for bound in bounds)


def _kind(type_name: str) -> str | None:
    return match.lastgroup if (match := _KINDS.match(type_name)) else None


def _violations(errors: SchemaErrors, keys: pa.Table) -> tuple[int, list[dict[str, Any]]]:
    for error in errors.schema_errors:
        if error.reason_code is SchemaErrorReason.CHECK_ERROR:
            remedy = "Fix the rule. It is given only the columns that the schema names."
            raise CheckError(f"a rule raised {str(error.failure_cases)[:300]}.", remedy)
    cases = errors.failure_cases.astype(object)
    is_of_table = cases["schema_context"] == "DataFrameSchema"  # which gives a case for each column
    cases.loc[is_of_table, "column"] = ""
    cases.loc[is_of_table & cases["index"].notna(), "failure_case"] = ""
    cases = cases.drop_duplicates(["index", "column", "check"]).sort_values(
        "index", na_position="first"
    )
    samples = []
    for case in cases.head(SAMPLES).to_dict("records"):
        is_of_row = pd.notna(case["index"])
        key = {
            name: keys[name][int(case["index"])].as_py() if is_of_row else ""
            for name in keys.column_names
        }
        value = None if pd.isna(case["failure_case"]) is True else case["failure_case"]
        samples.append(key | {"column": case["column"], "rule": case["check"], "found": value})
    return int(cases["index"].nunique() + cases["index"].isna().sum()), samples
