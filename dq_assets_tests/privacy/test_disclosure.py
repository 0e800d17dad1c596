"""A rejected value reaches the operator, and no alert, metric or published file."""

import json
import random
import string

import duckdb
import pytest

from dq_assets.sync import step
from dq_assets_tests.support.lab import label

pytestmark = pytest.mark.slow

CASTS = {  # each quotes the value in its error
    "postgres": "CAST(v AS INT)",
    "mysql": "refuse(v)",
    "sqlite": "json_extract('{}', v)",
    "duckdb": "CAST(v AS INT)",
}
PART = {
    "required": ["name"],
    "properties": {"made_of": {"items": {"type": "string", "x-reference": True}}},
}
RECORD = {
    "type": "object",
    "required": ["num"],
    "properties": {
        "num": {"type": "integer"},
        "amount": {"type": "number"},
        "email": {"type": "string", "maxLength": 5},
        "tags": {"type": "object", "additionalProperties": {"type": "integer"}},
        "env": {"type": "string"},
    },
    "additionalProperties": False,
}


class Marks(dict):
    """A value of its own for each place where one is planted."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def __missing__(self, place):
        letters = "".join(self.random.choices(string.ascii_lowercase, k=12))
        return self.setdefault(place, f"zq{letters}")

    def found_in(self, text):
        return {place for place, mark in self.items() if mark in text.lower()}


def published_text(path):
    """Its bytes, and all its rows, since it compresses them."""
    with duckdb.connect(path, read_only=True) as copy:
        tables = copy.execute("SELECT table_schema, table_name FROM information_schema.tables")
        rows = [
            copy.execute(f'SELECT t::TEXT FROM "{schema}"."{name}" AS t').fetchall()
            for schema, name in tables.fetchall()
        ]
    return f"{rows} {path.read_bytes().decode('latin-1')}"


def look(lab, webhook, day):
    """What has left the warehouse so far, and what the operator is shown."""
    project = lab.project(day)
    project.notify()
    outside = [json.dumps(webhook.alerts), project.metrics(), published_text(lab.folder / "p.db")]
    shown = [lab.dq(*words, day=day).output for words in (["status"], ["dead-letters", "export"])]
    return " ".join(outside), " ".join(shown)


@pytest.mark.on("all")
@pytest.mark.both_warehouses
def test_no_value_of_an_invalid_row_leaves(lab, webhook, monkeypatch):
    marks = Marks(lab.db.engine)
    good = [f"('{n}', '{n}')" for n in range(25)]
    planted = {
        "pattern": ({"schema": {"pattern": "^[0-9]+$"}}, ["('1x', '{}')"]),
        "tail": ({"schema": {"enum": [str(n) for n in range(25)]}}, ["('1x', 'a: (b) ({})')"]),
        "of_key": ({"schema": {"maxLength": 2}}, ["('{}', 'long')"]),
        "no_id": ({}, ["(NULL, '{}')"]),
        "two_values": ({}, ["('{}', 'a')", "('{}', 'b')"]),
        "halted": ({"schema": {"maxLength": 2}, "on_invalid": "halt"}, ["('{0}', '{0}')"]),
        "shrunk": ({"schema": {"maxLength": 2}}, []),
        "cast_error": ({}, ["('1x', '{}')"]),
        "bug": ({}, []),
    }
    if lab.db.engine == "mysql":  # whose casts only warn
        signal = "SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = v"
        lab.db.run(f"CREATE FUNCTION refuse(v TEXT) RETURNS INT BEGIN {signal}; RETURN 1; END")
    lab.save(publish="p.db")
    lab.declare("anchors", "things", query="SELECT id FROM t_bug")
    for name, (spec, _) in planted.items():
        lab.db.run(f"CREATE TABLE t_{name} (id VARCHAR(40), v VARCHAR(40))")
        lab.db.run(f"INSERT INTO t_{name} VALUES {', '.join(good)}")
        value = f"CASE WHEN id = '1x' THEN {CASTS[lab.db.engine]} ELSE 1 END"
        query = f"SELECT id, {value if name == 'cast_error' else 'v'} AS v FROM t_{name}"
        lab.attribute(query, name, **spec)
    lab.declare("anchors", "bad_ids", query="SELECT id FROM t_of_key", schema={"maxLength": 2})
    lab.link("SELECT id, v FROM t_two_values", "1:1")
    lab.project(0).sync()

    for name, (_, rows) in planted.items():
        lab.db.run(*(f"INSERT INTO t_{name} VALUES {row.format(marks[name])}" for row in rows))
    lab.db.run(f"UPDATE t_shrunk SET v = '{marks['shrunk']}'")
    run = step.carry_out

    def run_with_a_bug(plan, *given):
        return int(marks["bug"]) if plan.element.name == "bug" else run(plan, *given)

    with monkeypatch.context() as patch:
        patch.setattr(step, "carry_out", run_with_a_bug)
        lab.project(1).sync()
    outside, shown = look(lab, webhook, 1)
    assert marks.found_in(shown) == marks.keys()
    assert marks.found_in(outside) == set()
    assert "the rule `maxLength`" in json.dumps(webhook.alerts)

    for name in planted:  # the recoveries repeat what the trouble was
        lab.db.run(f"DELETE FROM t_{name}", f"INSERT INTO t_{name} VALUES {', '.join(good)}")
    lab.project(2).sync()
    outside, _ = look(lab, webhook, 2)
    assert "recovered" in webhook.titles[-1]
    assert marks.found_in(outside + str(lab.sql("SELECT d::TEXT FROM dead_letters AS d"))) == set()


@pytest.mark.on("all")
@pytest.mark.both_warehouses
def test_no_rejected_value_of_a_table_leaves(lab, webhook):
    marks, short = Marks(7), {"schema": {"maxLength": 2}}
    good = ", ".join(f"({n}, 'a', 'a', 'a', 'a', '1')" for n in range(25))
    names = ["invalid", "halted", "shrunk", "plain", "v"]
    lab.db.run(f"CREATE TABLE t (id INT, {', '.join(f'{name} VARCHAR(40)' for name in names)})")
    lab.db.run(f"INSERT INTO t VALUES {good}")
    columns = {"invalid": short, "halted": {**short, "on_invalid": "halt"}, "shrunk": short}
    if lab.db.engine != "mysql":  # whose casts only warn
        columns["code"] = {"sql": f"CASE WHEN v <> '1' THEN {CASTS[lab.db.engine]} ELSE 1 END"}
    lab.save(publish="p.db")
    lab.declare_table("t", columns={**columns, "plain": None}, ignore=["v"])
    lab.sync("t", 0)
    lab.db.run(
        f"UPDATE t SET invalid = '{marks['invalid']}', halted = '{marks['halted']}' WHERE id = 1",
        f"UPDATE t SET shrunk = '{marks['shrunk']}'",
        f"INSERT INTO t (id, plain) VALUES (NULL, '{marks['no key']}'), (3, '{marks['repeated']}')",
    )
    if "code" in columns:
        lab.db.run(f"UPDATE t SET v = '{marks['cast error']}' WHERE id = 2")
    lab.project(1).sync()
    outside, shown = look(lab, webhook, 1)
    assert marks.found_in(shown) == marks.keys()
    assert marks.found_in(outside) == set()
    assert "the rule `maxLength`" in json.dumps(webhook.alerts)

    lab.db.run("DELETE FROM t", f"INSERT INTO t VALUES {good}")
    lab.sync("t", 2)
    outside, _ = look(lab, webhook, 2)
    assert "recovered" in webhook.titles[-1]
    assert marks.found_in(outside + str(lab.sql("SELECT d::TEXT FROM dead_letters AS d"))) == set()


@pytest.mark.parametrize("warehouse", ["postgres"])
def test_no_value_that_the_warehouse_quotes_is_alerted(lab, webhook):
    marks = Marks(2)
    lab.items()
    lab.sync("*", 0)
    lab.sql("CREATE INDEX ON sku (CAST(substr(sku, 2) AS INT))", write=True)
    lab.db.run(f"UPDATE items SET sku = 'S{marks['sku']}' WHERE id = 1")
    assert marks.found_in(lab.fail("sku", 1).cause)
    lab.project(1).notify()
    assert (len(webhook.alerts), marks.found_in(json.dumps(webhook.alerts))) == (1, set())


def test_neither_an_orphan_nor_a_difference_is_quoted_in_an_alert(lab, webhook):
    marks = Marks(3)
    lab.declare("anchors", "things", query="SELECT 'a' AS id")
    lab.attribute(f"SELECT '{marks['orphan']}' AS id, '{marks['value']}' AS v")
    lab.sync("*", 0)
    lab.project(0).notify()
    lab.sql("UPDATE value SET v = 'other'", write=True)
    shown = lab.dq("diff", day=0).output + lab.dq("status", "--notify", day=0).output
    assert (len(webhook.alerts), marks.found_in(shown)) == (2, {"orphan", "value"})
    assert marks.found_in(json.dumps(webhook.alerts) + lab.project(0).metrics()) == set()


@pytest.mark.both_warehouses
@pytest.mark.parametrize("seed", [4, 5])
def test_no_value_of_an_invalid_record_or_file_leaves(lab, webhook, seed):
    marks = Marks(seed)
    lab.save(publish="p.db")
    lab.feed(RECORD, key="num", environment_field="env")
    lab.feed(RECORD, "halting", on_invalid="halt")
    (lab.folder / "schemas").mkdir()
    (lab.folder / "schemas/part.json").write_text(json.dumps(PART))
    lab.declare("manifests", "parts", path="inbox/parts/*", schemas="schemas")
    good = {"num": 1, "env": "production"}
    records = [
        good,
        good | {"email": marks["too long"]},
        good | {"num": marks["wrong type"]},
        good | {marks["unknown field"]: 1},
        good | {"tags": {marks["nested name"]: "x"}},
        good | {"env": marks["environment"]},
        {"env": "production", "email": marks["no key"]},
        [marks["no object"]],
    ]
    marks.random.shuffle(records)
    lines = [*map(json.dumps, records), f'{{"num": {marks["broken line"]}']
    lab.drop("a.jsonl", "\n".join(lines) + "\n")
    lab.drop("b.csv", f"num,env\n2,production\n3,production,{marks['ragged row']},x\n")
    lab.drop("c.csv", f"{marks['no header']},b\n1,2\n")
    marks["ambiguous"] = f"{marks.random.randrange(100, 999)},{marks.random.randrange(100, 999)}"
    lab.drop("d.csv", f"num\tamount\tenv\n4\t{marks['ambiguous']}\tproduction\n")
    lab.drop("e.json", f'[{{"num": 5, "env": "production"}}, {marks["broken array"]}')
    lab.drop("a.jsonl", [{"num": 1, "email": marks["halt"]}], "halting")
    lab.drop("sftp-login.txt", marks["stray file"], "elsewhere")
    manifests = [
        {"MasterData": [{"id": marks["record id"], "kind": "part"}]},
        {"MasterData": [{"id": "a", "kind": marks["kind"]}]},
        {"MasterData": [{"id": "b", "kind": "part", "name": "", "made_of": [marks["reference"]]}]},
        {"MasterData": [], marks["section"]: []},
    ]
    for number, manifest in enumerate([*map(json.dumps, manifests), marks["no manifest"]]):
        lab.drop(f"{number}.json", manifest, "parts")
    lab.ingest()
    project = lab.project(0)
    fix = lambda raw: raw.replace(marks["too long"], marks["replayed"])  # noqa: E731
    project.replay(project.dead_letters().export(), fix)
    outside, shown = look(lab, webhook, 0)
    assert marks.found_in(shown) == marks.keys()
    assert marks.found_in(outside) == set()
    assert len(webhook.alerts) >= 4

    project.dead_letters().dismiss()
    assert marks.found_in(look(lab, webhook, 0)[0]) == set()


@pytest.mark.both_warehouses
def test_the_published_letters_keep_their_rule_their_column_and_their_file(lab):
    lab.save(publish="p.db")
    lab.items(schema={"pattern": "[12]"})
    lab.feed()
    lab.drop("a.jsonl", [{"num": 1, "price": -1}])
    lab.ingest()
    lab.sync("sku", 0)
    with duckdb.connect(lab.folder / "p.db", read_only=True) as copy:
        letters = copy.sql("SELECT * EXCLUDE (id, received_at) FROM dead_letters ORDER BY name")
        assert "raw" not in letters.columns
        assert [(n, str(day), *rest) for n, day, *rest in letters.fetchall()] == [
            (
                "orders",
                label(1),
                "inbox/orders/a.jsonl:1",
                "invalid",
                ["price: the rule `minimum`"],
                "open",
            ),
            ("sku", label(0), None, "invalid", ["sku: the rule `pattern`"], "open"),
        ]
        assert copy.sql("SELECT open_dead_letters FROM _dq.ledger").fetchall() == [(1,)]


@pytest.mark.both_warehouses
@pytest.mark.parametrize("status", ["resolved", "dismissed"])
def test_the_letter_of_a_row_that_is_gone_keeps_no_value_until_it_returns(lab, status):
    lab.items(schema={"pattern": "[12]"})
    lab.sync("sku", 0)
    if status == "dismissed":
        lab.project(0).dead_letters().dismiss()
    letter = "SELECT origin, raw, errors, status FROM dead_letters"
    before = lab.sql(letter)
    lab.db.run("DELETE FROM items WHERE id = 3")
    lab.sync("sku", 1)
    assert lab.sql(letter) == [("", "{}", [], status)]
    lab.db.run("INSERT INTO items (id, sku) VALUES (3, 'S3')")
    lab.sync("sku", 2)
    assert lab.sql(letter) == before


@pytest.mark.on("postgres")
@pytest.mark.parametrize("cast", ["int", "regclass::int"])
def test_no_value_that_the_planner_meets_is_alerted(lab, webhook, cast):
    marks = Marks(6)
    lab.db.run(
        f"CREATE TABLE t AS SELECT 1 AS id, '{marks['setting']}' AS v",
        f"CREATE FUNCTION least_id() RETURNS int STABLE RETURN (SELECT v::{cast} FROM t)",
    )
    lab.declare("anchors", "ids", query="SELECT id FROM t WHERE id > least_id()")
    assert marks.found_in(lab.fail("ids", 0).cause)
    lab.project(0).notify()
    assert (len(webhook.alerts), marks.found_in(json.dumps(webhook.alerts))) == (1, set())
