"""DuckDB cannot spill what it remembers of deleted rows."""

import pytest

from dq_assets.db import ducksession
from dq_assets.db.duckfile import DuckFile

ROWS = 5_000_000


@pytest.fixture
def file(tmp_path):
    file = DuckFile(tmp_path / "warehouse.duckdb")
    file.memory_limit = "120MB"
    yield file
    file.close()


def run(file, sql):
    with file.session(write=True, wait=5) as session:
        return session.rows(sql)


def delete(file, table, condition, picks, rows):
    with file.session(write=True, wait=5) as session:
        session.begin([table])
        session.delete(session.quote(table), condition, f"range({picks})", rows)
        session.run("COMMIT")


def test_scattered_deletes_from_one_large_table_after_another_stay_within_the_limit(file):
    tables = [f"t{n}" for n in range(5)]
    for table in tables:
        run(file, f"CREATE TABLE {table} AS SELECT range AS id FROM range({ROWS})")
    for table in tables:
        delete(file, table, "id % 1000 = 0", ROWS // 1000, ROWS)
    left = [run(file, f"SELECT count(*) FROM {table}") for table in tables]
    assert left == [[(ROWS - ROWS // 1000,)]] * 5


def test_small_deletes_from_a_huge_table_day_after_day_stay_within_the_limit(file, monkeypatch):
    monkeypatch.setattr(ducksession, "_MOST_TOUCHED", ROWS)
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
