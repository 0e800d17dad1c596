"""A very long value that changes daily, with a history, a lake and a published copy."""

import base64
import random

import duckdb
import pytest
from deltalake import DeltaTable

pytestmark = [pytest.mark.slow, pytest.mark.both_warehouses]

DAYS = 8


def test_a_history_may_outgrow_the_memory_limit(lab):
    """DuckDB fails past its limit, which holds a few of the values and not all."""
    lab.db.run("CREATE TABLE t (id INTEGER, v TEXT)", "INSERT INTO t VALUES (1, ''), (2, 'x')")
    lab.declare_table("t", columns=["v"], history=True)
    lab.save(lake="lake", publish="copy.duckdb", memory_limit="48MB")
    for day in range(DAYS):
        value = base64.b64encode(random.Random(day).randbytes(3_750_000)).decode()
        lab.db.run(f"UPDATE t SET v = '{value}' WHERE id = 1")
        done = lab.dq("sync", day=day)
        assert (done.exit_code, done.stderr) == (0, ""), day
    lab.db.run("DELETE FROM t WHERE id = 2")
    done = lab.dq("forget", "t", 2, day=DAYS)
    assert done.exit_code == 0, done.output
    versions = "SELECT count(DISTINCT md5(v)), sum(length(v)) FROM t__history"
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        assert copy.sql(versions).fetchall() == lab.sql(versions) == [(DAYS, DAYS * 5_000_000)]
    assert DeltaTable(lab.folder / "lake" / "t__history").to_pyarrow_dataset().count_rows() == DAYS
