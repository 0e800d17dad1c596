"""The benchmark's source: the public table `orders`, of 24 columns, and days that change it."""

import csv
import subprocess
from contextlib import closing

import duckdb

from dq_assets_tests.benchmarks.shops import psql
from dq_assets_tests.support.lab import shared_data, stamp

COLUMNS = """
customer_id public_id number status currency subtotal tax discount line_count weight is_gift
is_flagged email street city postcode country tracking note due_on created_at shipped_at updated_at
""".split()
RULES = {
    "customer_id": {"link": "customers"},
    "number": {"schema": {"type": "string", "pattern": "^SO-[0-9-]+$"}},
    "status": {"schema": {"enum": ["new", "paid", "packed", "shipped", "returned"]}},
    "subtotal": {"schema": {"type": "number", "minimum": 0}},
    "line_count": {"schema": {"type": "integer", "minimum": 1}},
    "postcode": {"schema": {"type": "string", "maxLength": 10}},
}


def build(lab, rows):
    run_script(lab, "orders.sql", n=rows)
    lab.db.run("CHECKPOINT")
    declare(lab)


def declare(lab, key=("order_id",), changed_at="updated_at", more=(), **spec):
    columns = {name: RULES.get(name) for name in ("order_id", *COLUMNS, *more) if name not in key}
    lab.declare_table("customers", "customer_id", columns=["name"])
    lab.declare_table("orders", list(key), columns=columns, changed_at=changed_at, **spec)


def simulate_day(lab, number, day):
    """The `number`th day of changes, from 0, with its timestamps in `day`."""
    run_script(lab, "orders_day.sql", d=number, at=stamp(day).strip("'") + "+00")
    lab.db.run("CHECKPOINT")


def run_script(lab, name, **variables):
    settings = (f"-v{name}={value}" for name, value in {**variables, "ON_ERROR_STOP": 1}.items())
    subprocess.run([*psql(lab), *settings, "-f", shared_data(name)], check=True)


def dump(lab, table):
    """Writes a source's table as CSV, with none of the product's code. NULL is an empty field."""
    path = lab.folder / f"{table}.csv"
    with path.open("w", newline="") as file:
        if lab.db.engine == "postgres":
            copy = f"COPY {table} TO STDOUT (FORMAT csv, HEADER)"
            subprocess.run(psql(lab, "SET TimeZone = 'UTC'", copy), stdout=file, check=True)
        else:
            with closing(lab.db.connect()) as connection:
                (cursor := connection.cursor()).execute(f"SELECT * FROM {table}")
                csv.writer(file).writerow(field[0] for field in cursor.description)
                while rows := cursor.fetchmany(10_000):
                    csv.writer(file).writerows(rows)
    return path


def checker(lab, tables=("orders",), file="warehouse.duckdb"):
    """Returns a function which asserts that each wide view equals the source's table as of now."""
    expected = {}

    def check():
        with duckdb.connect(lab.folder / file, read_only=True) as warehouse:
            for table in tables:
                wide = f"(SELECT * EXCLUDE (_dq_rejected) FROM {table}__wide)"
                types = {
                    name: type_ for name, type_, *_ in warehouse.sql(f"DESCRIBE {wide}").fetchall()
                }
                sums = f"SELECT count(*), sum(md5_number_lower(row({', '.join(types)})::TEXT)) FROM"
                if table not in expected:
                    source = (
                        f"read_csv('{(path := dump(lab, table))}', header = true, types = {types})"
                    )
                    expected[table] = warehouse.execute(f"{sums} {source}").fetchall()
                    path.unlink()
                assert warehouse.execute(f"{sums} {wide}").fetchall() == expected[table], table

    return check
