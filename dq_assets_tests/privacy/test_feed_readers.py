"""`dq forget` on a feed, and the elements that read that feed under keys of their own."""

import pytest

from dq_assets_tests.support.tables import INTEGER, TEXT

pytestmark = pytest.mark.slow

SIGNUP = {"properties": {"id": INTEGER, "email": TEXT, "name": TEXT, "land": TEXT}}
SECRET = "zq7xk9w"
THEIRS = {"id": 1, "email": f"{SECRET}@a", "name": f"{SECRET} Ann", "land": "LU"}
OTHER = {"id": 2, "email": "bob@b", "name": "Bob", "land": "LU"}


def read(lab, section, name, query, **spec):
    lab.declare(section, name, source="warehouse", query=query, history=True, **spec)


def deliver(lab, day, *records):
    lab.drop(f"{day}.jsonl", list(records), "signups")
    lab.ingest(day)
    lab.project(day).sync()


def tables_with_secret(lab):
    tables = lab.sql(
        "SELECT table_schema || '.' || table_name FROM information_schema.tables "
        "WHERE table_schema IN ('main', 'public', '_dq') AND table_type = 'BASE TABLE'"
    )
    has_it = f"CAST(t AS TEXT) LIKE '%{SECRET}%'"
    return [name for (name,) in tables if lab.sql(f"SELECT 1 FROM {name} AS t WHERE {has_it}")]


@pytest.fixture
def signups(lab):
    lab.feed(SIGNUP, "signups", key="id")
    read(lab, "anchors", "emails", "SELECT DISTINCT email FROM signups")
    return lab


@pytest.mark.both_warehouses
def test_readers_lose_all_that_came_from_the_records_whatever_their_key(signups):
    lab, short = signups, {"schema": {"maxLength": 3}, "min_valid": 0}
    read(lab, "attributes", "names", "SELECT email, name FROM signups", anchor="emails")
    read(lab, "attributes", "short", "SELECT email, name FROM signups", anchor="emails", **short)
    read(lab, "anchors", "lands", "SELECT DISTINCT land FROM signups")
    last = "SELECT land, max(name) AS name FROM signups GROUP BY land"
    read(lab, "attributes", "last", last, anchor="lands")
    lab.declare_table(
        "rows", source="warehouse", columns=["name"], history=True, **{"from": "signups"}
    )
    deliver(lab, 0, THEIRS, OTHER)
    others = lab.table("lands__history"), lab.table("names__history")[:1]
    assert lab.project(1).forget("signups", 1, dry_run=True).erased["emails__history"] == 1
    assert "_dq.digests__emails" in tables_with_secret(lab)
    done = lab.dq("forget", "signups", 1, day=1)
    assert (done.exit_code, tables_with_secret(lab)) == (0, []), done.output
    assert (lab.table("lands__history"), lab.table("names__history")) == others
    assert lab.sql("SELECT land, name, valid_to FROM last__history") == [("LU", "Bob", None)]
    assert {result.faults for result in lab.project(1).diff()} == {0}


@pytest.mark.both_warehouses
def test_a_version_of_unknown_origin_is_named_unless_it_has_the_feeds_key(signups):
    lab = signups
    read(lab, "anchors", "ids", "SELECT id FROM signups")
    read(lab, "attributes", "names", "SELECT id, name FROM signups", anchor="ids")
    deliver(lab, 0, THEIRS, OTHER)
    deliver(lab, 1, THEIRS | {"email": "new@a", "name": "Ann"}, OTHER | {"name": "Robert"})
    done = lab.dq("forget", "signups", 1, day=1)
    assert (done.exit_code, "dq forget emails" in done.stdout) == (3, True), done.output
    assert [name.partition(".")[2] for name in tables_with_secret(lab)] == ["emails__history"]
    assert lab.sql("SELECT name FROM names__history ORDER BY 1") == [("Bob",), ("Robert",)]
    assert lab.dq("forget", "emails", THEIRS["email"], day=1).exit_code == 0
    assert (lab.dq("forget", "signups", 1, day=1).exit_code, tables_with_secret(lab)) == (0, [])


def test_readers_are_followed_through_views_and_other_elements(signups):
    lab = signups
    deliver(lab, 0, THEIRS, OTHER)
    lab.sql("CREATE VIEW mine AS SELECT name FROM signups", write=True)
    lab.declare("anchors", "by_view", source="warehouse", query="SELECT name FROM mine")
    lab.declare("anchors", "again", source="warehouse", query="SELECT lower(email) e FROM emails")
    lab.project(0).sync()
    done = lab.dq("forget", "signups", 1, day=0)
    assert (done.exit_code, tables_with_secret(lab)) == (0, []), done.output


@pytest.mark.both_warehouses
def test_a_broken_reader_stops_no_erasure_and_is_named(signups):
    lab = signups
    deliver(lab, 0, THEIRS, OTHER)
    read(lab, "anchors", "emails", "SELECT DISTINCT emial AS email FROM signups")
    done = lab.dq("forget", "signups", 1, day=0)
    assert (done.exit_code, "emails" in done.stdout) == (3, True), done.output
    assert lab.sql("SELECT id FROM signups") == [(2,)]


def test_a_version_under_a_former_key_is_named_and_is_not_taken_for_theirs(lab):
    lab.feed({"properties": {"id": INTEGER, "no": INTEGER}}, "signups", key="id")
    read(lab, "anchors", "ids", "SELECT no AS n FROM signups")
    deliver(lab, 0, {"id": 1, "no": 2}, {"id": 2, "no": 1})
    read(lab, "anchors", "ids", "SELECT id AS n FROM signups")
    lab.project(1).sync()
    done = lab.dq("forget", "signups", 1, day=1)
    assert (done.exit_code, "ids__history" in done.stdout) == (3, True), done.output
    assert lab.sql("SELECT n, valid_to IS NULL FROM ids__history ORDER BY 2, 1") == [
        (1, False),
        (2, False),
        (2, True),
    ]
