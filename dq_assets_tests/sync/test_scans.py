"""What a day costs a PostgreSQL source, by the server's own statistics and by a relay's."""

import pytest

from dq_assets.model.outcomes import Changes
from dq_assets_tests.support.lab import label, ordered, stamp
from dq_assets_tests.support.relays import Relay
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


@pytest.fixture
def relay(lab):
    with Relay(port := lab.db.server.port) as relay:
        url = lab.db.url.replace(f":{port}/", f":{relay.port}/")
        lab.save(sources={"shop": {"url": url, "max_concurrent": 1}})
        yield relay


def trips_by_table(lab, relay, tables, *changes, work):
    """The round trips that a second table adds, which leaves out those of connecting."""
    trips = []
    for names in (tables[:1], tables[1:]):
        lab.db.run(*(change.format(name) for name in names for change in changes))
        before = relay.trips
        work(*names)
        trips.append(relay.trips - before)
    return trips[1] - trips[0]


def declare_tables(lab, names, **more_columns):
    """Each has 15 columns, of which one has a type of its own."""
    values = ", ".join(f"n AS c{n}" for n in range(12))
    columns = {"mood": None, **{f"c{n}": None for n in range(12)}, **more_columns}
    for name in names:
        lab.db.run(
            f"CREATE TYPE {name}_mood AS ENUM ('fine')",
            f"CREATE TABLE {name} AS SELECT n AS id, 'fine'::{name}_mood AS mood, {values}, "
            f"TIMESTAMP {stamp(0)} AS at_ FROM generate_series(1, 1000) AS n",
        )
        lab.declare_table(name, columns=columns, changed_at="at_")


@pytest.mark.parametrize("computed", [{}, {"twice": {"sql": "c1 * 2"}}])
def test_a_day_takes_few_round_trips_for_each_table(lab, relay, large_tables, computed):
    def trips(day, *changes):
        def sync(*names):
            assert lab.dq("sync", *names, day=day).exit_code == 0

        return trips_by_table(lab, relay, "abc", *changes, work=sync) - len(computed)

    declare_tables(lab, "abc", **computed)
    lab.sync("*", 0)
    assert trips(1) == 9
    assert trips(2, f"UPDATE {{}} SET c1 = 0, at_ = {stamp(2)} WHERE id = 5") == 11
    assert trips(3, "DELETE FROM {} WHERE id = 7") == 10


@pytest.mark.on("postgres", "mysql", "sqlite", "duckdb")
@pytest.mark.parametrize(
    "odd",
    [{}, {"gone": None}, {"sum": {"sql": "sum(n)"}}, {"n": {"schema": {"type": "object"}}}],
)
def test_a_check_of_a_table_finds_what_a_check_of_each_element_does(lab, odd):
    lab.db.run("CREATE TABLE t (id INTEGER, part INTEGER, n INTEGER, note VARCHAR(9))")
    lab.declare("anchors", "parts", query="SELECT part FROM t")
    columns = {"part": {"link": "parts"}, "note": None, "twice": {"sql": "n * 2"}, **odd}
    lab.declare_table("t", ["id", "part"], columns=columns, changed_at="absent")
    project = lab.project()
    together = project.check()
    assert together == [probe for each in together for probe in project.check(each.element)]
    assert [p.element for p in together if p.failure] == ["t", *(f"t__{name}" for name in odd)]
    assert project.check("t__*") == [p for p in together if p.element.startswith("t__")]


@pytest.mark.parametrize("how", ["check", "probe"])
def test_a_probe_takes_few_round_trips_for_each_table(lab, relay, how):
    trips = []
    for day, name in enumerate("ab"):
        declare_tables(lab, name, twice={"sql": "c1 * 2"})
        before = relay.trips
        if how == "check":
            assert lab.dq("check").exit_code == 0
        else:
            assert [p.failure for p in lab.project(day).probe_due()] == [None] * 15 * (day + 1)
        trips.append(relay.trips - before)
    assert trips[1] - trips[0] == 7


def test_a_catch_up_reads_each_row_once_and_finds_one_that_it_has_missed(lab):
    lab.db.run(
        f"CREATE TABLE t AS SELECT n AS id, 'old' AS note, TIMESTAMP {stamp(0)} AS at_ "
        f"FROM generate_series(1, {ROWS}) AS n"
    )
    lab.declare_table("t", columns=["note"], changed_at="at_")
    lab.sync("t", 0)
    update = "UPDATE t SET note = 'new', at_ = {} WHERE id % 1000 = {}"
    lab.db.run(*(update.format(stamp(day), day) for day in range(1, 4)))
    read = []
    lab.sync("t", 3, on_rows=lambda _, rows: read.append(rows))
    assert sum(read) == 60

    lab.db.run(update.format(stamp(4), 4))
    lab.sync("t", 6, through=label(4))
    lab.db.run(update.format(stamp(4), 5))  # too late for the step of its day
    lab.sync("t", 6)
    assert lab.table("t__note") == ordered(lab.db.rows("SELECT id, note FROM t"))
