"""The rules of syncing, on every kind of source."""

import pytest

from dq_assets import AlreadyDone
from dq_assets.model.outcomes import Changes
from dq_assets_tests.support.lab import SKU_QUERY, label, ordered, stamp

pytestmark = [
    pytest.mark.on("all"),
    pytest.mark.both_warehouses,
    pytest.mark.usefixtures("small_and_large_tables"),
]


def test_the_first_load_marks_the_last_closed_period_done(lab):
    lab.items()
    [loaded] = lab.sync("sku", 0)
    assert (loaded.period.label, loaded.resync, loaded.verified) == (
        "2026-04-26",
        "first load",
        True,
    )
    assert lab.table("sku") == [(1, "S1"), (2, "S2"), (3, "S3")]
    assert lab.columns("sku") == ["id", "sku"]
    assert lab.sql("SELECT element, last_period, open_dead_letters FROM _dq.ledger") == [
        ("sku", "2026-04-26", 0)
    ]
    assert isinstance(lab.sync("sku", 0)[0], AlreadyDone)


def test_all_five_kinds_of_change_arrive(lab):
    lab.items(5)
    lab.db.run("UPDATE items SET sku = '' WHERE id = 2")
    lab.sync("sku", 0)
    lab.db.run(
        f"INSERT INTO items VALUES (6, 'NEW', {stamp(1)})",
        f"UPDATE items SET sku = 'EDITED', at_ = {stamp(1)} WHERE id = 1",
        f"UPDATE items SET sku = 'FILLED', at_ = {stamp(1)} WHERE id = 2",
        f"UPDATE items SET sku = NULL, at_ = {stamp(1)} WHERE id = 3",
        "DELETE FROM items WHERE id = 4",
    )
    [synced] = lab.sync("sku", 1)
    assert synced.changes == Changes(inserted=2, updated=1, deleted=2, unstamped=0)
    assert lab.table("sku") == [(1, "EDITED"), (2, "FILLED"), (5, "S5"), (6, "NEW")]


def test_owed_days_apply_their_own_keys_oldest_first(lab):
    lab.items(4)
    lab.sync("sku", 0)
    lab.db.run(
        f"UPDATE items SET sku = 'D1', at_ = {stamp(1)} WHERE id = 1",
        f"UPDATE items SET sku = '', at_ = {stamp(1)} WHERE id = 2",
        f"UPDATE items SET sku = 'D3', at_ = {stamp(3)} WHERE id = 3",
        "DELETE FROM items WHERE id = 4",
    )
    first, empty = lab.sync("sku", 4, through=label(2))
    assert (first.period.label, first.verified, empty.changes) == (label(1), False, Changes())
    assert lab.table("sku") == [(1, "D1"), (3, "S3"), (4, "S4")]
    assert lab.status("sku", 4).last_period == label(2)
    third, last = lab.sync("sku", 4)
    assert (third.changes.updated, last.changes.deleted, last.verified) == (1, 1, True)
    assert lab.table("sku") == [(1, "D1"), (3, "D3")]


def test_without_changed_at_one_verification_covers_the_owed_days(lab):
    lab.items(changed_at=None)
    lab.sync("sku", 0)
    lab.db.run("UPDATE items SET sku = 'X' WHERE id = 1")
    [synced] = lab.sync("sku", 3)
    assert [period.label for period in synced.covered] == [label(1), label(2)]
    assert synced.changes == Changes(updated=1)


def test_hourly_elements_catch_up_hour_by_hour(lab):
    lab.items(every="hour")
    lab.sync("sku", "2026-04-27T15:10Z")
    lab.db.run(f"UPDATE items SET sku = 'X', at_ = {stamp(1, '16:59:59')} WHERE id = 1")
    steps = lab.sync("sku", "2026-04-27T18:10Z")
    assert [(step.period.label, step.changes.updated) for step in steps] == [
        ("2026-04-27-15:00", 0),
        ("2026-04-27-16:00", 1),
        ("2026-04-27-17:00", 0),
    ]


def test_the_ledger_never_goes_back(lab):
    lab.items()
    lab.sync("sku", 5)
    lab.sync("sku", 1, resync=True)
    lab.sync("sku", 2, verify=True)
    assert lab.status("sku", 5).last_period == label(5)


def test_an_edited_query_resyncs_and_a_reformatted_one_does_not(lab):
    lab.items()
    lab.sync("sku", 0)
    reformatted = "select id,\n  sku -- the code\nfrom items\nwhere sku is not null and sku<>'';"
    lab.attribute(reformatted, "sku", changed_at="at_")
    assert lab.status("sku", 0).state == "ok"
    assert lab.sync("sku", 1)[0].resync is None
    lab.attribute(f"{SKU_QUERY} AND sku <> 'S2'", "sku", changed_at="at_")
    assert lab.status("sku", 1).state == "changed"
    assert lab.sync("sku", 1)[0].resync == "its definition changed"
    assert lab.table("sku") == [(1, "S1"), (3, "S3")]


def test_an_edited_schema_judges_the_old_rows_again(lab):
    lab.items()
    lab.sync("sku", 0)
    lab.attribute(SKU_QUERY, "sku", schema={"pattern": "[12]$"})
    lab.sync("sku", 0)
    assert lab.letters() == [(3, "S3")]
    lab.attribute(SKU_QUERY, "sku")
    lab.sync("sku", 0)
    assert (lab.letters("resolved"), len(lab.table("sku"))) == ([()], 3)


def test_unset_values_make_no_row_and_repeats_collapse(lab):
    lab.items(2)
    lab.db.run("INSERT INTO items VALUES (1, 'S1', NULL), (3, NULL, NULL), (NULL, NULL, NULL)")
    lab.attribute("SELECT id, sku FROM items")
    lab.sync("value", 0)
    assert (lab.table("value"), lab.letters()) == ([(1, "S1"), (2, "S2")], [])
    lab.db.run("DELETE FROM items WHERE id = 1 AND at_ IS NULL")
    assert lab.sync("value", 1)[0].changes == Changes()
    assert lab.table("value") == [(1, "S1"), (2, "S2")]


def test_invalid_rows_are_dead_letters_until_the_source_is_mended(lab):
    lab.items(schema={"type": "string", "pattern": "^S"})
    lab.db.run("INSERT INTO items VALUES (NULL, 'S0', NULL), (4, 'bad', NULL), (1, 'S9', NULL)")
    [loaded] = lab.sync("sku", 0)
    assert (loaded.validity.valid, loaded.validity.invalid, loaded.validity.passed) == (2, 4, False)
    assert lab.sql("SELECT origin, errors FROM dead_letters ORDER BY raw") == [
        ("id=1", ["id: 1 is in several different rows (one value per id)"]),
        ("id=1", ["id: 1 is in several different rows (one value per id)"]),
        ("id=4", ['sku: "bad" does not match "^S" (pattern)']),
        ("id=null", ["id: the id is NULL (required)"]),
    ]
    lab.db.run("DELETE FROM items WHERE id IS NULL", "UPDATE items SET sku = 'S4' WHERE id = 4")
    lab.sync("sku", 1)
    assert lab.letters("resolved") == [(), ()]
    lab.db.run("UPDATE items SET sku = 'bad' WHERE id = 4")
    lab.sync("sku", 2)
    assert lab.letters() == [(1, "S1"), (1, "S9"), (4, "bad")]


@pytest.mark.parametrize(
    ("cardinality", "kept"),
    [
        ("M:N", [(1, 10), (1, 11), (2, 20), (3, 20), (4, 40)]),
        ("N:1", [(2, 20), (3, 20), (4, 40)]),
        ("1:N", [(1, 10), (1, 11), (4, 40)]),
        ("1:1", [(4, 40)]),
    ],
)
def test_rows_that_break_a_cardinality_are_dead_letters(lab, cardinality, kept):
    pairs = [(1, 10), (1, 11), (2, 20), (3, 20), (4, 40)]
    lab.db.run(
        "CREATE TABLE pairs (a INT, b INT)",
        f"INSERT INTO pairs VALUES {str(pairs)[1:-1]}, (4, 40), (5, NULL), (NULL, 50)",
    )
    lab.link("SELECT a, b FROM pairs", cardinality)
    lab.sync("link", 0)
    assert lab.table("link") == kept
    assert ordered(lab.letters() + kept) == pairs


def test_halt_lands_nothing_but_the_dead_letters(lab):
    lab.items(schema={"pattern": "^S"}, on_invalid="halt")
    lab.sync("sku", 0)
    lab.db.run(
        f"UPDATE items SET sku = 'bad', at_ = {stamp(1)} WHERE id = 1",
        f"UPDATE items SET sku = 'S-DAY-1', at_ = {stamp(1)} WHERE id = 2",
        f"UPDATE items SET sku = 'S-DAY-2', at_ = {stamp(2)} WHERE id = 3",
    )
    failure = lab.fail("sku", 2)
    assert (failure.kind, lab.status("sku", 2).last_period) == ("permanent", label(1))
    assert lab.table("sku") == [(1, "S1"), (2, "S-DAY-1"), (3, "S3")]
    assert lab.letters() == [(1, "bad")]
    lab.db.run("UPDATE items SET sku = 'S1' WHERE id = 1")
    lab.sync("sku", 2)
    assert (lab.letters(), lab.status("sku", 2).state) == ([], "ok")


def test_the_shrink_guard_refuses_an_empty_source_until_forced(lab):
    lab.items(20)
    lab.sync("sku", 0)
    lab.db.run("DELETE FROM items")
    failure = lab.fail("sku", 1)
    assert failure.kind == "permanent"
    assert "from 20 rows to 0" in failure.cause
    assert lab.fail("sku", 1, resync=True) == failure
    assert len(lab.table("sku")) == 20
    lab.sync("sku", 1, resync=True, force=True)
    assert lab.table("sku") == []


def test_the_shrink_guard_counts_from_the_last_verification(lab):
    lab.items(30)
    lab.sync("sku", 0)
    for day in (1, 2):
        emptied = f"id > {10 * day - 10} AND id <= {10 * day}"
        lab.db.run(f"UPDATE items SET sku = '', at_ = {stamp(day)} WHERE {emptied}")
    assert "from 30 rows to 10" in lab.fail("sku", 3).cause
    assert (len(lab.table("sku")), lab.status("sku", 3).last_period) == (20, label(2))


def test_a_broken_element_fails_alone_and_heals_with_its_source(lab):
    lab.items()
    lab.declare("anchors", "items", query="SELECT id FROM items")
    lab.sync("*", 0)
    lab.db.run("ALTER TABLE items RENAME COLUMN sku TO code", "DELETE FROM items WHERE id = 3")
    lab.attempt("*", 1)
    failing = lab.status("sku", 1)
    assert (failing.state, failing.failure.kind) == ("failing", "permanent")
    assert "sku" in failing.failure.cause
    assert (len(lab.table("sku")), len(lab.table("items"))) == (3, 2)
    lab.db.run("ALTER TABLE items RENAME COLUMN code TO sku")
    lab.sync("sku", 1)
    assert (lab.status("sku", 1).state, len(lab.table("sku"))) == ("ok", 2)


@pytest.mark.parametrize(
    ("query", "spec", "complaint"),
    [
        ("SELECT id FROM items", {}, "returns 1 column"),
        ("SELECT id, sku FROM nowhere", {}, "nowhere"),
        ("SELECT id, sku FROM items", {"changed_at": "modified"}, "changed_at does not work"),
    ],
)
def test_a_query_of_the_wrong_shape_is_refused(lab, query, spec, complaint):
    lab.items()
    lab.attribute(query, **spec)
    [probe] = lab.project().check("value")
    assert probe.failure.kind == "permanent"
    assert complaint in probe.failure.cause


@pytest.mark.parametrize(
    "query",
    [
        "SELECT i.id, o.sku FROM items i JOIN items o ON o.id = i.id WHERE o.sku LIKE 'S%'",
        "SELECT i.id, o.sku FROM items i, items o WHERE o.id = i.id",
        "WITH live AS (SELECT * FROM items) SELECT id, sku FROM live -- a last comment",
        "SELECT id, sku FROM items WHERE id < 2 UNION SELECT id, sku FROM items WHERE id >= 2",
        "SELECT id, max(sku) AS sku FROM items GROUP BY id ORDER BY id",
    ],
)
def test_stamps_pick_keys_in_queries_of_many_shapes(lab, query):
    lab.items()
    lab.attribute(query, changed_at="at_")
    lab.sync("value", 0)
    lab.db.run(f"UPDATE items SET sku = 'SX', at_ = {stamp(1)} WHERE id = 2")
    lab.sync("value", 2, through=label(1))
    assert lab.table("value") == [(1, "S1"), (2, "SX"), (3, "S3")]


def test_a_day_that_changes_most_rows_still_counts_what_stamps_missed(lab):
    lab.items(10)
    lab.sync("sku", 0)
    lab.db.run(
        f"UPDATE items SET sku = 'LOUD', at_ = {stamp(1)} WHERE id > 2",
        "UPDATE items SET sku = 'QUIET' WHERE id = 1",
    )
    assert lab.sync("sku", 1)[0].changes == Changes(updated=9, unstamped=1)


def test_what_an_anchor_lost_is_only_a_guess_for_its_attributes(lab):
    lab.items(1000)
    lab.declare("anchors", "things", query="SELECT id FROM items WHERE sku <> 'GONE'")
    lab.sync("*", 0)
    lab.db.run("DELETE FROM items WHERE id = 5", "UPDATE items SET sku = 'GONE' WHERE id = 900")
    lab.sync("*", 1)
    assert (len(lab.table("things")), lab.table("sku")) == (998, ordered(lab.db.rows(SKU_QUERY)))


@pytest.mark.usefixtures("large_tables")
def test_verifying_a_large_table_reads_only_what_differs(lab):
    lab.items(5000)
    lab.db.run("UPDATE items SET id = id - 2500")
    lab.sync("sku", 0)
    lab.db.run(
        "DELETE FROM items WHERE id IN (-2000, 17)",
        "UPDATE items SET sku = 'QUIET' WHERE id = -1",
        f"UPDATE items SET sku = 'LOUD', at_ = {stamp(1)} WHERE id = 18",
    )
    read = []
    [synced] = lab.sync("sku", 1, on_rows=lambda _, rows: read.append(rows))
    assert synced.changes == Changes(updated=2, deleted=2, unstamped=1)
    assert lab.table("sku") == ordered(lab.db.rows(SKU_QUERY))
    assert sum(read) == 4998 if lab.db.engine == "sqlite" else sum(read) < 200


@pytest.mark.both_warehouses
def test_no_name_that_a_user_can_choose_is_hidden_by_a_working_table(lab):
    lab.items()
    names = ["dq_old", "dq_moved", "dq_good", "dq_staged"]
    for name in names:
        lab.attribute(SKU_QUERY, name)
    for day in (0, 1):
        lab.db.run(f"UPDATE items SET sku = 'D{day}' WHERE id = 2")
        lab.project(day).sync()
        assert [lab.table(name) for name in names] == [ordered(lab.db.rows(SKU_QUERY))] * 4
