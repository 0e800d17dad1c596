"""A small table in each file format, for the tests of which rows are records."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq

from dq_assets_tests.support.feeds import workbook_of

TEXT, INTEGER, NUMBER = ({"type": name} for name in ("string", "integer", "number"))
STOCK = {"properties": {"sku": TEXT, "qty": INTEGER, "price": NUMBER}}


def as_file(rows, ending):
    if ending == "xlsx":
        return workbook_of(rows)
    if ending == "csv":
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
        return text.getvalue()
    records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    if ending == "parquet":
        pq.write_table(pa.Table.from_pylist(records), content := io.BytesIO())
        return content.getvalue()
    return json.dumps(records)


def ingest_file(lab, name, content, schema=STOCK, **spec):
    lab.feed(schema, **spec)
    lab.drop(name, content)
    [ingested] = lab.ingest()
    return ingested


def ingest_each(lab, contents, schema=STOCK, ending="csv", **spec):
    """Ingests files in one run, and returns their results in the same order."""
    lab.feed(schema, **spec)
    for number, content in enumerate(contents):
        lab.drop(f"{number:03}.{ending}", content)
    return sorted(lab.ingest(), key=lambda ingested: ingested.file)


def counts(ingested):
    """Returns how many records are valid and invalid, and how many rows were left out as totals."""
    totals = sum(part.count for part in ingested.left_out if part.reason == "a total")
    return ingested.validity.valid, ingested.validity.invalid, totals


def open_origins(lab):
    rows = lab.sql("SELECT origin FROM dead_letters WHERE status = 'open' ORDER BY 1")
    return [origin.removeprefix("inbox/orders/") for (origin,) in rows]
