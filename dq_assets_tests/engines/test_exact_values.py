"""Values that other tools round, cut or cast."""

from datetime import date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

from dq_assets.model.outcomes import Changes
from dq_assets_tests.support.databases import ENGINES
from dq_assets_tests.support.lab import ordered, stamp

pytestmark = [
    pytest.mark.both_warehouses,
    pytest.mark.usefixtures("large_tables"),
    pytest.mark.slow,
]
everywhere = pytest.mark.on("all")


def land(lab, column_type, *literals, **spec):
    """The values that land, and those that become dead letters, each in the order given."""
    rows = ", ".join(f"({n}, {literal})" for n, literal in enumerate(literals))
    lab.db.run(f"CREATE TABLE t (id INT, v {column_type})", f"INSERT INTO t VALUES {rows}")
    lab.attribute("SELECT id, v FROM t", **spec)
    lab.sync("value", 0)
    again = lab.sync("value", 1)[0]
    assert (again.resync, again.changes.inserted, again.changes.updated) == (None, 0, 0)
    return [v for _, v in lab.table("value")], [v for _, v in lab.letters()]


@everywhere
def test_large_integers_stay_exact_beside_a_null(lab):
    assert land(lab, "BIGINT", 9007199254740993, "NULL") == ([9007199254740993], [])


def test_a_whole_number_among_fractions_is_exact_or_a_dead_letter(lab):
    assert land(lab, "NUMERIC", 0.5, 7, 2**53 + 1, 2**60) == ([0.5, 7, 2**60], [2**53 + 1])


@pytest.mark.on("mysql", "duckdb")
def test_unsigned_64_bit_ids_stay_exact(lab):
    kind = "BIGINT UNSIGNED" if lab.db.engine == "mysql" else "UBIGINT"
    lab.db.run(f"CREATE TABLE t (id {kind})", f"INSERT INTO t VALUES ({2**64 - 1}), ({2**63})")
    lab.declare("anchors", "ids", query="SELECT id FROM t")
    lab.sync("ids", 0)
    assert lab.table("ids") == ordered([(2**64 - 1,), (2**63,)])


@pytest.mark.on("postgres", "mysql", "duckdb")
def test_decimals_stay_exact(lab):
    kept, dead = land(lab, "DECIMAL(30,5)", "0.00042", "12345678901234567.89")
    assert (kept, dead) == ([Decimal("0.00042"), Decimal("12345678901234567.89")], [])


@pytest.mark.on("postgres")
def test_an_unconstrained_numeric_is_exact_or_a_dead_letter(lab):
    literals = ["0.00042", "12345678901234567.89", "1e30", "'NaN'", 2**128 + 1, "1 / 3e5"]
    kept, dead = land(lab, "numeric", *literals, "2." + "0" * 60)
    assert kept == [Decimal("0.00042"), Decimal("12345678901234567.89"), 10**30, 2]
    assert dead == ["NaN", str(2**128 + 1), "0.000003333333333333333333"]


@pytest.mark.on("postgres")
def test_an_ordinary_average_lands(lab):
    assert land(lab, "numeric", "1 / 7.0") == ([Decimal("0.14285714285714285714")], [])


@pytest.mark.on("postgres", "duckdb")
def test_a_query_runs_in_its_sources_zone(lab):
    lab.db.run("CREATE TABLE t AS SELECT 1 AS id, TIMESTAMPTZ '2026-03-01 20:00-08' AS v")
    lab.save(sources={"shop": {"url": lab.db.url, "timezone": "America/Los_Angeles"}})
    lab.attribute("SELECT id, v::date AS day FROM t", "local_day")
    lab.attribute("SELECT id, v FROM t")
    lab.sync("*", 0)
    assert lab.table("local_day") == [(1, date(2026, 3, 1))]
    assert lab.table("value")[0][1].isoformat() == "2026-03-02T04:00:00+00:00"


@pytest.mark.on("postgres")
def test_our_filters_do_not_expose_a_cast_to_rows_that_the_query_leaves_out(lab):
    lab.db.run(
        "CREATE TABLE kinds AS SELECT 1 AS kind, 'weight' AS name UNION SELECT 2, 'colour'",
        "CREATE TABLE facts AS SELECT n::text AS id, 1 AS kind, n::text AS v, now() AS at_ "
        "FROM generate_series(1, 500) AS n UNION ALL SELECT 'home', 2, 'red', now()",
    )
    query = "SELECT id::int, v::int FROM facts JOIN kinds USING (kind) WHERE name = 'weight'"
    lab.attribute(query, changed_at="at_")
    lab.sync("value", 0)
    lab.db.run("UPDATE facts SET at_ = '2026-04-01'", "DELETE FROM facts WHERE id = '7'")
    lab.sync("value", 2)
    assert lab.table("value") == ordered(lab.db.rows(query))


@pytest.mark.on("duckdb")
@pytest.mark.parametrize(
    "query", ["SELECT COLUMNS('^(id|sku)$') FROM items", "FROM items SELECT id, sku,"]
)
def test_duckdbs_own_forms_of_select_work_with_changed_at(lab, query):
    lab.items()
    lab.attribute(query, changed_at="at_")
    lab.sync("value", 0)
    lab.db.run("UPDATE items SET sku = 'NEW', at_ = '2026-04-27 12:00' WHERE id = 1")
    assert lab.sync("value", 1)[0].changes == Changes(updated=1)


@pytest.mark.on("postgres")
def test_long_texts_are_replaced_in_less_memory_than_they_take(lab):
    lab.db.run(
        "CREATE TABLE t AS SELECT n, repeat(md5(n::text), 500) FROM generate_series(1, 8000) n"
    )
    lab.save(memory_limit="150MB")
    lab.attribute("SELECT * FROM t")
    lab.sync("value", 0)
    lab.db.run("UPDATE t SET repeat = 'short' WHERE n = 1")
    assert lab.sync("value", 0, resync=True)[0].changes == Changes(updated=1)


@pytest.mark.on("mysql")
def test_a_decimal_wider_than_the_warehouses_is_exact_or_a_dead_letter(lab):
    kept, dead = land(lab, "DECIMAL(65,30)", "19.99", 10**30, "0." + "1" * 30)
    assert (kept, len(dead)) == ([Decimal("19.99"), 10**30], 1)


@pytest.mark.on("postgres")
def test_keys_that_are_equal_as_numbers_are_one_key(lab):
    lab.db.run("CREATE TABLE t (id numeric, v text)", "INSERT INTO t VALUES (1.0, 'a')")
    lab.attribute("SELECT id, v FROM t")
    lab.sync("value", 0)
    lab.db.run("INSERT INTO t VALUES (1.00, 'b')")
    lab.sync("value", 1)
    assert (lab.table("value"), len(lab.letters())) == ([], 2)


@everywhere
def test_an_integer_column_that_becomes_decimal_resyncs(lab):
    land(lab, "INTEGER", 1)
    lab.db.run(
        "DROP TABLE t", "CREATE TABLE t (id INT, v DECIMAL(5,1))", "INSERT INTO t VALUES (0, 2.6)"
    )
    assert lab.sync("value", 2)[0].resync == "its columns changed"
    assert str(lab.table("value")[0][1]) == "2.6"


@pytest.mark.on("postgres", "duckdb")
@pytest.mark.parametrize("kind", ["DATE", "TIMESTAMP", "TIMESTAMPTZ"])
def test_infinite_times_are_dead_letters(lab, kind):
    kept, dead = land(lab, kind, "'infinity'", "'-infinity'", "'2025-04-01 00:00:00+00'")
    assert (len(kept), str(kept[0])[:10], dead) == (1, "2025-04-01", ["infinity", "-infinity"])


@pytest.mark.on("mysql")
def test_zero_dates_are_dead_letters(lab):
    kept, dead = land(lab, "DATE", "'0000-00-00'", "'2025-04-00'", "'0000-01-01'", "'2025-04-01'")
    assert (kept, dead) == ([date(2025, 4, 1)], ["0000-00-00", "2025-04-00", "0000-01-01"])


AN_ID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
TYPES = [
    ("postgres", "uuid", f"'{AN_ID}'", UUID(AN_ID)),
    ("postgres", "mood", "'glad'", "glad"),
    ("postgres", "price", "1.5", Decimal("1.5")),
    ("postgres", "money", "'12.34'", Decimal("12.34")),
    ("postgres", "inet", "'10.0.0.1'", "10.0.0.1"),
    ("postgres", "char(8)", "'ab'", "ab"),
    ("postgres", "interval", "'1 month 2 days'", "1 mon 2 days"),
    ("postgres", "time", "'23:59:59.5'", time(23, 59, 59, 500000)),
    ("postgres", "boolean", "false", False),
    ("postgres", "bytea", "'\\x00ff'", b"\x00\xff"),
    ("postgres", "float8", "0.1::float8 + 0.2", 0.1 + 0.2),
    ("postgres", "numeric(5,-2)", "12300", 12300),
    ("postgres", "int4range", "'[1,5)'", "[1,5)"),
    ("mysql", "TINYINT(1)", "3", 3),
    ("mysql", "ENUM('sad', 'glad')", "'glad'", "glad"),
    ("mysql", "CHAR(8)", "'ab'", "ab"),
    ("mysql", "UUID", f"'{AN_ID}'", AN_ID),
    ("mysql", "BIT(9)", "b'100000001'", 257),
    ("mysql", "FLOAT", "16777216", 16777216.0),
    ("mysql", "FLOAT(9,2)", "0.25", 0.25),
    ("mysql", "INT(5) ZEROFILL", "42", 42),
    ("mysql", "DECIMAL(6,2) ZEROFILL", "4.2", Decimal("4.2")),
    ("mysql", "YEAR", "2026", 2026),
    ("mysql", "VARBINARY(4)", "x'00ff'", b"\x00\xff"),
    ("mysql", "TEXT CHARACTER SET latin1", "'é'", "é"),
    ("mysql", "TEXT COLLATE utf8mb4_bin", "'🙂'", "🙂"),
    (
        "mysql",
        "DATETIME(3)",
        "'2026-01-02 03:04:05.6'",
        datetime.fromisoformat("2026-01-02 03:04:05.6"),
    ),
    ("duckdb", "UUID", f"'{AN_ID}'", UUID(AN_ID)),
    ("duckdb", "ENUM('sad', 'glad')", "'glad'", "glad"),
    ("duckdb", "HUGEINT", 10**37, 10**37),
    ("duckdb", "UINTEGER", 2**32 - 1, 2**32 - 1),
    ("duckdb", "BLOB", "'\\x00\\xFF'", b"\x00\xff"),
    ("sqlite", "BLOB", "x'00ff'", b"\x00\xff"),
    ("sqlite", "NUMERIC(10,2)", "0.1 + 0.2", 0.1 + 0.2),
    ("sqlite", "NUMERIC", 9007199254740993, 9007199254740993),
    ("sqlite", "DATETIME", "'2026-01-02T03:04:05+02:00'", "2026-01-02T03:04:05+02:00"),
]


@pytest.mark.parametrize(("engine", "kind", "literal", "expected"), TYPES)
def test_a_value_lands_as_a_person_would_read_it(lab, kind, literal, expected):
    if lab.db.engine == "postgres":
        lab.db.run("CREATE TYPE mood AS ENUM ('sad', 'glad')", "CREATE DOMAIN price numeric(5,2)")
    assert land(lab, kind, literal) == ([expected], [])


INSTANT = datetime.fromisoformat("2026-01-02T01:04:05Z")
IN_TABLES = [
    *(case for case in TYPES if case[:2] != ("sqlite", "DATETIME")),
    ("sqlite", "DATETIME", "'2026-01-02T03:04:05+02:00'", INSTANT),
    ("mysql", "TIMESTAMP NULL", "FROM_UNIXTIME(1767315845)", INSTANT),
    ("mysql", "BIGINT UNSIGNED", 2**64 - 1, 2**64 - 1),
    ("duckdb", "UBIGINT", 2**64 - 1, 2**64 - 1),
    ("duckdb", "BOOLEAN", "true", True),
    ("duckdb", "INTERVAL", "'2 days'", "2 days"),
    ("postgres", "numeric", "1 / 7.0", Decimal("0.14285714285714285714")),
    *((e, "TIMESTAMPTZ", "'2026-01-02 01:04:05+00'", INSTANT) for e in ("postgres", "duckdb")),
    *((e, "DECIMAL(30,5)", "0.00042", Decimal("0.00042")) for e in ENGINES if e != "sqlite"),
    *((e, "BIGINT", 2**53 + 1, 2**53 + 1) for e in ENGINES),
    *((e, "FLOAT4", 0.25, 0.25) for e in ENGINES),
    *((e, "DATE", "'2026-01-02'", date(2026, 1, 2)) for e in ENGINES),
    *((e, "TIME", "'03:04:05'", time(3, 4, 5)) for e in ENGINES),
]


@pytest.mark.parametrize("engine", ENGINES)
def test_every_type_lands_in_a_table_as_a_value_and_as_part_of_a_key(lab, engine):
    kinds, literals, expected = zip(*(c[1:] for c in IN_TABLES if c[0] == engine), strict=True)
    names = [f"v{n}" for n in range(len(kinds))]
    if engine == "postgres":
        lab.db.run("CREATE TYPE mood AS ENUM ('sad', 'glad')", "CREATE DOMAIN price numeric(5,2)")
    declared, row = ", ".join(map("{} {}".format, names, kinds)), ", ".join(map(str, literals))
    lab.db.run(
        f"CREATE TABLE t (id INT, n INT, at_ {lab.timestamp}, {declared})",
        f"INSERT INTO t VALUES {', '.join(f'({n}, 0, NULL, {row})' for n in range(9))}",
        "INSERT INTO t (id) VALUES (9)",
    )
    lab.declare_table("t", columns=names)
    lab.declare_table("keyed", ["id", *names], columns=["n"], changed_at="at_", **{"from": "t"})
    lab.sync("*", 0)
    lab.db.run(f"UPDATE t SET n = 1, at_ = {stamp(1)} WHERE id = 1", "DELETE FROM t WHERE id = 2")
    assert {outcome.resync for outcome in lab.sync("*", 2)} == {None}
    ids = [0, 1, *range(3, 9)]
    unset = (9, *[None] * len(names), None)
    assert lab.table("t__wide") == [*((n, *expected, None) for n in ids), unset]
    assert lab.table("keyed__n") == [(n, *expected, int(n == 1)) for n in ids]
    assert lab.letters() == [unset]
    assert {result.faults for result in lab.project(2).diff()} == {0}


@pytest.mark.parametrize(
    ("engine", "literal"),
    [("mysql", "'a\\0b'"), ("sqlite", "'a' || char(0) || 'b'"), ("duckdb", "'a' || chr(0) || 'b'")],
)
def test_text_with_a_nul_byte_lands_whole(lab, literal):
    if lab.warehouse:  # PostgreSQL's text cannot hold it
        assert land(lab, "TEXT", literal) == ([], ["a\0b"])
        return
    assert land(lab, "TEXT", literal) == (["a\0b"], [])
    lab.db.run(f"UPDATE t SET v = {literal.replace('b', 'c')}")
    lab.sync("value", 2)
    assert lab.table("value") == [(0, "a\0c")]


@pytest.mark.parametrize(
    ("engine", "collation"),
    [
        ("postgres", '"en-US-x-icu"'),
        ("mysql", "utf8mb4_unicode_ci"),
        ("sqlite", "NOCASE"),
        ("duckdb", "NOCASE"),
    ],
)
def test_text_keys_are_told_apart_under_any_collation(lab, collation):
    lab.db.run(
        f"CREATE TABLE t (id VARCHAR(9) COLLATE {collation}, v INT, at_ {lab.timestamp})",
        "INSERT INTO t (id, v) VALUES ('a', 1), ('A', 2), ('B', 3), ('a-1', 4), ('_z', 5)",
    )
    lab.attribute("SELECT id, v FROM t", changed_at="at_")
    lab.sync("value", 0)
    lab.db.run("UPDATE t SET v = 9, at_ = '2026-04-27 12:00:00' WHERE v = 2")
    lab.db.run("DELETE FROM t WHERE v = 3")
    lab.sync("value", 2)
    assert lab.table("value") == [("A", 9), ("_z", 5), ("a", 1), ("a-1", 4)]


def test_what_is_no_integer_in_a_sqlite_integer_column_is_a_dead_letter(lab):
    assert land(lab, "INTEGER", "''", 5, 2.6, "x'00'") == ([5], ["", 2.6, "AA=="])


def test_sqlite_text_that_is_not_utf8_is_a_dead_letter(lab):
    kept, dead = land(lab, "TEXT", "CAST(x'e9' AS TEXT)", "'é'")
    assert (kept, len(dead)) == (["é"], 1)


@everywhere
@pytest.mark.parametrize("first", ["", "INSERT INTO t VALUES (1, NULL)"])
def test_text_lands_after_a_first_load_without_values(lab, first):
    lab.db.run("CREATE TABLE t (id INT, v VARCHAR(9))", first or "SELECT 1")
    lab.attribute("SELECT id, lower(v) AS v FROM t")
    lab.sync("value", 0)
    lab.db.run("INSERT INTO t VALUES (2, '007')")
    lab.sync("value", 1)
    assert lab.table("value") == [(2, "007")]


def test_a_renamed_sqlite_column_in_double_quotes_is_not_taken_for_a_word(lab):
    lab.items()
    lab.attribute('SELECT "id", "sku" FROM "items"')
    lab.sync("value", 0)
    lab.db.run("ALTER TABLE items RENAME COLUMN sku TO code")
    failure = lab.fail("value", 1)
    assert (failure.kind, failure.cause) == ("permanent", "the source says: no such column: sku.")


@everywhere
def test_formats_are_checked(lab):
    kept, dead = land(
        lab, "TEXT", "'soon'", "'2026-04-27T10:00:00Z'", schema={"format": "date-time"}
    )
    assert (kept, dead) == (["2026-04-27T10:00:00Z"], ["soon"])


@everywhere
@pytest.mark.parametrize("kind", ["DECIMAL(9,3)", "DOUBLE PRECISION", "FLOAT4"])
def test_multiples_are_validated_as_decimals(lab, kind):
    kept, dead = land(lab, kind, "19.99", "19.991", schema={"multipleOf": 0.01})
    assert ([round(float(value), 3) for value in kept], len(dead)) == ([19.99], 1)


@everywhere
def test_names_and_values_stay_text(lab):
    quote = "`" if lab.db.engine == "mysql" else '"'
    name = "it's $1; %s {x} --"
    lab.items(0)
    lab.db.run("INSERT INTO items VALUES (1, '''); DROP TABLE value; --', NULL)")
    lab.attribute(f"SELECT id, sku AS {quote}{name}{quote} FROM items", changed_at="at_")
    lab.sync("value", 0)
    assert lab.sql(f'SELECT "{name}" FROM value') == [("'); DROP TABLE value; --",)]
