"""Which strategy a table gets under the default thresholds, told by the rows that are read."""

import pytest

from dq_assets_tests.support.lab import stamp

pytestmark = [pytest.mark.on("duckdb", "postgres"), pytest.mark.both_warehouses]

SUMS = "SELECT count(*), sum(id), sum(id * v) FROM {}"


def load(lab, rows):
    lab.db.run(
        f"CREATE TABLE t (id BIGINT, v BIGINT, at_ {lab.timestamp})",
        f"INSERT INTO t SELECT n, 0, {stamp(0)} FROM generate_series(0, {rows - 1}) AS numbers(n)",
    )
    lab.attribute("SELECT id, v FROM t", changed_at="at_")
    lab.sync("value", 0)


def rows_read(lab, day, change):
    lab.db.run(change)
    read = []
    lab.sync("value", day, on_rows=lambda _, rows: read.append(rows))
    assert lab.sql(SUMS.format("value")) == lab.db.rows(SUMS.format("t"))
    return sum(read)


@pytest.mark.parametrize(("rows", "read"), [(5000, 5000), (5001, 1)])
def test_a_table_of_up_to_5000_rows_is_read_whole(lab, rows, read):
    load(lab, rows)
    assert rows_read(lab, 1, f"UPDATE t SET v = 1, at_ = {stamp(1)} WHERE id = 7") == read


def test_a_large_table_gets_the_cheapest_strategy_that_proves_it(lab):
    load(lab, 64_000)
    honest = "UPDATE t SET v = {0}, at_ = {1} WHERE id < {2}"
    days = [
        (honest.format(1, stamp(1), 100), 100),
        (honest.format(2, stamp(2), 100), 100),  # the guess
        ("UPDATE t SET v = 3 WHERE id = 6400", 64),  # one bucket
        ("UPDATE t SET v = 4 WHERE id % 100 = 0", 64_000),  # everything, and the differences
        (honest.format(5, stamp(5), 32_000), 64_000),  # everything, and a rebuild
    ]
    read = [rows_read(lab, day, change) for day, (change, _) in enumerate(days, 1)]
    assert read == [rows for _, rows in days]
