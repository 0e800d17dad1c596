"""A user's nested DuckDB schema does not stop the published copy, whose format cannot hold one."""

import duckdb


def test_the_copy_has_all_but_the_nested_schemas(lab):
    lab.items(2)
    lab.sync("sku", 0)
    for schema in ("marts", "marts.old", "marts.old.older"):
        lab.sql(f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.log AS SELECT 7", write=True)
    lab.save(publish="copy.duckdb")
    lab.sync("sku", 1)
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        assert copy.sql("SELECT count(*) FROM sku, marts.log").fetchall() == [(2,)]
