"""A narrow table of items in PostgreSQL, and days that change it."""

import subprocess
from dataclasses import dataclass

import duckdb

from dq_assets_tests.support.lab import stamp

SKU = {"type": "string", "pattern": "^[A-Z0-9-]+$"}
PRICE = {"type": "number", "minimum": 0}


@dataclass(frozen=True)
class Shop:
    rows: int

    def build(self, lab, day):
        """Makes the table as of `day`, and declares the elements."""
        lab.db.run(
            "CREATE TABLE items (item_id BIGINT, sku VARCHAR(20), price NUMERIC(10,2), "
            "category_id INTEGER, updated_at TIMESTAMP)",
            self._insert(1, self.rows, stamp(day - 30)),
            "CREATE UNIQUE INDEX items_id ON items (item_id)",
            "CREATE INDEX items_updated_at ON items (updated_at)",
        )
        self.vacuum(lab)
        self.declare(lab)

    def vacuum(self, lab):
        lab.db.run("VACUUM ANALYZE", "CHECKPOINT")

    def declare(self, lab):
        def spec(query, **more):
            return {"query": query, "changed_at": "updated_at", **more}

        anchors = {"items": spec("SELECT item_id FROM items")}
        pairs = "SELECT item_id, category_id FROM items WHERE category_id IS NOT NULL"
        sku = "SELECT item_id, sku FROM items WHERE sku IS NOT NULL AND sku <> ''"
        links = {"items__category": spec(pairs, between=["items", "items"], cardinality="N:1")}
        attributes = {
            "items__sku": spec(sku, anchor="items", schema=SKU),
            "items__price": spec("SELECT item_id, price FROM items", anchor="items", schema=PRICE),
        }
        lab.save(anchors=anchors, attributes=attributes, links=links)

    def simulate_day(self, lab, day):
        """Changes 1% of the rows: inserts, updates, empty to valid, valid to empty, and deletes."""
        each, at = max(self.rows // 500, 1), stamp(day)
        tens, done = self.rows // 10, day % 16 * each

        def ids_ending_in(last_digit):  # scattered, and other rows each day
            number = f"(n * n * 130 + n * {7909 + 10 * last_digit}) % {tens} * 10 + {last_digit}"
            return f"item_id IN (SELECT {number} FROM {numbers(done + 1, done + each)})"

        first = self.rows + 1 + done
        changes = {
            1: "sku = sku || 'B', price = price + 1, category_id = (category_id + 1) % 1000",
            0: "sku = 'FILLED'",
            2: "sku = ''",
        }
        lab.db.run(
            self._insert(first, first + each - 1, at),
            *(
                f"UPDATE items SET {change}, updated_at = {at} WHERE {ids_ending_in(digit)}"
                for digit, change in changes.items()
            ),
            f"DELETE FROM items WHERE {ids_ending_in(3)}",
        )

    def _insert(self, first, last, at):
        return (
            "INSERT INTO items SELECT n, "
            "CASE WHEN n % 10 = 0 THEN '' ELSE 'SKU-' || (n * 48271 % 99999989) END, "
            f"n * 16807 % 49999 / 100.0, n * 69621 % 65521 % 1000, {at} FROM {numbers(first, last)}"
        )


def numbers(first, last):
    return f"generate_series({first}::BIGINT, {last}) AS numbers(n)"


def fingerprint(connection, relation, width):
    texts = ", ".join(
        rf"regexp_replace(CAST(#{n} AS TEXT), '\.0$', '')" for n in range(1, width + 1)
    )
    return connection.execute(
        f"SELECT count(*), sum(hash(hash({texts}))) FROM {relation}"
    ).fetchone()


def source_fingerprints(lab):
    """Each query's fingerprint, from a dump that none of the product's code has touched."""
    dump, fingerprints = lab.folder / "truth.csv", {}
    for element in lab.project().elements():
        with dump.open("w", newline="") as file:
            copy = f"COPY ({element.query}) TO STDOUT (FORMAT csv)"
            subprocess.run(psql(lab, copy), stdout=file, check=True)
        relation = f"read_csv('{dump}', all_varchar = true, header = false, delim = ',')"
        fingerprints[element.name] = fingerprint(duckdb.connect(), relation, element.width)
    dump.unlink()
    return fingerprints


def assert_matches(lab, expected, file="warehouse.duckdb"):
    with duckdb.connect(lab.folder / file, read_only=True) as warehouse:
        for element in lab.project().elements():
            actual = fingerprint(warehouse, element.name, element.width)
            assert actual == expected[element.name], f"{element.name} differs from its source"


def psql(lab, *commands):
    return [lab.db.server.bin / "psql", "-Xq", lab.db.url, *(f"-c{c}" for c in commands)]
