"""The exit code of `dq forget`, the status of its Dagster run, and the reasons that both give."""

import json

import dagster as dg
import pytest

from dq_assets import build_definitions
from dq_assets.privacy.erasure import elements
from dq_assets_tests.support.runs import Sensors

pytestmark = pytest.mark.slow

KEY = "zq7xk9w"


@pytest.fixture
def shop(lab):
    lab.db.run("CREATE TABLE people (id TEXT, age INTEGER)")
    lab.db.run(f"INSERT INTO people VALUES ('{KEY}', 1), ('b', 2), ('c', 3)")
    lab.declare_table("people", columns=["age"], history=True)
    return lab


def forget(lab):
    """Returns the exit code and the reasons as one text."""
    done = lab.dq("forget", "people", KEY, "--json", day=1)
    report = json.loads(done.stdout)
    assert (report["exit_code"], KEY in done.output) == (done.exit_code, False)
    return done.exit_code, " ".join(report["reasons"])


def delete(lab):
    lab.db.run(f"DELETE FROM people WHERE id = '{KEY}'")


def test_a_row_in_the_source_gives_1_and_a_failed_sync_3(shop):
    shop.sync("*", 0)
    assert shop.dq("forget", "people", KEY, "--dry-run", day=1).exit_code == 0
    code, why = forget(shop)
    assert (code, why.startswith("Current rows stay in people, people__age, since")) == (1, True)
    delete(shop)
    shop.db.run("ALTER TABLE people RENAME TO away")
    code, why = forget(shop)
    assert (code, "people, whose sync failed" in why, "source has" in why) == (3, True, False)
    shop.db.run("ALTER TABLE away RENAME TO people")
    assert forget(shop) == (0, "")


def test_an_invalid_row_in_the_source_is_still_the_keys_own(shop):
    shop.db.run(f"INSERT INTO people VALUES ('{KEY}', 9)")
    shop.save(defaults={"min_valid": 0})
    shop.sync("*", 0)
    code, why = forget(shop)
    assert (code, why.startswith("Current rows stay in dead_letters")) == (1, True)
    delete(shop)
    assert forget(shop) == (0, "")


def test_a_lake_that_is_busy_or_held_back_gives_3(shop):
    shop.save(lake="lake")
    shop.sync("*", 0)
    delete(shop)
    with shop.project().journal.store.try_lock("lake"):
        code, why = forget(shop)
    assert (code, "the lake, for now: it is busy" in why) == (3, True)
    shop.sql("DELETE FROM people__history WHERE id = 'b'", write=True)
    code, why = forget(shop)
    assert (code, "people__history was changed from outside" in why) == (3, True)
    shop.project(1).resync("people", accept_history=True)
    assert forget(shop) == (0, "")


def test_a_leftover_that_cannot_be_searched_gives_3_until_it_is_dropped(shop):
    shop.declare("anchors", "old", query="SELECT id FROM people")
    shop.sync("*", 0)
    shop.save(anchors={})
    delete(shop)
    code, why = forget(shop)
    assert (code, "the leftover tables old, which cannot be searched" in why) == (3, True)
    shop.project(1).drop("old")
    assert forget(shop) == (0, "")


def test_what_the_erasure_missed_is_found_by_the_search(shop, monkeypatch):
    shop.sync("*", 0)
    delete(shop)
    monkeypatch.setattr(elements, "erase_versions", lambda *_: {})
    code, why = forget(shop)
    assert (code, "people__history, where a search still finds 1" in why) == (3, True)


def test_the_run_fails_until_the_keys_are_wholly_forgotten(shop):
    shop.db.run(f"CREATE TABLE posts AS SELECT 1 AS id, '{KEY}' AS author")
    shop.declare_table("posts", columns={"author": {"link": "people"}}, history=True, max_delete=1)
    shop.project().sync()
    delete(shop)
    shop.db.run("DELETE FROM posts")
    with dg.instance_for_test() as instance:
        sensors = Sensors(build_definitions(shop.folder), instance)
        assert not sensors.launch("dq_forget", name="people", keys=[KEY]).success
        assert sensors.launch("dq_forget", name="people", keys=[KEY], linked=True).success
    assert shop.table("posts__history") == []
