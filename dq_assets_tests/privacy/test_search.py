"""The search that ends `dq forget`: it names what an erasure has left, and nothing else."""

from collections import Counter

import pytest

from dq_assets.privacy.erasure import elements, readers, records
from dq_assets.privacy.erasure.rows import Records, Subject
from dq_assets.privacy.erasure.search import search
from dq_assets_tests.support.manifests import declare_parts, part, send

pytestmark = pytest.mark.slow

SIGNUP = {"properties": {"id": {"type": "integer"}, "email": {"type": "string", "pattern": "@"}}}
PART = "a:master-data--Part:7"


def open_shop(lab):
    """Has every kind of table. Person 7 is deleted, and 7 is also an age, an order and a count."""
    people = ", ".join(f"({n}, 'p{n}@', 7, 'n{n}')" for n in range(1, 7))
    lab.db.run(
        "CREATE TABLE people (id INTEGER, email TEXT, age INTEGER, nick TEXT)",
        f"INSERT INTO people VALUES {people}, (7, 'p7@', 7, 'too long')",
        "CREATE TABLE orders (id INTEGER, person INTEGER, qty INTEGER)",
        "INSERT INTO orders VALUES (7, 1, 7), (8, 2, 7)",
    )
    columns = {"email": {"sensitive": True}, "age": None}
    nick = {"nick": {"schema": {"maxLength": 3}}}
    lab.declare_table("people", columns=columns | nick, history=True, min_valid=0)
    lab.declare_table("orders", columns={"person": {"link": "people"}, "qty": None}, history=True)
    lab.declare("attributes", "ages", anchor="people", query="SELECT id, age FROM people")
    lab.project(0).sync()
    lab.declare_table("people", columns=columns, history=True, min_valid=0)
    lab.project(1).sync()
    lab.db.run("DELETE FROM people WHERE id IN (6, 7)", "UPDATE orders SET qty = 1 WHERE id = 7")
    lab.project(2).sync()


def open_inboxes(lab):
    lab.feed(SIGNUP, "signups", key="id")
    query = "SELECT DISTINCT email FROM signups"
    lab.declare("anchors", "emails", source="warehouse", query=query, history=True)
    signups = [{"id": n, "email": f"s{n}@"} for n in range(1, 8)]
    lab.drop("a.jsonl", [*signups, {"id": 7, "email": "bad"}, {"id": 8, "email": "7"}], "signups")
    declare_parts(lab)
    lab.ingest(2)
    send(lab, {"MasterData": [part(PART), part("a:master-data--Part:8")]}, 2)
    lab.project(2).sync()


def findings(lab, name="people"):
    project = lab.project(2)
    subject = Subject({"people": {("7",)}})
    if name != "people":
        key = PART if name == "wells" else "7"
        subject = Subject({}, Records(project.config.intakes[name], ["id"], {(key,)}))
    with project.warehouse.read() as session:
        return search(session, project.config, subject)


@pytest.mark.both_warehouses
def test_every_table_is_understood_and_a_small_key_raises_no_false_alarm(lab):
    lab.save(publish=None if lab.warehouse else "copy.duckdb", lake="lake")
    open_shop(lab)
    open_inboxes(lab)
    assert set(findings(lab, "signups").found) == {"signups", "dead_letters"}
    assert set(findings(lab, "wells").found) == {"wells", "_dq.versions"}
    for name, key in (("people", 7), ("signups", 7), ("wells", PART)):
        done = lab.dq("forget", name, key, day=2)
        left = findings(lab, name)
        assert (left.found, left.unsearched, left.foreign) == ({}, {}, set()), done.output
    assert lab.sql("SELECT count(*) FROM orders__history WHERE id = 7") == [(2,)]
    lab.sql("CREATE TABLE _dq.later AS SELECT 1 AS n; CREATE TABLE mine AS SELECT 7 AS id", True)
    assert (set(findings(lab).unsearched), findings(lab).foreign) == ({"_dq.later"}, {"mine"})
    done = lab.dq("forget", "people", 7, day=2)
    assert (done.exit_code, "_dq.later" in done.stdout) == (3, True)


def nothing(*arguments):
    return Counter()


def keeping(table):
    """Replaces `delete`, and leaves one table as it is."""
    delete = elements.delete
    return lambda session, name, where: 0 if table in name else delete(session, name, where)


@pytest.mark.parametrize(
    ("name", "module", "step", "replacement", "tables"),
    [
        ("people", elements, "erase_versions", nothing, {"people__history"}),
        (
            "people",
            elements,
            "compact_digests",
            nothing,
            {"_dq.digests__people", "_dq.digests__ages"},
        ),
        ("people", elements, "delete", keeping("people__nick"), {"people__nick"}),
        ("people", elements, "delete", keeping("dead_letters"), {"dead_letters"}),
        ("people", elements, "delete", keeping("dead_rows"), {"_dq.dead_rows"}),
        ("signups", records, "delete", keeping("signups"), {"signups"}),
        ("signups", records, "_empty_letters", lambda *_, **__: None, {"dead_letters"}),
        ("signups", readers, "compact_digests", nothing, {"_dq.digests__emails"}),
        ("signups", readers, "erase_versions", nothing, {"emails__history"}),
        ("wells", records, "delete", keeping("_dq.versions"), {"_dq.versions"}),
    ],
)
def test_a_step_that_does_nothing_is_found_out(
    lab, large_tables, monkeypatch, name, module, step, replacement, tables
):
    (open_shop if name == "people" else open_inboxes)(lab)
    monkeypatch.setattr(module, step, replacement)
    done = lab.dq("forget", name, PART if name == "wells" else 7, day=2)
    left = findings(lab, name)
    assert ({*left.found, *left.unsearched}, done.exit_code) == (tables, 3), done.output
    assert all(table in done.stdout for table in tables)


def test_a_key_that_is_part_of_another_tables_key_leaves_its_digests(lab):
    lab.db.run(
        "CREATE TABLE people AS SELECT 'ann@' AS email UNION SELECT 'bob@'",
        "CREATE TABLE lists AS SELECT 'news' AS list, email FROM people",
    )
    lab.declare_table("people", key="email")
    lab.declare_table("lists", key=["list", "email"], columns={"email": {"link": "people"}})
    lab.project(0).sync()
    lab.db.run(*(f"DELETE FROM {table} WHERE email = 'ann@'" for table in ("people", "lists")))
    lab.project(1).forget("people", "ann@")
    assert lab.sql("SELECT key, key1 FROM _dq.digests__lists") == [("news", "bob@")]
