"""reladiff between each query and its table, tuned for few differences: few and large segments."""

import json
import sys

from reladiff import connect_to_table, diff_tables

url, warehouse, queries = sys.argv[1:]

for name, query in json.loads(queries).items():
    columns, _, rest = query.removeprefix("SELECT ").partition(" FROM items")
    key, *values = columns.split(", ")
    where = rest.removeprefix(" WHERE ") or None
    source = connect_to_table(
        url, "items", key, thread_count=2, extra_columns=tuple(values), where=where
    )
    copy = connect_to_table(f"duckdb:///{warehouse}", name, key, extra_columns=tuple(values))
    options = {"bisection_factor": 4, "max_threadpool_size": 2, "validate_unique_key": False}
    assert not list(diff_tables(source, copy, **options)), name
