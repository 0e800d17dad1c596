"""`dq forget` after a change of key, and `dq rekey`."""

import pytest

from dq_assets.errors import UsageError

pytestmark = pytest.mark.slow


@pytest.fixture
def shop(lab):
    """Ann's `id` is Bob's `no`, and the other way round."""
    lab.db.run("CREATE TABLE c (id INTEGER, no INTEGER, name TEXT)")
    lab.db.run("INSERT INTO c VALUES (3, 7, 'ann'), (7, 3, 'bob')")
    return lab


def keyed(lab, day, key, *columns, **spec):
    lab.declare_table("c", key=key, columns=[*columns, "name"], history=True, **spec)
    lab.sync("*", day)


def names(lab, history="c"):
    return "".join(sorted(name[0] for (name,) in lab.sql(f"SELECT name FROM {history}__history")))


def assert_refused(lab, *keys, day=5):
    before = names(lab)
    done = lab.dq("forget", "c", *keys, day=day)
    assert (done.exit_code, "dq rekey c" in done.stderr) == (2, True), done.output
    assert names(lab) == before


def as_adopted(lab):
    """Leaves the histories as they were written before keys were recorded."""
    lab.sql("DELETE FROM _dq.settings WHERE name LIKE 'keys of the history%'", write=True)


@pytest.mark.both_warehouses
@pytest.mark.parametrize("is_adopted", [False, True])
def test_a_key_that_was_not_read_before_is_refused_until_the_old_one_is_named(shop, is_adopted):
    keyed(shop, 0, "id")
    keyed(shop, 1, "no")
    shop.db.run("DELETE FROM c WHERE no = 7")
    if is_adopted:
        as_adopted(shop)
    assert_refused(shop, 7)
    assert shop.dq("rekey", "c").stdout.startswith("1  c__history  id ")
    assert shop.dq("rekey", "c", 1, "--key", 7, "--was", 3).exit_code == 0
    for _ in range(2):
        assert (shop.dq("forget", "c", 7, day=5).exit_code, names(shop)) == (0, "bb")
    assert shop.columns("c__history") == ["id", "name", "valid_from", "valid_to", "no"]
    assert_refused(shop, 3)
    assert shop.dq("rekey", "c", 1, "--erase").stdout == "Erased 1 row from c__history.\n"
    assert (shop.project(5).forget("c", 3).exit_code, names(shop)) == (1, "b")
    assert [result.history_edit for result in shop.project(5).diff("c")] == [""]


def test_another_table_is_refused_until_its_keys_are_said_to_be_the_same(shop):
    keyed(shop, 0, "id")
    shop.db.run("ALTER TABLE c RENAME TO folk")
    keyed(shop, 0, "id", **{"from": "folk"})  # at the very same time
    shop.db.run("DELETE FROM folk WHERE id = 3")
    assert_refused(shop, 3)
    shop.project().rekey("c", 1, same=True)
    assert (shop.project(5).forget("c", 3).exit_code, names(shop)) == (0, "bb")


@pytest.mark.both_warehouses
def test_a_key_that_is_changed_back_follows_the_row_and_not_the_value(shop):
    keyed(shop, 0, "id", "no")
    keyed(shop, 1, "no", "id")
    shop.db.run("UPDATE c SET id = no")
    shop.sync("*", 2)
    keyed(shop, 3, "id", "no")
    shop.db.run("DELETE FROM c WHERE id = 7")
    shop.project(5).forget("c", 7)
    assert names(shop) == "bbbb"


def test_an_adopted_history_goes_by_the_versions_that_have_both_keys(shop):
    keyed(shop, 0, "id")
    keyed(shop, 1, "id", "no")
    keyed(shop, 2, "no")
    shop.db.run("DELETE FROM c WHERE no = 7")
    as_adopted(shop)
    shop.project(5).forget("c", 7)
    assert names(shop) == "bbb"


def test_a_key_that_gains_or_loses_a_column_is_refused_only_where_rows_shared_it(shop):
    keyed(shop, 0, "id")
    shop.db.run("INSERT INTO c VALUES (7, 4, 'cy')")
    keyed(shop, 1, ["id", "no"])
    assert_refused(shop, "7,4")
    shop.db.run("DELETE FROM c WHERE name = 'cy'")
    keyed(shop, 2, "id")
    shop.db.run("DELETE FROM c WHERE id = 3")
    assert_refused(shop, 7)
    shop.project(5).forget("c", 3)
    assert names(shop) == "bbbc"


def test_the_key_of_a_row_that_was_deleted_before_the_change_may_be_reused(shop):
    keyed(shop, 0, "id", "no")
    shop.db.run("DELETE FROM c")
    shop.sync("*", 1, force=True, resync=True)
    shop.db.run("INSERT INTO c VALUES (9, 7, 'cy')")
    keyed(shop, 2, "no")
    assert_refused(shop, 7)
    shop.project(5).forget("c", 3)
    assert names(shop) == "ac"


@pytest.mark.both_warehouses
def test_hand_written_elements_and_linked_rows_go_by_the_anchors_history(shop):
    shop.db.run("CREATE TABLE o (id INTEGER, ref INTEGER, c_id INTEGER, name TEXT)")
    shop.db.run("INSERT INTO o VALUES (1, 2, 3, 'ann'), (2, 1, 7, 'bob')")
    for day, (key, order_key, other) in enumerate([("id", "id", "ref"), ("no", "ref", "id")]):
        query = f"SELECT {key}, name FROM c"
        shop.declare("attributes", "called", anchor="c", query=query, history=True)
        columns = {"c_id": {"link": "c"}, "name": None, other: None}
        shop.declare_table("o", key=order_key, columns=columns, history=True)
        keyed(shop, day, key, {"id": "no", "no": "id"}[key])
        shop.db.run("DELETE FROM o WHERE name = 'ann'", "UPDATE o SET c_id = 3")
    shop.db.run("DELETE FROM c WHERE no = 7")
    shop.project(5).forget("c", 7, linked=True)
    assert [names(shop, each) for each in ("c", "called", "o")] == ["bb", "bb", "bb"]


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
def test_a_text_key_that_became_a_number_is_refused_only_if_it_had_two_spellings(lab):
    lab.db.run("CREATE TABLE c (id TEXT, name TEXT)")
    lab.db.run("INSERT INTO c VALUES ('007', 'ann'), ('8', 'bob'), ('08', 'cy'), ('9', 'di')")
    keyed(lab, 0, "id")
    lab.db.run("DELETE FROM c WHERE id = '8'", "ALTER TABLE c ALTER id TYPE int USING id::int")
    lab.sync("*", 1)
    lab.db.run("DELETE FROM c WHERE id = 7")
    assert (lab.project(2).forget("c", 7).exit_code, names(lab)) == (0, "bccdd")
    lab.db.run("DELETE FROM c WHERE id = 8")
    assert_refused(lab, 8)
    lab.project().rekey("c", 1, key=8, was=["08"])
    for _ in range(2):
        assert (lab.project(5).forget("c", 8).exit_code, names(lab)) == (0, "bdd")


@pytest.mark.on("postgres")
@pytest.mark.parametrize(
    ("old", "new", "values", "typed", "is_adopted"),
    [
        ("text", "numeric(5,2)", ("07.5", "8"), "7.5", True),
        ("text", "timestamp", ("2020-01-02", "2021-01-01"), "2020-01-02 00:00", False),
        ("int", "text USING '00' || id", ("7", "8"), "007", False),
    ],
)
def test_a_retyped_key_is_found_in_either_spelling(lab, old, new, values, typed, is_adopted):
    lab.db.run(f"CREATE TABLE c (id {old}, name TEXT)")
    lab.db.run("INSERT INTO c VALUES ('{}', 'ann'), ('{}', 'bob')".format(*values))
    keyed(lab, 0, "id")
    lab.db.run(f"ALTER TABLE c ALTER id TYPE {new if 'USING' in new else f'{new} USING id::{new}'}")
    lab.sync("*", 1)
    lab.db.run("DELETE FROM c WHERE name = 'ann'")
    if is_adopted:  # which cannot tell the versions of one type from those of the other
        as_adopted(lab)
        lab.project().rekey("c", 1, same=True)  # which does not say whose each spelling was
        assert_refused(lab, typed)
        lab.project().rekey("c", 1, key=typed, was=["07.5", "7.50"])
    lab.project(5).forget("c", typed)
    assert names(lab) == "bb"


def test_rekey_refuses_what_it_cannot_use(shop):
    keyed(shop, 0, "id")
    keyed(shop, 1, ["id", "no"])
    mistakes = [(2, {"same": True}), (1, {"same": True}), (1, {}), (1, {"key": "x,1"})]
    for number, answer in mistakes:
        with pytest.raises(UsageError):
            shop.project().rekey("c", number, **answer)


def test_an_old_key_that_was_named_before_a_further_change_is_nobody_elses(shop):
    shop.db.run("ALTER TABLE c ADD ref INTEGER", "UPDATE c SET ref = id")
    keyed(shop, 0, "id")
    keyed(shop, 1, "no", "ref")
    shop.dq("rekey", "c", 1, "--key", 7, "--was", 3)
    keyed(shop, 2, "ref")
    shop.db.run("DELETE FROM c WHERE name = 'bob'")
    assert_refused(shop, 7)
    shop.dq("rekey", "c", 1, "--key", 7, "--was", 7)
    shop.project(5).forget("c", 7)
    assert names(shop) == "aaa"


def test_a_key_that_was_named_for_a_link_is_forgotten_too(shop):
    shop.db.run("CREATE TABLE o AS SELECT id, id AS c_id, name FROM c")
    shop.save(defaults={"max_delete": 1})
    for day, (key, link) in enumerate([("id", {}), ("name", {"sql": "name"})]):
        shop.declare_table("c", key=key, columns=["no"])
        shop.declare_table("o", columns={"c_id": {"link": "c", **link}}, history=True)
        shop.sync("*", day)
    shop.db.run("DELETE FROM c WHERE id = 3", "DELETE FROM o WHERE id = 3")
    shop.dq("rekey", "c", 1, "--key", "ann", "--was", 3)
    assert [shop.project(5).forget("c", "ann", linked=n > 0).exit_code for n in range(3)] == [
        1,
        0,
        0,
    ]
    assert shop.sql("SELECT DISTINCT id FROM o__history") == [(7,)]
    assert '"ann"' not in str(shop.sql("SELECT * FROM _dq.settings"))


@pytest.mark.parametrize(("old_key", "was"), [("id", [3]), ("name", ["ann", 7])])
def test_an_adopted_link_is_not_read_by_a_key_that_it_did_not_have(shop, old_key, was):
    shop.db.run("CREATE TABLE o AS SELECT * FROM c")
    shop.save(defaults={"max_delete": 1})
    for day, (key, other) in enumerate([(old_key, "no"), ("no", old_key)]):
        shop.declare_table("c", key=key, columns=[other], history=old_key == "id")
        columns = {"c": {"link": "c", "sql": key}, "name": None}
        shop.declare_table("o", columns=columns, history=True)
        shop.sync("*", day)
    as_adopted(shop)
    shop.db.run("DELETE FROM c WHERE no = 7", "DELETE FROM o WHERE no = 7")
    assert (shop.dq("forget", "c", 7, "--linked", day=2).exit_code, names(shop, "o")) == (2, "aabb")
    shop.project(2).resync(force=True)
    shop.project().rekey("c", len(shop.project().earlier_keys("c")), key=7, was=was)
    shop.project(5).forget("c", 7, linked=True)
    assert names(shop, "o") == "bb"
