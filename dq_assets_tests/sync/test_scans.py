"""What a day costs a PostgreSQL source, by the server's own statistics."""

import pytest

from dq_assets.model.outcomes import Changes
from dq_assets_tests.support.lab import stamp
from dq_assets_tests.support.servers import eventually

pytestmark = [pytest.mark.on("postgres"), pytest.mark.slow]

ROWS = 20_000
KEYS = {"integer": "n", "uuid": "md5(n::text)::uuid"}
_OURS = (
    "FROM pg_stat_activity WHERE application_name = 'dq-assets' AND datname = current_database()"
)
_READ = """
SELECT seq_tup_read, (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relname = 't')
FROM pg_stat_user_tables WHERE relname = 't'
"""


def passes(lab):
    """How often all of the heap, and all of the index, have been read so far."""
    eventually(lambda: not lab.db.rows(f"SELECT 1 {_OURS}"))  # a backend reports as it ends
    [read] = lab.db.rows(_READ)
    return [int(rows or 0) / ROWS for rows in read]


def a_day(lab, day, *changes):
    """Returns the passes over the heap and the index, the rows that came, and their changes."""
    lab.db.run(*changes, "VACUUM ANALYZE t", "SELECT pg_stat_force_next_flush()")
    before, read = passes(lab), []
    outcomes = lab.sync("t", day, on_rows=lambda _, rows: read.append(rows))
    heap, index = (round(now - then) for now, then in zip(passes(lab), before, strict=True))
    return heap, index, sum(read), next(o.changes for o in outcomes if o.element == "t__note")


@pytest.mark.parametrize("key", KEYS)
def test_a_day_scans_the_heap_once_and_the_keys_only_if_rows_were_deleted(lab, key):
    lab.db.run(
        f"CREATE TABLE t AS SELECT {KEYS[key]} AS id, n, repeat('x', 300) AS note, "
        f"TIMESTAMP {stamp(0)} AS at_ FROM generate_series(1, {ROWS}) AS n",
        "ALTER TABLE t ADD PRIMARY KEY (id)",  # and none on `at_`
    )
    lab.declare_table("t", columns=["note"], changed_at="at_")
    lab.sync("t", 0)
    stamped = "UPDATE t SET note = '{0}', at_ = {1} WHERE n % 500 = {0}"
    hidden = "UPDATE t SET note = 'hidden' WHERE n = 7"

    assert a_day(lab, 1) == (1, 0, 0, Changes())
    updates = a_day(lab, 2, stamped.format(2, stamp(2)), hidden)
    assert updates == (1, 0, 41, Changes(updated=41, unstamped=1))
    deletes = a_day(lab, 3, stamped.format(3, stamp(3)), "DELETE FROM t WHERE n % 1000 = 9")
    assert deletes == (1, 1, 40, Changes(updated=40, deleted=20))
    assert a_day(lab, 4) == (1, 0, 0, Changes())
    # Where three or more neighbours are gone, the keys around them are listed.
    heap, index, *rest = a_day(lab, 5, "DELETE FROM t WHERE n BETWEEN 1100 AND 1999")
    assert (heap, *rest) == (1, 0, Changes(deleted=900))
    assert index <= 2
