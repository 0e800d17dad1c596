"""`sensitive: true` and `dq forget`."""

import json
import signal
import subprocess
import sys

import dagster as dg
import pytest

from dq_assets import build_definitions
from dq_assets.warehouse import ledger
from dq_assets_tests.support.manifests import declare_parts, part
from dq_assets_tests.support.runs import Sensors
from dq_assets_tests.support.traces import SECRET, traces

pytestmark = pytest.mark.slow

EMAIL = {"sensitive": True, "schema": {"pattern": "@"}}
PERSON = {"properties": {"id": {"type": "integer"}, "email": {"type": "string", "pattern": "@"}}}


@pytest.fixture
def shop(lab):
    lab.db.run("CREATE TABLE people (id INTEGER, email TEXT, age INTEGER)")
    rows = ", ".join(f"({n}, 'p{n}@example.com', {n})" for n in range(2, 30))
    lab.db.run(f"INSERT INTO people VALUES (1, '{SECRET}@example.com', 1), {rows}")
    lab.declare_table("people", columns={"email": EMAIL, "age": None}, history=True, min_valid=0.5)
    return lab


@pytest.mark.on("sqlite", "postgres")
def test_a_sensitive_value_shows_nowhere_but_in_its_table(shop):
    shop.project(0).sync()
    shop.db.run(f"INSERT INTO people VALUES (40, '{SECRET}', 1), (2, '{SECRET}@b', 2)")
    checks = {
        "all": {"query": "SELECT * FROM people__wide WHERE id = 1"},
        "computed": {"query": "SELECT id, lower(email) AS e FROM people__wide"},
        "failing": {"query": "SELECT id FROM people__wide WHERE CAST(email AS INT) > 0"},
        "renamed": {"query": "SELECT * FROM people__wide AS w(a, b)"},
        "rules": {"pandera": "checks.py:S"},
    }
    rule = (
        "pa.DataFrameSchema({'email': pa.Column(str, pa.Check.str_startswith('p'), nullable=True)})"
    )
    (shop.folder / "checks.py").write_text(f"import pandera.pandas as pa\nS = {rule}")
    shop.save(checks={name: {"asset": "people__wide", **spec} for name, spec in checks.items()})
    results = [shop.dq("sync", day=1), shop.dq("test", day=1), shop.dq("dead-letters", "export")]
    shop.sql(f"UPDATE {ledger.table_of(shop.project().ledger()['people'])} SET email = 'x'", True)
    results += [shop.dq("diff", day=1), shop.dq("dead-letters", "list")]
    columns = {"email": {**EMAIL, "on_invalid": "halt", "schema": {"maxLength": 3}}}
    columns["low"] = {"sql": "lower(Email)", "schema": {"maxLength": 2}}
    if shop.db.engine == "postgres":
        columns["number"] = {"sql": "CAST(email AS int)"}
    shop.declare_table("people", columns=columns)
    results += [shop.dq(*command, day=1) for command in (["plan"], ["--debug", "sync"], ["status"])]
    assert [result.output for result in results if SECRET in result.output] == []
    assert '{"id": 40, "email": "(sensitive)"}' in json.dumps(
        shop.sql("SELECT raw FROM dead_letters")
    ).replace("\\", "")
    assert "1   (sensitive)  1" in results[1].stdout
    assert traces(shop) == ["warehouse.duckdb"]


def test_marking_a_column_empties_its_letters_and_a_sensitive_key_hides_everywhere(shop):
    shop.declare_table("people", key="email", columns={"age": {"schema": {"minimum": 2}}})
    shop.project(0).sync()
    assert SECRET in str(shop.sql("SELECT * FROM dead_letters"))
    shop.declare_table(
        "people",
        key="email",
        columns={"age": {"schema": {"minimum": 2}}},
        sensitive=True,
        history=True,
    )
    shop.project(0).sync()
    assert SECRET not in str(shop.sql("SELECT * FROM dead_letters"))
    shop.db.run("DELETE FROM people WHERE id = 1")
    assert shop.project(1).forget("people", f"{SECRET}@example.com").erased == {
        "people__history": 1
    }
    assert traces(shop) == []


def test_a_sensitive_feeds_letters_keep_raw_and_show_nothing(lab):
    lab.feed(PERSON, sensitive=True)
    lab.drop("a.jsonl", [{"id": 1, "email": SECRET}])
    lab.drop("b.csv", f'id,email\n"1,234",{SECRET}é'.encode("cp1252"))
    (lab.folder / "fix.py").write_text("def mend(raw):\n    return int(raw)")
    shown = [lab.dq("ingest"), lab.dq("status"), lab.dq("dead-letters", "list")]
    exported = lab.dq("dead-letters", "export").stdout
    shown.append(lab.dq("replay", "-", "--fix", f"{lab.folder}/fix.py:mend", input=exported))
    assert ([r.output for r in shown if SECRET in r.output], SECRET in exported) == ([], True)
    assert "email: a sensitive value breaks a rule (pattern)" in shown[0].stdout


def test_after_forget_no_byte_of_any_file_has_the_value(shop):
    shop.save(publish="copy.duckdb")
    shop.feed(PERSON, "signups", key="id", sensitive=True)
    shop.declare("anchors", "signed", source="warehouse", query="SELECT id FROM signups")
    records = [
        {"id": 1, "email": f"{SECRET}@a"},
        {"id": 1, "email": SECRET},
        {"id": 2, "email": "@"},
    ]
    shop.drop("a.jsonl", records, "signups")
    shop.drop("b.csv", f"id,email\n1,{SECRET},extra\n3,@\n", "signups")
    (home := shop.folder / "home").mkdir()
    with dg.instance_for_test(temp_dir=str(home)) as instance:
        sensors = Sensors(build_definitions(shop.folder), instance)
        for email in (f"{SECRET}@b", SECRET, None):
            for name in ("dq_inbox", "dq_catch_up", "dq_watch"):
                sensors.tick_and_run(name)
            shop.db.run(
                f"UPDATE people SET email = {(email and repr(email)) or 'NULL'} WHERE id = 1"
            )
            shop.project().sync(verify=True)
        assert sensors.launch("dq_dead_letters").success
        shop.db.run("DELETE FROM people WHERE id = 1")
        assert traces(shop) == ["copy.duckdb", "warehouse.duckdb"]
        before = shop.table("people__history")
        dry = shop.dq("forget", "people", "1", "--dry-run").stdout
        assert "Would erase 2 rows from people__history" in dry
        assert shop.table("people__history") == before
        assert sensors.launch("dq_forget", name="people__email", keys=["1"]).success
        done = shop.dq("forget", "signups", "1").stdout
    assert "Erased 2 rows from dead_letters" in done
    assert "the files in the inbox" in done
    assert traces(shop) == []
    assert shop.table("people__history") == [row for row in before if row[0] != 1]
    assert shop.table("signed") == [(2,), (3,)]
    assert [result.faults for result in shop.project().diff()] == [0] * 4


@pytest.mark.both_warehouses
def test_a_row_that_the_source_still_has_loses_only_its_past(shop):
    shop.project(0).sync()
    shop.declare_table("people", columns=["age"], history=True)  # the old emails are left over
    shop.db.run("UPDATE people SET age = 0 WHERE id = 1")
    done = shop.project(1).forget("people", 1, 2)
    assert done.erased == {"people__email": 2, "people__history": 2}
    assert "Current rows stay in people, people__age" in str(done)
    assert shop.sql("SELECT age, email FROM people__history WHERE id <= 2 ORDER BY id") == [
        (0, None),
        (2, None),
    ]
    assert [o.resync for o in shop.project(2).sync()] == [None, None]


@pytest.mark.both_warehouses
def test_a_forgotten_record_does_not_come_back(lab):
    lab.feed(PERSON)
    records = [{"id": 1, "email": f"{SECRET}@a"}, {"id": 2, "email": "b@"}]
    lab.drop("a.jsonl", records)
    lab.ingest()
    assert "--field" in lab.dq("forget", "orders", "1").stderr
    assert lab.project(0).forget("orders", 1, field="id").erased == {"orders": 1}
    lab.sql("DROP TABLE orders", write=True)
    lab.drop("b.csv", f"id,email\n1,{SECRET},broken\n")
    assert "(of forgotten keys)" in " ".join(map(str, lab.ingest()))
    assert lab.records() == [(2, "b@")]
    assert lab.sql("SELECT origin, raw, status FROM dead_letters") == [
        ("inbox/orders/b.csv:2", "", "open")
    ]
    assert (
        lab.dq("forget", "orders", "1", "--field", "id", "--readmit").stdout
        == "Readmitted 1 key.\n"
    )
    lab.drop("c.jsonl", [{"id": 1, "email": "new@"}])
    lab.ingest()
    assert lab.records() == [(1, "new@"), (2, "b@")]


def test_a_manifests_record_loses_all_its_versions(lab):
    declare_parts(lab)
    first, other = part("a:master-data--Part:1"), part("a:master-data--Part:2")
    for number in range(3):
        manifest = {"MasterData": [first | {"note": f"{SECRET} {number}"}, other]}
        lab.drop(f"{number}.json", json.dumps(manifest), "wells")
        [ingested] = lab.ingest()
        if number == 1:
            assert lab.project(0).forget("wells", first["id"]).erased == {
                "wells": 1,
                "_dq.versions": 2,
            }
    assert "The only one is valid. Left out: 1 record with a forgotten key." in str(ingested)
    lab.drop("3.json", json.dumps({"MasterData": [first | {"name": [SECRET]}]}), "wells")
    [rejected] = lab.ingest()
    assert (rejected.outcome, first["id"] in repr(rejected)) == ("rejected", False)
    assert (lab.sql("SELECT id FROM wells"), traces(lab)) == ([(other["id"],)], [])


def test_a_key_of_two_columns_and_the_users_own_tables(lab):
    lab.db.run("CREATE TABLE s (id INTEGER, shop TEXT, n INTEGER)")
    lab.db.run(f"INSERT INTO s VALUES (1, '{SECRET}', 1), (1, 'b', 2)")
    lab.declare_table("s", key=["id", "shop"], columns=["n"], history=True)
    lab.project(0).sync()
    lab.sql("CREATE TABLE mine (a INT PRIMARY KEY); INSERT INTO mine VALUES (7)", write=True)
    lab.sql("CREATE VIEW v AS SELECT * FROM mine, s__wide", write=True)
    lab.db.run("DELETE FROM s WHERE n = 1")
    assert lab.dq("forget", "s", "1", day=1).exit_code == 2
    assert lab.dq("forget", "s", f"1,{SECRET}", day=1).exit_code == 0
    assert (lab.table("v"), traces(lab)) == ([(7, 1, "b", 2, None)], [])


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
@pytest.mark.parametrize(
    ("stored", "other", "typed"),
    [
        ("5::numeric(10,2)", "5.01", "005"),
        ("'\\x00ff'::bytea", "'\\x00'", "0x00FF"),
        ("timestamp '2020-01-02 03:04:05'", "'2020-01-02'", "2020-01-02T03:04:05"),
        ("timestamptz '2020-01-02 03:04Z'", "'2020-01-02'", "2020-01-02T04:04+01:00"),
    ],
)
def test_a_key_is_compared_by_its_type(lab, stored, other, typed):
    lab.db.run(f"CREATE TABLE s AS SELECT {stored} AS id, 1 AS n UNION SELECT {other}, 2")
    lab.declare_table("s", columns={"n": {"schema": {"minimum": 2}}}, history=True, min_valid=0)
    lab.project(0).sync()
    assert lab.project(0).forget("s", typed, dry_run=True).kept == {"s": 1, "dead_letters": 1}
    lab.db.run("DELETE FROM s WHERE n = 1")
    assert lab.project(1).forget("s", typed).erased["s__history"] == 1
    assert lab.sql("SELECT n FROM s__history") == [(2,)]
    assert lab.dq("forget", "s", "nonsense").exit_code == 2


def test_a_uuid_stays_forgotten_in_either_case(lab):
    key = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    lab.feed({"properties": {"id": {"type": "string"}}}, key="id")
    lab.drop("a.jsonl", [{"id": key}, {"id": "b"}])
    lab.ingest()
    assert lab.project(0).forget("orders", key.upper()).erased == {"orders": 1}
    lab.drop("b.jsonl", [{"id": key}, {"id": "c"}])
    lab.ingest()
    assert lab.records() == [("b",), ("c",)]


def test_other_records_broken_lines_stay_open_and_a_field_leads_to_the_key(lab):
    fields = PERSON["properties"] | {"n": {"type": "integer"}}
    lab.feed({"properties": fields}, key=["id", "n"])
    lines = ['{"id": 1, "n": 5, "email": "a@"}', f'{{"id": 1, "n": 5, "email": "{SECRET}"}}']
    lab.drop("a.jsonl", "\n".join([*lines, others := '{"id": 5, "n": 1,}']))
    lab.drop("b.csv", f"id,email,n\n1,{SECRET},5,extra\n2,b@,1\n")
    lab.ingest()
    lab.project(0).forget("orders", "a@", field="email")
    assert lab.sql("SELECT raw, status FROM dead_letters ORDER BY origin") == [
        ("", "dismissed"),
        (others, "open"),
        ("", "open"),
    ]


@pytest.mark.both_warehouses
def test_a_renamed_tables_history_is_erased_and_its_leftover_is_named(shop):
    shop.project(0).sync()
    shop.save(tables={"folk": {"from": "people", "key": "id", "columns": ["age"], "history": True}})
    shop.project(0).sync()
    shop.db.run("DELETE FROM people WHERE id = 1")
    done = shop.project(1).forget("folk", 1)
    assert (done.erased["folk__history"], done.erased["people__history"], done.kept) == (1, 1, {})
    assert SECRET not in str(shop.table("people__email"))
    done = shop.project(1).forget("people", 2)  # which no sync can reach
    assert (done.erased["people__history"], done.kept) == (1, {})
    assert "people__email, where a search still finds 1" in str(done)


@pytest.mark.both_warehouses
@pytest.mark.parametrize("before", [["code", "s"], ["s"]])
def test_after_a_change_of_key_only_that_persons_past_goes(lab, before):
    lab.db.run("CREATE TABLE t (id INTEGER, code INTEGER, s TEXT)")
    lab.db.run("INSERT INTO t VALUES (1, 2, 'theirs'), (2, 1, 'other')")
    lab.declare_table("t", columns=before, history=True)
    lab.project(0).sync()
    lab.declare_table("t", key="code", columns=["id", "s"], history=True)
    lab.project(1).sync()
    lab.db.run("DELETE FROM t WHERE code = 2")
    lab.project(2).forget("t", 2)
    assert lab.sql("SELECT s FROM t__history") == [("other",)] * 2


def test_a_copy_that_cannot_be_published_stops_no_erasure_and_is_named(shop):
    shop.project(0).sync()
    (shop.folder / "file").touch()
    shop.save(publish="file/copy.duckdb")
    shop.db.run("DELETE FROM people WHERE id = 1")
    done = shop.dq("forget", "people", "1", day=1)
    assert (done.exit_code, traces(shop)) == (3, []), done.output
    assert "Not reached: the published copy, for now" in done.stdout


KILLED = """
import os, sys
from dq_assets import Project
from dq_assets.engines.duckdb.session import DuckSession
run = DuckSession.run
def dying(self, sql, *values):
    run(self, sql, *values)
    if sql.startswith(sys.argv[2]):
        os.kill(os.getpid(), 9)
DuckSession.run = dying
Project(sys.argv[1]).forget("people", 1)
"""


@pytest.mark.parametrize("after", ['DELETE FROM "people__history"', "COPY FROM", "PRAGMA"])
def test_killed_midway_it_loses_nothing_else_and_can_be_run_again(shop, after):
    shop.project().sync()
    shop.db.run("DELETE FROM people WHERE id = 1")
    shop.project().sync(verify=True)
    others = [row for row in shop.table("people__history") if row[0] != 1]
    killed = subprocess.run([sys.executable, "-c", KILLED, shop.folder, after])
    assert killed.returncode == -signal.SIGKILL
    assert [row for row in shop.table("people__history") if row[0] != 1] == others
    shop.project().forget("people", 1)
    assert (shop.table("people__history"), traces(shop)) == (others, [])


def test_init_marks_what_looks_personal(lab):
    columns = "id INTEGER PRIMARY KEY, name TEXT, Email TEXT, email_verified BOOLEAN, city TEXT"
    lab.db.run(f"CREATE TABLE customers ({columns})", f"CREATE TABLE shops ({columns})")
    (lab.folder / "dq.yaml").unlink()
    lab.dq("init", "--from", lab.db.url)
    marked = [element.name for element in lab.project().elements() if element.sensitive]
    assert marked == ["customers__name", "customers__Email", "shops__Email"]


def test_a_file_that_no_feed_claims_keeps_no_forgotten_key(lab):
    lab.feed(PERSON, "signups", key="email")
    lab.drop("a.jsonl", [{"id": 1, "email": f"{SECRET}@example.com"}], "signups")
    lab.ingest()
    lab.project(0).forget("signups", f"{SECRET}@example.com")
    lab.drop("b.csv", f"id,email\n1,{SECRET}@example.com\n", "sign-ups")
    lab.drop("c.csv", "id,email\n2,other@example.com\n", "sign-ups")
    assert [file.outcome for file in lab.ingest(1)].count("no_schema") == 2
    assert lab.sql("SELECT count(*) FROM dead_letters WHERE raw LIKE '%other@%'") == [(1,)]
    assert traces(lab) == []
