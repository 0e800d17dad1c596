"""What is computed from a sensitive column is sensitive, and so is what cannot be traced."""

import duckdb
import pytest

from dq_assets.privacy.lineage import ANY, is_sensitive, trace
from dq_assets_tests.support.traces import SECRET, traces

SCHEMA = {
    "people": ["id", "name", "email"],
    "main.people": ["id", "name", "email"],
    "pets": ["id", "kind"],
}

# Each query with its sensitive columns as `x`, and the others as `-`.
QUERIES = {
    "SELECT id, name, Email FROM people": "--x",
    "SELECT * FROM main.people": "--x",
    "SELECT * EXCLUDE (email) FROM people": "--",
    "SELECT * REPLACE (email AS name) FROM people": "-xx",
    "SELECT * RENAME (email AS mail) FROM people": "--x",
    "SELECT id, coalesce(email, name) AS name FROM people": "-x",
    "SELECT id, name FROM people UNION ALL SELECT id, email FROM people": "-x",
    "SELECT id, name FROM people UNION ALL BY NAME SELECT email AS name, id FROM people": "xx",
    "SELECT id, count(*) AS n FROM people WHERE email LIKE '%z%' GROUP BY id": "--",
    "SELECT kind, email AS id FROM people JOIN pets USING (id)": "-x",
    "SELECT lower(email) AS e, e || '!' AS name, id FROM people": "xx-",
    "SELECT name, id FROM (SELECT email, id FROM people) AS p(name, id)": "x-",
    "SELECT id, name FROM people AS p(id, email, name)": "xx",
    "WITH pets AS (SELECT id, email AS kind FROM people) SELECT * FROM pets": "-x",
    "WITH people AS (SELECT email AS name FROM people) SELECT name FROM people": "x",
    "WITH p(id, name) AS (SELECT email, id FROM people) SELECT id, name FROM p": "x-",
    "SELECT id, (SELECT max(email) FROM people) AS kind FROM pets": "-x",
    "SELECT id, (SELECT p.email) AS name FROM people AS p": "-x",
    "SELECT id, e FROM people, LATERAL (SELECT email AS e)": "-x",
    "SELECT id, part FROM people, unnest(string_split(email, '@')) AS parts(part)": "-x",
    "SELECT id, list_transform([email], lambda e: upper(e)) AS name FROM people": "-x",
    "SELECT id, s.a FROM (SELECT id, {'a': email} AS s FROM people)": "-x",
    "SELECT id, email.lower() AS name FROM people": "xx",
    "SELECT id, lead(email, 0) OVER (ORDER BY id) AS name FROM people": "-x",
    "SELECT * FROM (SELECT name AS a, email AS a FROM people)": "xx",
    "SELECT id, p AS name FROM people AS p": "xx",
    "SELECT to_json(people) AS name FROM people": "x",
    "SELECT #3 AS name FROM people": "x",
    "SELECT max(COLUMNS('e.ail')) AS name FROM people": "x",
    "SELECT * FROM people UNPIVOT (v FOR k IN (name, email))": "xxx",
    "SELECT name FROM query('SELECT email AS name FROM people')": "x",
    "SELECT min FROM (SUMMARIZE people)": "x",
    "FROM people": "--x",
    """WITH RECURSIVE r(a, b, n) AS (
           SELECT name, email, 0 FROM people UNION ALL SELECT b, a, n + 1 FROM r WHERE n < 1
       ) SELECT a FROM r""": "x",
    "SELECT p FROM pets AS p": "-",
}


def is_marked(table, column):
    return table == ANY or (table.endswith("people") and column in ("email", ANY))


def test_no_column_that_has_the_value_is_taken_for_clear():
    db = duckdb.connect()
    db.execute(f"CREATE TABLE people AS SELECT 1 AS id, 'Ann' AS name, '{SECRET}@b' AS email")
    db.execute("CREATE TABLE pets AS SELECT 1 AS id, 'cat' AS kind")
    found, leaks = {}, []
    for query in QUERIES:
        columns, lineage = db.sql(query).to_arrow_table().columns, trace(query, "duckdb", SCHEMA)
        flags = [
            is_sensitive(lineage.origins(n, len(columns)), is_marked) for n in range(len(columns))
        ]
        found[query] = "".join("x" if flag else "-" for flag in flags)
        shown = [
            column.to_pylist() for column, flag in zip(columns, flags, strict=True) if not flag
        ]
        leaks += [query] * (SECRET in str(shown).lower())
    assert (leaks, dict(found.items() - QUERIES.items())) == ([], {})


@pytest.fixture
def people(lab):
    lab.db.run("CREATE TABLE people (id INTEGER, name TEXT, email TEXT)")
    lab.db.run(f"INSERT INTO people VALUES (1, 'Ann', '{SECRET}@example.com'), (2, 'Bo', NULL)")
    return lab


def test_a_mark_reaches_all_that_is_computed_from_the_same_column_of_the_source(people):
    columns = {"email": {"sql": "lower(email)", "sensitive": True}, "name": None}
    columns |= {"login": {"sql": "trim(Email)"}, "label": {"sql": "coalesce(email, name)"}}
    people.declare_table("people", columns=columns)
    people.declare("anchors", "addresses", query="SELECT DISTINCT email FROM people")
    for name, value in {"domain": "substr(email, 5)", "initial": "substr(name, 1, 1)"}.items():
        query = f"SELECT id, {value} AS v FROM people WHERE email <> ''"
        people.declare("attributes", name, anchor="people", query=query)
    people.declare("attributes", "size", anchor="addresses", query="SELECT address, n FROM sizes")
    elements = people.project().config.elements
    assert {name: element.hidden[: element.width] for name, element in elements.items()} == {
        "people": [False],
        "people__email": [False, True],
        "people__name": [False, False],
        "people__login": [False, True],
        "people__label": [False, True],
        "addresses": [True],
        "domain": [False, True],
        "initial": [False, False],
        "size": [True, False],
    }
    assert elements["initial"].reads_sensitive  # so that its errors are withheld


def test_a_mark_reaches_the_elements_that_read_others_in_the_warehouse(people):
    people.declare_table("people", columns={"email": {"sensitive": True}, "name": None})
    people.feed({"properties": {"card": {"type": "string"}}}, sensitive=True)
    queries = {
        "third": "SELECT email FROM second",
        "second": "SELECT email FROM people__email",
        "of_wide": "SELECT email FROM people__wide",
        "of_history": "SELECT email FROM people__history",
        "cards": "SELECT card FROM orders",
        "of_cards": "SELECT card FROM cards__wide",
        "of_letters": "SELECT raw FROM dead_letters",
        "names": "SELECT name FROM people__name",
        "ids": "SELECT id FROM people",
    }
    for name, query in queries.items():
        people.declare("anchors", name, source="warehouse", query=query)
    elements = people.project().config.elements
    assert [name for name in queries if not elements[name].has_sensitive_id] == ["names", "ids"]


@pytest.mark.slow
@pytest.mark.both_warehouses
def test_neither_a_derived_column_nor_a_checks_sample_shows_the_value(people):
    columns = {"email": {"sql": "lower(email)", "sensitive": True}, "name": None}
    columns["login"] = {"sql": "trim(email)", "schema": {"maxLength": 12}}
    people.declare_table("people", columns=columns, history=True)
    checks = {
        "either": "SELECT id, coalesce(email, name) AS name FROM people__wide",
        "both": "SELECT name FROM people__wide UNION ALL SELECT email FROM people__wide",
        "past": "SELECT * FROM people__history WHERE id = 1",
        "own": "SELECT name FROM mine",
    }
    people.save(checks={n: {"asset": "people__wide", "query": q} for n, q in checks.items()})
    synced = people.dq("sync", day=0)
    people.sql("CREATE VIEW mine AS SELECT email AS name FROM people__wide", write=True)
    tested = people.dq("test", day=0)
    stored = [people.sql("SELECT * FROM dead_letters"), people.project().journal.tests.all()]
    assert SECRET not in str([synced.output, tested.output, stored])
    assert ("login: a sensitive value" in synced.output, "(sensitive)  Ann" in tested.output) == (
        True,
        True,
    )
    assert traces(people) == ([] if people.warehouse else ["warehouse.duckdb"])


@pytest.mark.slow
@pytest.mark.both_warehouses
def test_a_new_mark_rewrites_old_samples_and_closed_letters(people):
    people.declare_table("people", columns=["email"])
    people.declare("checks", "all", asset="people__wide", query="SELECT * FROM people__wide")
    people.dq("sync", day=0)
    assert SECRET in people.dq("test", day=0).output
    people.sql(  # as version 0.4.0 left a resolved letter
        "INSERT INTO dead_letters VALUES ('1', 'people__email', '2026-04-01', '2026-04-01', '', "
        f"'invalid', '{SECRET}', ARRAY['{SECRET}'], 'resolved')",
        write=True,
    )
    people.declare_table("people", columns={"email": {"sensitive": True}})
    people.dq("sync", day=0)
    stored = [people.sql("SELECT * FROM dead_letters"), people.project().journal.tests.all()]
    assert (SECRET in str(stored), "journal.sqlite" in traces(people)) == (False, False)


@pytest.mark.slow
def test_a_check_shows_no_letter_from_before_a_mark_that_is_not_synced_yet(people):
    people.declare_table("people", columns={"email": {"schema": {"maxLength": 3}}})
    people.declare("checks", "letters", asset="people__wide", query="SELECT * FROM dead_letters")
    people.dq("sync", day=0)
    people.declare_table(
        "people", columns={"email": {"schema": {"maxLength": 3}, "sensitive": True}}
    )
    output = people.dq("test", day=0).output
    assert ("people__email" in output, SECRET in output) == (True, False)
