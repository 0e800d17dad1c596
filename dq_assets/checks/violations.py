"""Finds the rows that break a declared check. It runs in the check's own process."""

from collections.abc import Sequence

from dq_assets import queries
from dq_assets.model.checks import SAMPLES, DeclaredCheck, Violations
from dq_assets.warehouse.stand_ins import Reader

_LONGEST = 200  # characters of a sample's value


def find_violations(
    check: DeclaredCheck, reader: Reader, key_width: int, key: Sequence[str]
) -> Violations:
    """A failing row is named by its first `key_width` columns, or else by the columns `key`."""
    if check.query is None:
        from dq_assets.checks.pandera_schemas import validate  # slow to import

        count, rows = validate(check, reader, key_width, key)
    else:
        query = f"(\n{queries.single_select(check.query, reader.dialect)}\n) AS violations"
        count = reader.table(f"SELECT count(*) FROM {query}")[0][0].as_py()
        rows = reader.table(f"SELECT * FROM {query} LIMIT {SAMPLES}").to_pylist() if count else []
    return Violations(count, tuple({n: _shown(v) for n, v in row.items()} for row in rows))


def _shown(value: object) -> str:
    return "NULL" if value is None else str(value)[:_LONGEST]
