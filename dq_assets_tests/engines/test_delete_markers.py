"""DuckDB cannot spill its delete markers to disk, so deletes must keep them within its limit."""

import pytest

from dq_assets.engines.duckdb.file import DuckFile

pytestmark = pytest.mark.slow

ROWS = 5_000_000


@pytest.fixture
def file(tmp_path):
    file = DuckFile(tmp_path / "warehouse.duckdb")
    file.memory_limit = "120MB"
    run(file, "CREATE TABLE log (n INT)")
    yield file
    file.close()


def run(file, sql):
    with file.session(write=True, wait=5) as session:
        return session.rows(sql)


def delete(file, table, condition, keys, rows, before="SELECT count(*) FROM log"):
    with file.session(write=True, wait=5) as session:
        session.begin([table])
        session.run(before)
        session.delete(session.quote(table), condition, f"range({keys})", rows)
        session.run("COMMIT")


@pytest.mark.parametrize("before", ["SELECT count(*) FROM log", "INSERT INTO log VALUES (1)"])
def test_scattered_deletes_from_one_large_table_after_another_stay_within_the_limit(file, before):
    tables = [f"t{n}" for n in range(5)]
    for table in tables:
        run(file, f"CREATE TABLE {table} AS SELECT range AS id FROM range({ROWS})")
    for table in tables:
        delete(file, table, "id % 1000 = 0", ROWS // 1000, ROWS, before)
    left = [run(file, f"SELECT count(*) FROM {table}") for table in tables]
    assert left == [[(ROWS - ROWS // 1000,)]] * 5


def test_small_deletes_from_a_huge_table_day_after_day_stay_within_the_limit(file):
    run(file, f"CREATE TABLE t AS SELECT range AS id FROM range({5 * ROWS})")
    for day in range(5):
        delete(file, "t", f"id % 2500 = 0 AND id // {ROWS} = {day}", 2000, 5 * ROWS)
    assert run(file, "SELECT count(*) FROM t") == [(5 * ROWS - 10_000,)]


def test_a_reader_in_the_same_process_neither_stops_deletes_nor_sees_them(file):
    for table in "abc":
        run(file, f"CREATE TABLE {table} AS SELECT range AS id FROM range({3_500_000})")
    with file.shared(write=True, wait=5) as reader:
        reader.execute("BEGIN; SELECT count(*) FROM a").fetchall()
        for table in "abc":
            delete(file, table, "id % 1000 = 0", 3500, 3_500_000)
        assert reader.execute("SELECT count(*) FROM a").fetchall() == [(3_500_000,)]
    assert run(file, "SELECT count(*) FROM c") == [(3_496_500,)]


def test_freeing_markers_within_a_transaction_does_not_shift_the_rows_that_it_deletes(file):
    """A checkpoint merges row groups that have thinned out, which renumbers their rows."""
    for table in "ab":
        run(file, f"CREATE TABLE {table} AS SELECT range AS id FROM range(1000000)")
    for number in range(2, 6):
        for table in "ab":
            read = f"CREATE TEMP TABLE seen AS SELECT * FROM {table}"
            delete(file, table, f"id % 6 = {number}", 1, 12_000_000, read)
    file.close()
    kept = [n for n in range(1_000_000) if n % 6 < 2]
    for table in "ab":
        assert run(file, f"SELECT count(*), sum(id) FROM {table}") == [(len(kept), sum(kept))]
