"""A large PostgreSQL table is read in packs of pages, which must give exactly its rows."""

import pytest

from dq_assets.engines.postgres import packs
from dq_assets_tests.support.lab import after, ordered, stamp
from dq_assets_tests.support.scans import open_scan

pytestmark = [pytest.mark.on("postgres"), pytest.mark.usefixtures("large_tables")]

ROWS = 3000


@pytest.fixture(autouse=True)
def unpacked(monkeypatch):
    """Makes packs small, and gets an item for each column of each pack that is read."""
    calls, unpack = [], packs._unpack
    monkeypatch.setattr(packs, "PAGES", 2)
    monkeypatch.setattr(packs, "_unpack", lambda *column: calls.append(1) or unpack(*column))
    return calls


def fill(lab, id_="n", value="'S' || n"):
    numbers = f"generate_series(1, {ROWS}) AS n"
    lab.db.run(f"CREATE TABLE t AS SELECT {id_} AS id, {value} AS v FROM {numbers}", "ANALYZE t")


def loaded(lab):
    return lab.table("value"), lab.letters(), lab.project().ledger()["value"].source_checksum


@pytest.mark.parametrize(
    ("id_", "value"),
    [
        ("n::int2", "n % 3 = 0"),
        ("-n * 3e15::int8", "(ARRAY['NaN', '-0', 'Infinity', n / 7.0::float8])[n % 4 + 1]"),
        ("md5(n::text)::uuid", "(n / 7.0)::float4"),
        ("'ü' || n", "CASE WHEN n % 9 > 0 THEN repeat(E'\\x1f🙂\\n', n % 4) END"),
        ("nullif(n, 1500)", f"repeat('é', CASE n WHEN 7 THEN {packs.MAX_VALUE_BYTES} ELSE 1 END)"),
        ("n / 4.0", "CASE n WHEN 9 THEN 'NaN' ELSE n / 8.0 END"),
        ("n / 2", "CASE n WHEN 9 THEN 'infinity' ELSE to_timestamp(n / 2) END"),
        ("n", "CASE WHEN n > 2900 THEN '10.0.0.1'::inet + n END"),
    ],
)
def test_packs_give_the_same_rows_letters_and_digests(lab, unpacked, monkeypatch, id_, value):
    fill(lab, id_, value)
    lab.attribute("SELECT id, v FROM t")
    lab.sync("value", 0)
    in_packs, count = loaded(lab), sum(unpacked)
    monkeypatch.setattr(packs, "PAGES", ROWS)
    lab.sync("value", 0, resync=True)
    assert sum(unpacked) == count > 5
    assert repr(in_packs) == repr(loaded(lab))
    assert len(in_packs[0]) >= 100


@pytest.mark.parametrize(
    ("query", "is_packed"),
    [
        ("/* FROM */ SELECT* FROM public.t AS place -- all", True),
        ("SELECT id, substring(v FROM 2)::int AS v FROM ONLY t WHERE v <> 'odd'", True),
        ("SELECT id, substring(v FROM 2)::int AS v FROM t WHERE lower(v || v) !~ 'odd'", True),
        ("SELECT id, v FROM t WHERE id = 5", False),
        ("SELECT ALL id, v FROM t", False),
        ("SELECT id, v FROM t ORDER BY id DESC LIMIT 2000", False),
        ("SELECT id, rank() OVER (ORDER BY id DESC) AS v FROM t", False),
        ("SELECT id, unnest(ARRAY[v]) AS v FROM t", False),
        ("SELECT id, v FROM t WHERE id IN (SELECT id * 2 FROM t)", False),
        ("SELECT id, b.v FROM t AS a JOIN t AS b USING (id)", False),
        ("SELECT id, v FROM a_view", False),
        ("SELECT id, v FROM parent", False),
    ],
)
def test_only_a_plain_scan_of_one_table_is_packed(lab, unpacked, query, is_packed):
    fill(lab)
    lab.db.run(
        "UPDATE t SET v = 'odd' WHERE id = 77",
        "CREATE INDEX ON t (id)",
        "CREATE VIEW a_view AS TABLE t",
        "CREATE TABLE parent AS SELECT * FROM t WHERE id < 1000",
        "CREATE TABLE child () INHERITS (parent)",
        "INSERT INTO child SELECT * FROM t WHERE id >= 1000",
    )
    lab.attribute(query)
    lab.sync("value", 0)
    assert (lab.table("value"), bool(unpacked)) == (ordered(lab.db.rows(query)), is_packed)


@pytest.mark.parametrize("table", ["t", "a_view", "parts"])
@pytest.mark.parametrize("type_", ["numeric(12,2)", "text", "interval"])
def test_a_computed_value_is_computed_once_a_row(lab, table, type_):
    fill(lab)
    lab.db.run(
        f"ALTER TABLE t ADD at_ TIMESTAMP DEFAULT {stamp(0)}",
        "CREATE VIEW a_view AS TABLE t",
        "CREATE TABLE parts (LIKE t) PARTITION BY LIST (id)",
        "CREATE TABLE first PARTITION OF parts FOR VALUES IN (1)",
        "CREATE TABLE rest PARTITION OF parts DEFAULT",
        "INSERT INTO parts TABLE t",
        "CREATE FUNCTION counted(int) RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN "
        "set_config('my.calls', (current_setting('my.calls')::int + 1)::text, true); END $$",
        f"ALTER DATABASE {lab.db.name} SET my.calls = 0",
    )
    lab.attribute(f"SELECT id, counted(id)::{type_} AS v FROM {table}", changed_at="at_")
    with open_scan(*lab.project().elements("value")) as scan:
        scan.checksum()
        list(scan.all_rows())
        list(scan.changed_rows(after(-1), None))
        assert scan.query.snapshot.reader._rows("SHOW my.calls") == [(str(3 * ROWS),)]


@pytest.mark.parametrize(("value", "repeats"), [("v", False), ('"A.b"', False), ("-id", True)])
def test_only_a_query_that_computes_a_column_gets_an_optimization_barrier(lab, value, repeats):
    lab.db.run('CREATE TABLE t (id INT, v INT, "A.b" INT)')
    lab.attribute(f"SELECT id, {value} AS v FROM t")
    with open_scan(*lab.project().elements("value")) as scan:
        assert bool(scan.query._barrier) == repeats


def test_a_row_that_was_left_out_is_not_looked_for_in_the_next_snapshot(lab, monkeypatch):
    asked, sql = [], packs.PackReader._left_out_rows
    monkeypatch.setattr(packs.PackReader, "_left_out_rows", lambda r: asked.append(1) or sql(r))
    fill(lab, value=f"repeat('x', CASE n WHEN 7 THEN {packs.MAX_VALUE_BYTES + 1} ELSE 1 END)")
    lab.save(sources={"shop": {"url": lab.db.url, "max_concurrent": 1}})
    lab.attribute("SELECT id, v FROM t", "a")
    lab.attribute("SELECT id, v FROM t WHERE id <> 7", "b")
    lab.sync("[ab]", 0)
    assert (len(lab.table("a")), len(lab.table("b")), asked) == (ROWS, ROWS - 1, [1])


def test_a_user_who_may_read_only_some_columns_reads_rows(lab, unpacked):
    fill(lab)
    role = f"reader_{lab.db.name}"
    lab.db.run(f"CREATE ROLE {role}", f"GRANT SELECT (id, v) ON t TO {role}")
    lab.save(sources={"shop": f"{lab.db.url}?options=--role%3D{role}"})
    lab.attribute("SELECT id, v FROM t")
    lab.sync("value", 0)
    assert (len(lab.table("value")), unpacked) == (ROWS, [])


def test_a_table_whose_pages_are_empty_lands_empty(lab, unpacked):
    fill(lab)
    lab.db.run("ALTER TABLE t SET (autovacuum_enabled = off)", "DELETE FROM t")
    lab.attribute("SELECT id, v FROM t")
    lab.sync("value", 0)
    assert (lab.table("value"), bool(unpacked)) == ([], True)


@pytest.mark.parametrize(
    ("partitions", "branches", "is_compiled"), [(1, 1, True), (30, 1, False), (1, 200, False)]
)
def test_a_scan_is_compiled_only_if_its_plan_is_small(lab, partitions, branches, is_compiled):
    lab.db.run(
        "CREATE TABLE t (id INT) PARTITION BY LIST (id)",
        *(f"CREATE TABLE t{n} PARTITION OF t FOR VALUES IN ({n})" for n in range(partitions)),
        "INSERT INTO t VALUES (0)",
    )
    value = f"CASE id {' '.join(f'WHEN {n} THEN {n}' for n in range(branches))} END"
    lab.attribute(f"SELECT id, {value} AS v FROM t WHERE current_setting('jit_above_cost') <> '-1'")
    with open_scan(lab.project().config.elements["value"]) as scan:
        assert scan.checksum().rows == is_compiled
