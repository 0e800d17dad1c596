"""JSON, arrays and composite values land as JSON, exactly, and a schema judges the document."""

import json
import sqlite3
from decimal import Decimal

import duckdb
import jsonschema_rs
import pytest

from dq_assets import Failed
from dq_assets.model.outcomes import Changes
from dq_assets_tests.support.databases import PostgresDatabase

pytestmark = [pytest.mark.usefixtures("large_tables"), pytest.mark.slow, pytest.mark.slow]

PRECISE = '{"n": [0.12345678901234567890123, 123456789012345678901234567890]}'
NESTED = {
    "postgres": {
        f"'{PRECISE}'::json": PRECISE,
        f"'{PRECISE}'::jsonb": PRECISE,
        f"ARRAY['{PRECISE}'::json]": f"[{PRECISE}]",
        "'null'::jsonb": "null",
        "ARRAY[[1, NULL], [3, 9007199254740993]]": "[[1, null], [3, 9007199254740993]]",
        "'{}'::text[]": "[]",
        "ARRAY[0.1::float8 + 0.2, 'NaN']": '[0.30000000000000004, "NaN"]',
        "ARRAY['glad'::mood]": '["glad"]',
        "ARRAY[timestamptz '2026-01-02 03:04Z']": '["2026-01-02T03:04:00+00:00"]',
        "ARRAY[interval '1 day']": '["1 day"]',
        "'a=>1, b=>NULL'::hstore": '{"a": "1", "b": null}',
        "ROW(NULL, NULL)::pair": '{"a": null, "b": null}',
        "ARRAY[ROW(1, 2)::pair]": '[{"a": 1, "b": 2}]',
        "'{x}'::tags": '["x"]',
        "ROW(1, NULL)::checked_pair": '{"a": 1, "b": null}',
    },
    "duckdb": {
        f"'{PRECISE}'::JSON": PRECISE,
        f"['{PRECISE}'::JSON, NULL]": f"[{PRECISE}, null]",
        f"{{'it''s': '{PRECISE}'::JSON, b: []::JSON[]}}": f'{{"it\'s": {PRECISE}, "b": []}}',
        f"MAP {{'\"': ['{PRECISE}'::JSON]}}": f'{{"\\"": [{PRECISE}]}}',
        f"union_value(j := '{PRECISE}'::JSON)::UNION(n INT, j JSON)": f'{{"j": {PRECISE}}}',
        "{v: 1.234567890123456789012::VARIANT}": '{"v": 1.234567890123456789012}',
        f"(1, '{PRECISE}'::JSON)": f"[1, {PRECISE}]",
        "[12345678901234567.89012]": "[12345678901234567.89012]",
        f"[{2**127 - 1}::HUGEINT]": f"[{2**127 - 1}]",
        "[1, 2]::INT[2]": "[1, 2]",
        "{a: NULL::INT}": '{"a": null}',
        "MAP {1: 'a'}": '{"1": "a"}',
        "union_value(n := 1)::UNION(n INT, t TEXT)": '{"n": 1}',
    },
}


def exact(text):
    return json.loads(text, parse_float=Decimal)


def store(lab, *texts, **column):
    """The table `t`, whose JSON column `doc` has these texts."""
    escapes = {"'": "''", "\\": "\\\\"} if lab.db.engine == "mysql" else {"'": "''"}
    literals = (text.translate(str.maketrans(escapes)) for text in texts)
    rows = ", ".join(f"({n}, '{literal}')" for n, literal in enumerate(literals))
    unchecked = ["SET check_constraint_checks = 0"] if lab.db.engine == "mysql" else []
    lab.db.run("CREATE TABLE t (id INT, doc JSON)", *unchecked, f"INSERT INTO t VALUES {rows}")
    lab.declare_table("t", columns={"doc": column})


def landed(lab, name="t__doc"):
    return [text for (text,) in lab.sql(f"SELECT CAST(doc AS TEXT) FROM {name} ORDER BY id")]


@pytest.mark.both_warehouses
@pytest.mark.on("postgres", "duckdb")
def test_nested_values_land_as_json(lab):
    cases = NESTED[lab.db.engine]
    if lab.db.engine == "postgres":
        lab.db.run(
            "CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('glad'); "
            "CREATE TYPE pair AS (a int, b int); "
            "CREATE DOMAIN tags AS text[]; CREATE DOMAIN checked_pair AS pair"
        )
    values = ", ".join(f"{sql} AS v{n}" for n, sql in enumerate(cases))
    lab.db.run(f"CREATE TABLE t AS SELECT 1 AS id, {values}", "INSERT INTO t (id) VALUES (2)")
    lab.declare_table("t", columns=[f"v{n}" for n in range(len(cases))])
    lab.sync("t", 0)
    texts = ", ".join(f"CAST(v{n} AS TEXT)" for n in range(len(cases)))
    full, empty = lab.sql(f"SELECT {texts} FROM t__wide ORDER BY id")
    assert (list(map(exact, full)), set(empty)) == (list(map(exact, cases.values())), {None})
    assert {column.type for column in lab.project().ledger()["t"].source_columns[1:]} == {"JSON"}
    assert {(o.resync, o.changes) for o in lab.sync("t", 1)} == {(None, Changes())}


@pytest.mark.both_warehouses
@pytest.mark.on("postgres", "duckdb")
def test_a_query_may_return_documents(lab):
    store(lab, '{"a": 1}', '{"a": "x"}', "null")
    lab.db.run("""INSERT INTO t VALUES (0, '{"a": 1}'), (3, '1'), (3, '2'), (4, NULL)""")
    lab.attribute("SELECT id, doc FROM t", schema={"properties": {"a": {"type": "integer"}}})
    lab.attribute("SELECT id, ROW(id, doc) AS doc FROM t WHERE id = 1", "pair")
    lab.sync("pair", 0)
    lab.sync("value", 0)
    assert landed(lab, "value") == ['{"a": 1}', "null"]
    assert lab.letters() == [(1, {"a": "x"}), (3, 1), (3, 2)]
    assert list(map(exact, landed(lab, "pair"))) in (
        [[1, {"a": "x"}]],
        [{"f1": 1, "f2": {"a": "x"}}],
    )
    lab.db.run("""UPDATE t SET doc = '{"a": 2}' WHERE id < 2""")
    assert lab.sync("value", 1)[0].changes == Changes(inserted=1, updated=1)


@pytest.mark.on("mysql", "sqlite")
def test_a_query_still_gets_text_where_json_is_only_a_name_for_it(lab):
    store(lab, "{}")
    lab.attribute("SELECT id, doc FROM t", schema={"type": "string"})
    lab.declare_table("t", columns={"doc": {"sql": "lower(doc)"}})
    assert lab.sync("value", 0)[0].columns[-1].type == "TEXT"
    assert lab.sync("t", 0)[1].columns[-1].type == "TEXT"


@pytest.mark.both_warehouses
@pytest.mark.on("all")
def test_a_schema_judges_the_document(lab):
    schema = {"type": ["object", "null"], "properties": {"n": {"items": {"maximum": 1}}}}
    above = '{"n": [1.00000000000000000001]}'
    store(lab, '{"n": [1.0]}', "null", above, "[1]", "{ }", "[]", schema=schema, unset=["{}", "[]"])
    lab.sync("t", 0)
    assert landed(lab) == ['{"n": [1.0]}', "null"]
    letters = lab.sql("SELECT raw, errors FROM dead_letters ORDER BY raw")
    assert [raw for raw, _ in letters] == [f'{{"id": 2, "doc": {above}}}', '{"id": 3, "doc": [1]}']
    assert letters[0][1][0].startswith("doc.n.0: 1.00000000000000000001 is greater than")
    lab.db.run("""UPDATE t SET doc = '{"n": [0]}' WHERE id IN (0, 2)""")
    assert lab.sync("t", 1)[1].changes == Changes(inserted=1, updated=1)
    assert lab.dq("diff", day=1).exit_code == 0

    exported = json.loads(lab.dq("schema", "export", "t__doc").stdout)
    assert jsonschema_rs.is_valid(exported, {"id": 1, "doc": {"n": [0]}})
    assert not jsonschema_rs.is_valid(exported, {"id": 1, "doc": "text"})
    assert '"doc" JSON' in lab.dq("schema", "export", "t__doc", "--dialect", "postgres").stdout
    shown = json.loads(lab.dq("sql", "SELECT doc FROM t__doc WHERE id = 0", "--json").stdout)
    assert shown == [{"doc": '{"n": [0]}'}]

    [storage] = {entry.storage for entry in lab.project().ledger().values()}
    lab.sql(f"UPDATE _dq.{storage} SET doc = '[7]' WHERE id = 0", write=True)
    assert [result.different for result in lab.project(1).diff()] == [0, 1]


STORABLE = [r'"\u0000"', r'"\ud83d\ude42"', "[1e999]", '{"a": 1, "a": ",]"}', "[" * 200 + "]" * 200]
TOO_DEEP = "[" * 201 + "]" * 201
UNSTORABLE = {
    "postgres": [r'"\ud800"', r'["\udc00", 1e999]', TOO_DEEP],
    "duckdb": ["[NaN]", "-Infinity", "[1, ]", "[" * 50_000 + "]" * 50_000],
    "sqlite": ["", "{a: 1}", "[1] [2]", r'"\ud800"', "NaN", TOO_DEEP],
    "mysql": ["[1.]", "oops", r'"\ud800"', TOO_DEEP],
}


@pytest.mark.both_warehouses
@pytest.mark.parametrize("engine", UNSTORABLE)
def test_an_awkward_document_lands_exactly_or_is_a_dead_letter(lab, engine):
    store(lab, *UNSTORABLE[engine], *STORABLE)
    lab.sync("t", 0)
    assert landed(lab) == STORABLE
    assert [text for _, text in lab.letters()] == UNSTORABLE[engine]
    assert lab.dq("diff", day=0).exit_code == 0


def test_sqlite_documents_that_are_stored_as_numbers_or_bytes(lab):
    store(lab, "7", "0.5")
    lab.db.run("INSERT INTO t VALUES (2, CAST('[1]' AS BLOB)), (3, x'ff'), (4, 1e999)")
    lab.sync("t", 0)
    assert (landed(lab), lab.letters()) == (["7", "0.5", "[1]"], [(3, "/w=="), (4, "inf")])


def test_sqlites_binary_json_lands_if_this_sqlite_reads_it_and_is_a_letter_if_not(lab):
    lab.db.run("CREATE TABLE t (id INT, doc JSONB)", "INSERT INTO t VALUES (1, x'2b1337')")
    lab.declare_table("t", columns=["doc"])
    lab.sync("t", 0)
    expected = (["[7]"], 0) if sqlite3.sqlite_version_info >= (3, 45) else ([], 1)
    assert (landed(lab), len(lab.letters())) == expected


@pytest.mark.on("mysql")
def test_a_user_who_may_only_select_sees_mariadbs_json(lab):
    store(lab, "{}")
    user = f"reader_{lab.db.name}"
    lab.db.run(f"CREATE USER {user}@'127.0.0.1'", f"GRANT SELECT ON t TO {user}@'127.0.0.1'")
    lab.save(sources={"shop": f"mysql://{user}@{lab.db.url.rpartition('@')[2]}"})
    computed = {"built": "JSON_OBJECT('a', id)", "latin": "_latin1 'a' COLLATE latin1_bin"}
    lab.declare_table("t", columns={"doc": {}, **{n: {"sql": s} for n, s in computed.items()}})
    assert [o.columns[-1].type for o in lab.sync("t", 0)[1:]] == ["JSON", "JSON", "TEXT"]


@pytest.mark.on("all")
def test_a_document_is_no_id(lab):
    store(lab, "{}", link="t")
    lab.declare_table("by_doc", key=["id", "doc"], columns=[], **{"from": "t"})
    anchor, link = lab.attempt("t", 0)
    assert (anchor.rows, type(link)) == (1, Failed)
    for failure in (link.failure, lab.fail("by_doc", 0)):
        assert "'doc' has type json, and an id must be one atomic" in failure.cause.lower()


def test_documents_are_published_and_moved_as_they_are(lab, postgres):
    store(lab, PRECISE, "null", *STORABLE)
    lab.save(publish="copy.duckdb")
    lab.sync("t", 0)
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        published = copy.execute("SELECT doc FROM t__wide ORDER BY id").fetchall()
    assert [text for (text,) in published] == [PRECISE, "null", *STORABLE]
    lab.use_warehouse(PostgresDatabase(postgres))
    lab.project().move(lab.folder / "warehouse.duckdb")
    assert {(o.resync, o.changes) for o in lab.sync("t", 1)} == {(None, Changes())}
    assert landed(lab) == [PRECISE, "null", *STORABLE]
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        assert copy.execute("SELECT doc FROM t__wide ORDER BY id").fetchall() == published


def test_long_documents_get_zstandard_and_the_next_tables_short_texts_do_not(lab):
    lab.db.run(
        "CREATE TABLE t (id INT, doc JSON)",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200) "
        "INSERT INTO t SELECT i, json_quote(printf('%.*c', 9000 + i, 'x')) FROM n",
    )
    lab.declare_table("t", columns=["doc"])
    lab.attribute("SELECT id, 'a fairly short text ' || id AS v FROM t")
    with lab.project().driver_connection({}):  # keeps the file open from one sync to the next
        lab.sync("t", 0)
        lab.sync("value", 0)
    used = "SELECT DISTINCT compression FROM pragma_storage_info('{}') WHERE column_path = '[1]'"
    assert ("ZSTD",) in lab.sql(used.format(f"_dq.{lab.project().ledger()['t'].storage}"))
    assert lab.sql(used.format("value")) == [("DICT_FSST",)]
