"""The hashes of a table's rows and keys tell apart all that the table does, NULLs included."""

from collections import Counter
from itertools import combinations, product

import pytest

from dq_assets.batches.hashes import NULL_KEY_HASH, checksum_of
from dq_assets.model.ledger import Checksum
from dq_assets.model.outcomes import Changes
from dq_assets_tests.support.scans import open_scan

pytestmark = pytest.mark.slow

LONG = "x" * 600
TEXTS = ["", " ", "NULL", "null", "-", "a", "A", "aa", "1:a", "','", "\x01", LONG, f"{LONG}y"]
ALIKE = {  # to a careless hash
    "TEXT": ["'" + text.replace("'", "''") + "'" for text in TEXTS],
    "JSON": ["'null'", "'\"\"'", "'{}'", "'[]'", "'0'", "'\"0\"'"],
    "BIGINT": [0, 1, -1, 11, 2**32, 2**32 + 1, -(2**63) + 1],
    "DECIMAL(30,4)": [0, 1, -1, 10000, 0.0001, -0.0001],
    "DOUBLE PRECISION": [0, 1, -1, 0.1],
    "DATE": ["'1970-01-01'", "'1969-12-31'", "'2000-01-01'"],
}
PAIRS = [*((type_, type_) for type_ in ALIKE), ("INTEGER", "DECIMAL(30,4)")]


def fill(types, ids=(0, 1, -1)):
    """Statements for a table with every pair of values for each id, and the number of pairs."""
    values = [["NULL", *ALIKE.get(type_, [0, 1, -1])] for type_ in types]
    pairs = list(product(*values))
    rows = (f"({n}, {id_}, {a}, {b})" for n, ((a, b), id_) in enumerate(product(pairs, ids)))
    create = "CREATE TABLE t (n INT, id BIGINT, a {}, b {})".format(*types)
    return ["DROP TABLE IF EXISTS t", create, f"INSERT INTO t VALUES {', '.join(rows)}"], len(pairs)


def read(lab, name):
    with open_scan(*lab.project().elements(name)) as scan:
        batches, checksum = list(scan.all_rows()), scan.checksum()
    assert sum((checksum_of(b.digests) for b in batches), Checksum()) == checksum
    return [int(n) for b in batches for n in b.key_hashes], [
        int(n) for b in batches for n in b.digests
    ]


def assert_no_change_undoes_another(hashes, pairs):
    rows = [hashes[n : n + 3] for n in range(0, 3 * pairs, 3)]
    changes = Counter(
        abs(x - y) for a, b in combinations(rows, 2) for x, y in zip(a, b, strict=True)
    )
    assert 0 not in changes
    assert max(changes.values()) == 1, "one change undoes another"


@pytest.mark.on("all")
def test_no_change_of_a_rows_values_keeps_its_digest(lab):
    # A view has no row versions, so it is hashed by value.
    lab.declare_table("t", columns=["a", "b"], **{"from": "plain"})
    for types in PAIRS:
        statements, pairs = fill(types)
        lab.db.run("DROP VIEW IF EXISTS plain", *statements, "CREATE VIEW plain AS SELECT * FROM t")
        assert_no_change_undoes_another(read(lab, "t")[1], pairs)


@pytest.mark.on("all")
def test_each_key_of_several_columns_has_a_hash_of_its_own(lab):
    lab.declare_table("t", key=["id", "a", "b"], columns=[])
    for types in PAIRS:
        if "JSON" not in types:
            lab.db.run(*fill(types)[0])
            [(whole,)] = lab.db.rows("SELECT count(*) FROM t WHERE a IS NOT NULL AND b IS NOT NULL")
            hashes = [number for number in read(lab, "t")[0] if number != NULL_KEY_HASH]
            assert len(hashes) == len(set(hashes)) == whole


@pytest.mark.parametrize(
    ("engine", "first", "second"),
    [
        ("postgres", "1.0", "1.00"),
        ("postgres", "'0'::float8", "'-0'::float8"),
        ("postgres", "'a'::bpchar", "'a '::bpchar"),
        ("duckdb", "'0'::DOUBLE", "'-0'::DOUBLE"),
        ("duckdb", "'nan'::DOUBLE", "'-nan'::DOUBLE"),
        ("mysql", "0e0", "-0e0"),
        ("sqlite", "0.0", "-0.0"),
    ],
)
def test_keys_that_are_equal_in_the_warehouse_hash_alike(lab, first, second):
    lab.db.run(f"CREATE VIEW t AS SELECT 1 AS id, {first} AS part UNION ALL SELECT 1, {second}")
    lab.declare_table("t", key=["id", "part"], columns=[])
    one, other = read(lab, "t")[0]
    assert one == other


@pytest.mark.on("duckdb")
def test_duckdbs_own_collisions_do_not_reach_a_digest(lab):
    eighth = "'1234567' || chr(33 + i // 90) || '1234567' || chr(33 + i % 90) || '12345678'"
    lab.db.run(
        "CREATE TABLE t (id INT, a TEXT COLLATE NOCASE, b DOUBLE, c UUID, d HUGEINT)",
        f"INSERT INTO t (id, a) SELECT 1, {eighth} FROM (SELECT range::INT AS i FROM range(8100))",
        "INSERT INTO t (id, b) VALUES (1, '0'), (1, '-0')",
        f"INSERT INTO t (id, c) VALUES (1, '8{'0' * 31}'), (1, '7{'f' * 31}')",
        "INSERT INTO t (id, d) VALUES (1, 0), (1, -1)",
    )
    lab.declare_table("t", columns=list("abcd"))
    assert len(set(read(lab, "t")[1])) == 8106


@pytest.mark.both_warehouses
def test_no_change_of_a_stored_rows_values_keeps_its_hash(lab):
    lab.items()
    lab.sync("sku", 0)
    for types in PAIRS:
        statements, pairs = fill(types)
        lab.sql("; ".join(statements), write=True)
        with lab.project().warehouse.read() as session:
            ours = {name: session.common_type(type_) for name, type_ in session.columns_of("t")[1:]}
            hashes = session.rows(f"SELECT {session.row_hash(ours)} FROM t ORDER BY n")
        assert_no_change_undoes_another([number for (number,) in hashes], pairs)


@pytest.mark.on("mysql")
def test_values_as_long_as_the_servers_largest_packet_have_digests(lab, large_tables):
    size = 2**20
    lab.db.run(
        "CREATE TABLE t (id INT, a LONGTEXT, b LONGBLOB)",
        f"INSERT INTO t VALUES (1, REPEAT('''', {size}), REPEAT('b', {size + 9}))",
    )
    lab.declare_table("t", columns=["a", "b"])
    lab.attribute("SELECT id, a FROM t")
    [(limit,)] = lab.db.rows("SELECT @@global.max_allowed_packet")
    lab.db.run(f"SET GLOBAL max_allowed_packet = {size}")
    try:
        lab.sync("*", 0)
        lab.db.run(f"UPDATE t SET a = REPEAT('a', {size}), b = REVERSE(LEFT(b, {size + 8}))")
        changes = {outcome.element: outcome.changes for outcome in lab.sync("*", 1)}
    finally:
        lab.db.run(f"SET GLOBAL max_allowed_packet = {limit}")
    assert [changes[name] for name in ("t__a", "t__b", "value")] == [Changes(updated=1)] * 3


@pytest.mark.both_warehouses
def test_the_widest_table_has_a_row_hash(lab):
    lab.items()
    lab.sync("sku", 0)
    types = {f"c{n}": "TEXT" for n in range(1001)}
    row = ", ".join(f"CAST(NULL AS TEXT) AS {name}" for name in types)
    with lab.project().warehouse.read() as session:
        [(number,)] = session.rows(f"SELECT {session.row_hash(types)} FROM (SELECT {row}) AS t")
    assert isinstance(number, int)
