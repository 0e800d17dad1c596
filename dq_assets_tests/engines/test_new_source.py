"""A new kind of source takes one class and its registration."""

import sqlite3

import pytest

from dq_assets.batches.columns import convert_objects
from dq_assets.engines import registry
from dq_assets.engines.base import Reader, row_batches
from dq_assets.engines.catalog import CatalogQueries
from dq_assets.errors import QueryError
from dq_assets.model.elements import Column
from dq_assets.model.outcomes import Changes


class ToyReader(Reader):
    """A database in which a column named `id` is a number, and any other is text."""

    digest_version = "toy 1"
    driver_errors = (sqlite3.Error,)
    catalog = CatalogQueries(
        columns="SELECT '', t.name, 'table', c.name, c.type, NULL, NULL, NULL "
        "FROM sqlite_master t, pragma_table_info(t.name) c",
        keys="SELECT '', name, '', 'primary', 'id', NULL, NULL, NULL FROM sqlite_master",
        default_schema="SELECT 'main'",
        unreadable_types=("vector",),
    )

    def begin(self, closed_at):
        self.connection = sqlite3.connect(self.source.address.path)
        self.connection.execute("BEGIN")

    def describe(self, query):
        fields = self.connection.execute(f"SELECT * FROM ({query}) LIMIT 0").description
        return [Column(name, "BIGINT" if name == "id" else "TEXT", "toy") for name, *_ in fields]

    def batches(self, sql, types):
        yield from row_batches(self.connection.execute(sql), convert_objects, types)

    def explain(self, error):
        return QueryError(f"the toy says: {error}.")


TOY = registry.Engine(
    name="toy",
    schemes=("toy",),
    example_url="toy:///file.toy",
    dialect="sqlite",
    reader=f"{__name__}:ToyReader",
)


@pytest.fixture
def url(lab):
    lab.db.run(
        "CREATE TABLE items (id INTEGER PRIMARY KEY, sku TEXT)",
        "INSERT INTO items VALUES (1, 'A'), (2, 'B'), (3, 'C')",
    )
    registry.ENGINES.append(TOY)
    yield f"toy:///{lab.db.path}"
    registry.ENGINES.remove(TOY)


def test_a_new_source_is_checked_synced_and_compared(lab, url):
    lab.save(sources={"shop": url})
    lab.attribute("SELECT id, sku FROM items", "sku")
    assert [lab.dq(command, day=0).exit_code for command in ("check", "sync", "diff")] == [0, 0, 0]
    assert lab.project().ledger()["sku"].digest_version == "toy 1"

    lab.db.run("UPDATE items SET sku = 'NEW' WHERE id = 1", "DELETE FROM items WHERE id = 2")
    assert lab.sync("sku", 1)[0].changes == Changes(updated=1, deleted=1)
    assert lab.table("sku") == [(1, "NEW"), (3, "C")]
    assert lab.dq("diff", "sku", day=1).exit_code == 0
    lab.sql("UPDATE sku SET sku = 'EDITED'", write=True)
    assert lab.dq("diff", "sku", day=1).exit_code == 1

    lab.db.run("DROP TABLE items")
    assert lab.fail("sku", 2).cause == "the toy says: no such table: items."


def test_a_project_is_drafted_from_a_new_source(lab, url):
    (lab.folder / "dq.yaml").unlink()
    lab.db.run("ALTER TABLE items ADD COLUMN embedding VECTOR")
    output = lab.dq("init", "--from", url).stdout
    assert "1 table and 2 columns" in output
    assert "(a vector; select it as text with `sql`): items.embedding" in output
    assert "shop: toy:///shop.sqlite" in (lab.folder / "dq.yaml").read_text()
    assert lab.dq("sync").exit_code == 0
    assert lab.table("items__wide") == [(1, "A", None), (2, "B", None), (3, "C", None)]


def test_init_refuses_a_source_without_catalog_queries(lab, url, monkeypatch):
    monkeypatch.delattr(ToyReader, "catalog")
    (lab.folder / "dq.yaml").unlink()
    result = lab.dq("init", "--from", url)
    assert (result.exit_code, (lab.folder / "dq.yaml").exists()) == (2, False)
    assert "the tables of a toy source cannot be listed" in result.stderr


def test_a_new_source_cannot_be_the_warehouse_and_is_offered_for_an_unknown_url(lab, url):
    lab.save(sources={}, warehouse=url)
    assert "neither a DuckDB file nor a PostgreSQL database" in lab.dq("check").stderr
    lab.save(sources={"shop": "unknown:///file"})
    assert "or toy:///file.toy" in lab.dq("check").stderr
