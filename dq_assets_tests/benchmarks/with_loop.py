"""A plain loop with the jsonschema package, which inserts in batches."""

import csv
import json
import sys
from pathlib import Path

import duckdb
import jsonschema
import pyarrow as pa

path, schema, target = Path(sys.argv[1]), json.loads(sys.argv[2]), sys.argv[3]
checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
validator = jsonschema.Draft202012Validator(schema, format_checker=checker)
db = duckdb.connect(target)
db.execute(
    "CREATE OR REPLACE TABLE good "
    "(num BIGINT, sku TEXT, price DOUBLE, qty BIGINT, sold TIMESTAMPTZ);"
    "CREATE OR REPLACE TABLE bad (raw TEXT, errors TEXT[])"
)


def typed(row):
    return {**row, "num": int(row["num"]), "price": float(row["price"]), "qty": int(row["qty"])}


def flush(table, rows):
    if rows:
        db.from_arrow(pa.Table.from_pylist(rows)).insert_into(table)
        rows.clear()


with path.open(newline="") as file:
    good, bad = [], []
    for record in (
        map(typed, csv.DictReader(file)) if path.suffix == ".csv" else map(json.loads, file)
    ):
        if errors := [error.message for error in validator.iter_errors(record)]:
            bad.append({"raw": json.dumps(record), "errors": errors})
        else:
            good.append(record)
        if len(good) >= 50_000:
            flush("good", good)
    flush("good", good)
    flush("bad", bad)
