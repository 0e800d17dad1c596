"""DuckDB cannot spill what it remembers of deleted rows."""

from dq_assets.db.duckfile import DuckFile

ROWS = 5_000_000


def test_scattered_deletes_from_one_large_table_after_another_stay_within_the_limit(tmp_path):
    file, tables = DuckFile(tmp_path / "warehouse.duckdb"), [f"t{n}" for n in range(5)]
    file.memory_limit = "120MB"
    with file.session(write=True, wait=5) as session:
        for table in tables:
            session.run(f"CREATE TABLE {table} AS SELECT range AS id FROM range({ROWS})")
    for table in tables:
        with file.session(write=True, wait=5) as session:
            session.begin([table])
            session.delete(session.quote(table), "id % 1000 = 0", f"range({ROWS // 1000})", ROWS)
            session.run("COMMIT")
    with file.session(write=False, wait=5) as session:
        left = [session.rows(f"SELECT count(*) FROM {table}") for table in tables]
    file.close()
    assert left == [[(ROWS - ROWS // 1000,)]] * 5
