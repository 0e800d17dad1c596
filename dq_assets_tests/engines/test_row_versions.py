"""PostgreSQL's row versions save reading a table, and hide no change to it."""

import uuid

import pytest

from dq_assets.model.outcomes import Changes
from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.lab import label, stamp
from dq_assets_tests.support.servers import PASSWORD, PgBouncer
from dq_assets_tests.support.versions import COLUMNS, ROWS, fill, load, sync, uses_versions, xmin

pytestmark = [pytest.mark.on("postgres"), pytest.mark.slow]

PLAIN = (f"CREATE TABLE t ({COLUMNS})", fill())
PARTITIONED = (
    f"CREATE TABLE t ({COLUMNS}) PARTITION BY RANGE (id)",
    "CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (11)",
    "CREATE TABLE high PARTITION OF t FOR VALUES FROM (11) TO (999)",
    fill(),
)
INHERITED = (*PLAIN, "CREATE TABLE low () INHERITS (t)", fill("low", 501, 510))
DETACH = "ALTER TABLE t DETACH PARTITION low"
ATTACH = "ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (11)"
MOOD = "CREATE TYPE mood AS ENUM ('sad', 'fine')"
MOODS = "CASE WHEN id < 4 THEN 'sad' ELSE 'fine' END"
RENAME_LABEL = "ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'"


def swap(rename, one="a", other="b", spare="spare"):
    return "; ".join(rename.format(*pair) for pair in [(one, spare), (other, one), (spare, other)])


def swap_columns(table):
    return swap(f"ALTER TABLE {table} RENAME {{}} TO {{}}")


def add_again(table):
    return f"ALTER TABLE {table} DROP a; ALTER TABLE {table} ADD a text DEFAULT 'new'"


def log_in_with(lab, *grants, **source):
    name = f"role_{uuid.uuid4().hex[:8]}"
    lab.db.run(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    lab.db.run(*(f"GRANT {grant} TO {name}" for grant in grants))
    lab.save(sources={"shop": {"url": lab.db.url.replace("//dq:", f"//{name}:"), **source}})


def assert_reads_only_written_rows(lab, first_day=1):
    for day in (first_day, first_day + 1):
        lab.db.run(f"UPDATE t SET a = 'day {day}' WHERE id IN (2, 200, 399)")
        assert sync(lab, day) == 3


@pytest.mark.both_warehouses
@pytest.mark.parametrize("table", [PLAIN, PARTITIONED, INHERITED], ids=["plain", "parts", "heirs"])
def test_a_day_without_changed_at_reads_only_the_written_rows(lab, large_tables, table):
    assert load(lab, *table) >= ROWS
    assert_reads_only_written_rows(lab)
    assert sync(lab, 3) == 0
    lab.db.run("DELETE FROM t WHERE id = 7", "UPDATE t SET id = 900 WHERE id = 8")
    assert sync(lab, 4) == 1


def test_an_update_that_changes_no_value_is_no_change(lab, small_and_large_tables):
    load(lab)
    for day, rows in enumerate(["id < 9", "TRUE"], 1):
        lab.db.run(f"UPDATE t SET a = a WHERE {rows}")
        assert {outcome.changes for outcome in lab.sync("t", day)} == {Changes()}


UNWRITTEN = {  # the table, and a change to its values that leaves its rows' `xmin` as it is
    "column added again": (PLAIN, add_again("t")),
    "columns swapped": (PLAIN, swap_columns("t")),
    "partition's column added again": (PARTITIONED, DETACH, add_again("low"), ATTACH),
    "partition's columns swapped": (PARTITIONED, DETACH, swap_columns("low"), ATTACH),
    "heir's columns swapped": (
        INHERITED,
        "ALTER TABLE low NO INHERIT t",
        swap_columns("low"),
        "ALTER TABLE low INHERIT t",
    ),
    "partition detached": (PARTITIONED, DETACH),
    "table swapped with its twin": (
        (f"{PLAIN[0]}; CREATE TABLE twin ({COLUMNS}); {fill()}; {fill('twin', prefix='x')}",),
        swap("ALTER TABLE {} RENAME TO {}", "t", "twin"),
    ),
}


@pytest.mark.parametrize("change", UNWRITTEN)
def test_a_change_of_the_catalog_alone_is_found(lab, small_and_large_tables, change):
    table, *statements = UNWRITTEN[change]
    load(lab, *table)
    before = xmin(lab.db, 20), lab.table("t__wide")
    lab.db.run(*statements)
    sync(lab, 1)
    assert uses_versions(lab)
    assert (xmin(lab.db, 20) == before[0], lab.table("t__wide") == before[1]) == (True, False)


def test_a_partition_that_arrives_amid_a_catch_up_and_is_then_altered(lab, large_tables):
    load(
        lab,
        *PARTITIONED,
        f"ALTER TABLE t ADD at_ date DEFAULT {stamp(1)}",
        DETACH,
        changed_at="at_",
    )
    lab.db.run(ATTACH)
    assert {outcome.verified for outcome in lab.sync("t", 2, through=label(1))} == {False}
    lab.db.run(DETACH, swap_columns("low"), ATTACH)
    for day in (2, 3):
        sync(lab, day)


def test_a_migration_that_is_redone_on_a_copy_of_the_database(lab, large_tables):
    server, name = PostgresDatabase(lab.db.server, "postgres"), lab.db.name
    lab.db.run(*PLAIN)
    server.run(f"CREATE DATABASE {name}_copy TEMPLATE {name}")
    load(lab, add_again("t"))
    server.run(f"DROP DATABASE {name} WITH (FORCE)", f"ALTER DATABASE {name}_copy RENAME TO {name}")
    lab.db.run(add_again("t").replace("'new'", "'newer'"))
    sync(lab, 1)


@pytest.mark.parametrize(
    ("statement", "read"),
    [
        (f"TRUNCATE t; {fill(prefix='x')}", ROWS),
        ("ALTER TABLE t ALTER a TYPE text USING upper(a)", ROWS),
        ("VACUUM FULL t", 0),
        ("VACUUM FREEZE t", 0),
        ("CLUSTER t USING t_pkey", 0),
    ],
    ids=["reload", "using", "full", "freeze", "cluster"],
)
def test_a_rewrite_is_read_only_if_it_can_change_values(lab, large_tables, statement, read):
    load(lab)
    lab.db.run(statement)
    assert min(sync(lab, 1), ROWS) == read
    assert_reads_only_written_rows(lab, 2)


@pytest.mark.parametrize("type_", ["mood", "feeling"])
def test_a_renamed_label_of_an_enum_is_found(lab, small_and_large_tables, type_):
    retype = f"ALTER TABLE t ALTER a TYPE {type_} USING ({MOODS})::mood"
    load(lab, *PLAIN, MOOD, "CREATE DOMAIN feeling AS mood", retype)
    lab.db.run(RENAME_LABEL)
    sync(lab, 1)
    assert (uses_versions(lab), (1, "blue") in lab.table("t__a")) == (True, True)


@pytest.mark.parametrize(
    ("value", "change"),
    [
        (f"ARRAY[({MOODS})::mood]", RENAME_LABEL),
        ("ROW(1, 2)::pair", "ALTER TYPE pair ADD ATTRIBUTE third int"),
    ],
    ids=["array", "composite"],
)
def test_a_change_of_a_type_within_a_value_is_found(lab, large_tables, value, change):
    table = f"CREATE TABLE t AS SELECT id, {value} AS a FROM generate_series(1, {ROWS}) id"
    lab.db.run(MOOD, "CREATE TYPE pair AS (x int, y int)", table)
    lab.declare_table("t", columns=["a"])
    lab.sync("t", 0)
    before = lab.table("t__a")
    lab.db.run(change)
    lab.sync("t", 1)
    assert lab.table("t__a") != before
    assert lab.dq("diff", day=1).exit_code == 0


def test_keys_that_swap_their_labels_swap_their_values(lab, small_and_large_tables):
    rows = "INSERT INTO t VALUES ('sad', 'x', 'x'), ('fine', 'y', 'y')"
    load(lab, MOOD, "CREATE TABLE t (id mood PRIMARY KEY, a text, b text)", rows)
    lab.db.run(swap("ALTER TYPE mood RENAME VALUE '{}' TO '{}'", "sad", "fine"))
    sync(lab, 1)


def test_money_is_digested_by_value(lab, large_tables):
    """Its scale follows `lc_monetary`, and a test cannot count on a second locale."""
    lab.db.run(*PLAIN, "ALTER TABLE t ADD price money DEFAULT 12.34")
    lab.declare_table("t", columns=["a", "price", "b"])
    lab.sync("t", 0)
    assert lab.project().ledger()["t"].digest_version.endswith("by version and [2]")


def test_a_generated_column_follows_a_column_that_is_not_read(lab, large_tables):
    generated = "ALTER TABLE t ADD loud text GENERATED ALWAYS AS (upper(b)) STORED"
    load(lab, *PLAIN, generated, columns={"loud": None})
    lab.db.run("UPDATE t SET b = 'new' WHERE id = 5")
    assert sync(lab, 1) == 1


@pytest.mark.parametrize("name", ["a", "marked"])
def test_sql_and_where_follow_another_table(lab, small_and_large_tables, name):
    """A computed column may have the name of a stored one."""
    columns = {name: {"sql": "a || coalesce((SELECT mark FROM marks WHERE marks.id = t.id), '')"}}
    marks = "CREATE TABLE marks AS SELECT 1 AS id, '!' AS mark, 2 AS hidden"
    load(lab, *PLAIN, marks, columns=columns, where="id NOT IN (SELECT hidden FROM marks)")
    for day, change in enumerate(["mark = '?'", "hidden = 300", "id = 9"], 1):
        lab.db.run(f"UPDATE marks SET {change}")
        sync(lab, day)
    assert uses_versions(lab)


def test_sql_and_where_follow_the_clock(lab, small_and_large_tables):
    lab.db.run(*PLAIN, "ALTER TABLE t ADD due timestamptz")
    lab.declare_table("t", columns={"seen": {"sql": "now()"}})
    lab.declare_table("overdue", columns=["a"], where="due < now()", **{"from": "t"})
    lab.db.run("UPDATE t SET due = CASE id WHEN 1 THEN now() + '1.5 s' ELSE now() END")
    lab.sync("*", 0)
    lab.db.run("SELECT pg_sleep_until(max(due)) FROM t")
    changes = {outcome.element: outcome.changes for outcome in lab.sync("*", 1)}
    assert (changes["t__seen"].updated, len(lab.table("overdue__a"))) == (ROWS, ROWS)


@pytest.mark.parametrize("filter_", ["where", "policy"])
@pytest.mark.parametrize(
    "index", ["(id, era)", "(id) WHERE era = 1", "(id, (era + 1))"], ids=["wider", "partial", "sql"]
)
def test_a_filter_that_turns_to_another_row_of_a_key_is_followed(lab, large_tables, filter_, index):
    """One transaction wrote both rows of each key, so they have the same version."""
    current = "era = (SELECT era FROM present)"
    lab.db.run(
        "CREATE TABLE t (id int NOT NULL, a text, b text, era int NOT NULL DEFAULT 1)",
        f"{fill()}; INSERT INTO t SELECT id, 'later', b, 2 FROM t",
        f"CREATE UNIQUE INDEX ON t {index}; CREATE TABLE present AS SELECT 1 AS era",
    )
    spec = {"where": current} if filter_ == "where" else {}
    if filter_ == "policy":
        lab.db.run(
            f"ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING ({current})"
        )
        log_in_with(lab, "SELECT ON t, present", row_security=True)
    lab.declare_table("t", columns={"a": None}, **spec)
    for day in (0, 1):
        lab.db.run(f"UPDATE present SET era = {day + 1}")
        sync(lab, day, f"SELECT id, a FROM t WHERE {current}")


def test_a_policy_that_changes_is_followed_by_versions(lab, large_tables):
    lab.db.run(
        *PLAIN, "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (false)"
    )
    log_in_with(lab, "SELECT ON t", row_security=True)
    lab.declare_table("t", columns={"a": None})
    for day in (0, 1):
        lab.db.run(f"ALTER POLICY p ON t USING (id <> {day + 1})")
        sync(lab, day, f"SELECT id, a FROM t WHERE id <> {day + 1}")
    assert uses_versions(lab)


def test_a_transaction_that_is_open_across_a_snapshot_lands_when_it_commits(lab, large_tables):
    """It has more subtransactions than the 64 that a snapshot lists."""
    load(lab)
    with lab.db.connect() as writer, writer.transaction():
        for id_ in range(1, 71):
            with writer.transaction(force_rollback=id_ == 5):
                writer.execute(f"UPDATE t SET a = 'late' WHERE id = {id_}")
        lab.db.run("UPDATE t SET a = 'early' WHERE id = 300")
        assert sync(lab, 1) == 1
    assert sync(lab, 2) == 69 + 1  # the early row is newer than the open transaction
    assert sync(lab, 3) == 0


def test_a_view_is_digested_by_value(lab, large_tables):
    """This one even has columns with the names of the system's."""
    view = "CREATE VIEW v AS SELECT xmin, tableoid, id, {} AS a, b FROM t"
    load(lab, *PLAIN, view.format("a"), **{"from": "v"})
    lab.db.run(view.replace("CREATE", "CREATE OR REPLACE").format("nullif(a, 'a5')"))
    assert (sync(lab, 1) < ROWS / 4, uses_versions(lab)) == (True, False)


@pytest.mark.parametrize("how", ["", "CONCURRENTLY"])
def test_a_materialized_view_is_followed_through_a_refresh(lab, large_tables, how):
    view = "CREATE MATERIALIZED VIEW v AS TABLE t; CREATE UNIQUE INDEX ON v (id)"
    load(lab, *PLAIN, view, **{"from": "v"})
    lab.db.run("UPDATE t SET a = 'new' WHERE id = 5", f"REFRESH MATERIALIZED VIEW {how} v")
    assert min(sync(lab, 1), ROWS) == (1 if how else ROWS)


def test_a_table_with_a_foreign_partition_is_digested_by_value(lab, large_tables):
    file = lab.db.server.folder / f"{lab.db.name}.csv"
    load(
        lab,
        *(statement.replace(" PRIMARY KEY", "") for statement in PARTITIONED),
        f"COPY (SELECT 1000, 'old', 'old') TO '{file}'",
        "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw",
        f"CREATE FOREIGN TABLE far PARTITION OF t DEFAULT SERVER files OPTIONS (filename '{file}')",
    )
    lab.db.run(f"COPY (SELECT 1000, 'new', 'new') TO '{file}'")
    sync(lab, 1)
    assert not uses_versions(lab)


def test_a_table_that_raises_an_internal_error_for_xmin_is_digested_by_value(lab, large_tables):
    """A policy imitates a compressed table of TimescaleDB, which raises this while planning."""
    lab.db.run(
        *PLAIN,
        """
        CREATE FUNCTION decompress() RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            IF current_query() ~ 'xmin' THEN
                RAISE 'transparent decompression only supports tableoid system column'
                USING ERRCODE = 'XX000';
            END IF;
            RETURN true;
        END $$
        """,
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY every ON t USING (decompress())",
    )
    log_in_with(lab, "SELECT ON t", row_security=True)
    load(lab, "ANALYZE t")
    lab.db.run("UPDATE t SET a = 'new' WHERE id = 5")
    assert (sync(lab, 1) < ROWS / 4, uses_versions(lab)) == (True, False)


@pytest.mark.parametrize("columns", ["id, a, b", "id, a, b, xmin"])
def test_grants_on_columns_alone_are_enough(lab, large_tables, columns):
    lab.db.run(*PLAIN)
    log_in_with(lab, f"SELECT ({columns}) ON t")
    load(lab, "ANALYZE t")
    lab.db.run("UPDATE t SET a = 'new' WHERE id = 5")
    assert (sync(lab, 1) < ROWS / 4, uses_versions(lab)) == (True, False)


def test_versions_need_no_more_than_select_on_the_parent(lab, large_tables):
    lab.db.run(*PARTITIONED)
    log_in_with(lab, "SELECT ON t")
    load(lab, "ANALYZE t", where="id <> 9")
    assert_reads_only_written_rows(lab)


def test_versions_work_behind_a_pooler(lab, large_tables, postgres, request):
    pooler = PgBouncer(postgres, 3)
    request.addfinalizer(pooler.remove)
    lab.save(sources={"shop": PostgresDatabase(pooler.start(), lab.db.name).url})
    load(lab)
    assert_reads_only_written_rows(lab)
