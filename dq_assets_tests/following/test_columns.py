"""What `*` takes, and what becomes of a column that is added, dropped or renamed."""

import pytest

from dq_assets.errors import ConfigError
from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.following import failures, follow_shop, source, sync_all, wide


@pytest.mark.on("all")
@pytest.mark.both_warehouses
def test_columns_come_go_and_are_renamed_with_one_notice_each(lab):
    follow_shop(lab)
    assert sync_all(lab, 0) == ["customers: The column password looks secret."]
    assert lab.columns("customers__wide") == ["id", "email", "_dq_rejected"]
    assert [*lab.project(0).config.elements] == ["customers", "orders", "regions"]
    lab.sql("CREATE VIEW mine AS SELECT * FROM orders__wide", write=True)

    lab.db.run(
        "ALTER TABLE orders ADD COLUMN channel VARCHAR(9)",
        "UPDATE orders SET channel = 'web' WHERE id = 1",
        "ALTER TABLE orders DROP COLUMN note",
    )
    assert sync_all(lab, 1) == [
        "orders: The column channel is new.",
        "orders: The column note is gone.",
    ]
    assert wide(lab, "orders", "id, channel, note") == source(lab, "orders", "id, channel, NULL")

    lab.db.run("ALTER TABLE orders RENAME COLUMN status TO state")
    told = sync_all(lab, 2)
    lab.db.run("UPDATE orders SET state = 'sent' WHERE id = 3")
    assert sync_all(lab, 3) == []
    is_proven = lab.db.engine == "postgres"
    assert len(told) == (1 if is_proven else 2)
    expected = source(lab, "orders", f"id, state, {'state' if is_proven else 'NULL'}")
    assert wide(lab, "orders", "id, state, status") == expected
    assert len(lab.sql("SELECT id, status, note FROM mine")) == 3
    assert [result.faults for result in lab.project(3).diff()] == [0, 0, 0]
    assert {status.state for status in lab.project(3).status()} == {"ok"}


@pytest.mark.on("postgres", "sqlite")
@pytest.mark.usefixtures("small_and_large_tables")
def test_a_table_counts_its_changed_rows_and_a_name_decides_a_swap(lab):
    follow_shop(lab, follow=["orders"])
    lab.db.run("INSERT INTO orders (id) VALUES (11), (12), (13), (14), (15), (16), (17), (18)")
    sync_all(lab, 0)
    lab.db.run("UPDATE orders SET qty = 1 WHERE id = 2", "DELETE FROM orders WHERE id = 3")
    [outcome] = lab.sync("orders", 1)
    assert (outcome.changes.inserted, outcome.changes.updated, outcome.changes.deleted) == (0, 1, 1)

    for old, new in ("status", "was"), ("note", "status"), ("was", "note"):
        lab.db.run(f"ALTER TABLE orders RENAME COLUMN {old} TO {new}")
    sync_all(lab, 2)
    assert wide(lab, "orders", "id, status, note") == source(lab, "orders", "id, status, note")


def test_a_rename_that_is_not_proven_exposes_nothing(lab):
    follow_shop(lab)
    lab.declare_table("orders", columns="*", ignore=["status"])
    sync_all(lab, 0)
    lab.db.run(
        "ALTER TABLE customers RENAME COLUMN password TO pw",
        "ALTER TABLE orders RENAME COLUMN status TO state",
        "ALTER TABLE orders ADD COLUMN channel TEXT",
    )
    assert sync_all(lab, 1) == [
        "customers: The column pw has taken the place of a secret or ignored column.",
        "orders: The column state has taken the place of a secret or ignored column.",
        "orders: The column channel is new.",
    ]
    lab.db.run("ALTER TABLE customers RENAME COLUMN email TO contact")
    sync_all(lab, 2)
    assert lab.columns("customers__wide") == ["id", "contact", "email", "_dq_rejected"]
    assert lab.columns("orders__wide") == ["id", "qty", "note", "channel", "_dq_rejected"]
    assert [m.sensitive for m in lab.project(2).config.elements["customers"].starred] == [True]


@pytest.mark.both_warehouses
def test_a_value_that_its_type_cannot_hold_is_a_letter_of_the_anchor(lab):
    follow_shop(lab)
    lab.db.run("UPDATE orders SET qty = 'many' WHERE id = 1")
    lab.declare_table("orders", columns={"*": None, "status": {"schema": {"enum": ["new"]}}})
    sync_all(lab, 0)
    assert wide(lab, "orders", "id, status, qty, note, _dq_rejected") == [
        (1, "new", None, "a", ["qty"]),
        (2, None, None, "b", ["status"]),
        (3, "new", 7, None, None),
    ]
    assert lab.letters(name="orders") == [(1, "many")]
    assert lab.letters(name="orders__status") == [(2, "paid")]
    assert lab.sync("orders", 1)[0].resync is None
    assert str(lab.status("orders", 1).validity).startswith("1 of 3 invalid: 66.66% are valid")

    lab.db.run("UPDATE orders SET qty = 2 WHERE id = 1")
    assert lab.sync("orders", 2)[0].validity.invalid == 0
    assert lab.letters(name="orders") == []


@pytest.mark.on("postgres")
def test_a_rename_lets_out_nothing_that_was_kept_in(lab):
    lab.db.run(
        "CREATE TABLE t (id int PRIMARY KEY, token text, card text, mail text, email text, a text)",
        "INSERT INTO t VALUES (1, 't', 'c', 'm', 'e', 'a')",
    )
    lab.declare_table("t", columns={"*": None, "mail": {"sql": "md5(mail)"}}, ignore=["card"])
    sync_all(lab, 0)
    renames = {"token": "b", "card": "c", "mail": "d", "email": "e", "a": "api_key"}
    lab.db.run(*(f"ALTER TABLE t RENAME {old} TO {new}" for old, new in renames.items()))

    assert [*failures(lab, 1)] == ["t__mail"]
    assert lab.columns("t__wide") == ["id", "mail", "e", "email", "a", "_dq_rejected"]
    assert wide(lab, "t", "e, email, a") == [("e", "e", None)]
    assert [m.sensitive for m in lab.project(1).config.elements["t"].starred] == [True]


def follow_shop_as_new_user(lab):
    """Returns the user, who has no grants yet."""
    follow_shop(lab)
    user = f"u_{lab.db.name}"
    is_postgres = isinstance(lab.db, PostgresDatabase)
    lab.db.run(f"CREATE USER {user} {'PASSWORD' if is_postgres else 'IDENTIFIED BY'} 'pw'")
    url = f"{lab.db.scheme}://{user}:pw@{lab.db.url.partition('@')[2]}"
    lab.save(sources={"shop": {"url": url, "follow": ["*"]}})
    return user


@pytest.mark.on("postgres", "mysql")
def test_a_lost_grant_fails_and_is_no_drop(lab):
    user = follow_shop_as_new_user(lab)
    lab.db.run(
        f"GRANT SELECT (id, status, qty, note) ON orders TO {user}",
        *(f"GRANT SELECT ON {table} TO {user}" for table in ("customers", "regions")),
    )
    sync_all(lab, 0)

    lab.db.run(
        f"REVOKE SELECT (qty) ON orders FROM {user}", f"REVOKE SELECT ON regions FROM {user}"
    )
    found = failures(lab, 1)
    assert sorted(found) == ["orders", "regions"]
    assert all("denied" in message for message in found.values())
    assert wide(lab, "orders", "id, qty") == source(lab, "orders", "id, qty")

    lab.db.run(f"GRANT SELECT (qty) ON orders TO {user}", f"GRANT SELECT ON regions TO {user}")
    lab.db.run("ALTER TABLE orders DROP COLUMN note")
    assert sync_all(lab, 2) == ["orders: The column note is gone."]


@pytest.mark.on("postgres")
def test_a_table_that_the_user_may_not_read_is_named_and_copied_once_it_is_granted(lab):
    user = follow_shop_as_new_user(lab)
    lab.db.run(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}")
    sync_all(lab, 0)
    lab.db.run("CREATE TABLE refunds (id int PRIMARY KEY, total int, api_key text)")
    lab.db.run("INSERT INTO refunds VALUES (1, 5, 'k')")
    assert sync_all(lab, 1) == ["refunds: The table refunds may not be read by the user."]
    assert sync_all(lab, 2) == []
    assert "not copied  refunds in shop may not be read by the user" in lab.dq("check").stdout

    lab.db.run(f"GRANT SELECT ON refunds TO {user}")
    assert sync_all(lab, 3) == [
        "refunds: The table refunds is new.",
        "refunds: The column api_key looks secret.",
    ]
    assert lab.columns("refunds__wide") == ["id", "total", "_dq_rejected"]
    assert wide(lab, "refunds", "id, total") == [(1, 5)]
    assert "not copied  refunds" not in lab.dq("check").stdout


def test_the_loss_of_most_columns_fails_until_it_is_forced(lab):
    follow_shop(lab)
    sync_all(lab, 0)
    lab.db.run(*(f"ALTER TABLE orders DROP COLUMN {name}" for name in ("status", "qty", "note")))
    assert "lost 3 of its 4 columns at once" in failures(lab, 1)["orders"]
    assert wide(lab, "orders", "qty") == [(5,), (7,), (None,)]

    assert lab.dq("resync", "orders", "--force", day=1).exit_code == 0
    assert wide(lab, "orders", "qty") == [(None,)] * 3


def test_a_migration_in_mid_sync_is_followed(lab):
    follow_shop(lab)
    outcomes = lab.project(0).iter_sync("orders")  # which has read the catalog
    lab.db.run("ALTER TABLE orders DROP COLUMN note")
    assert [outcome.validity.valid for outcome in outcomes] == [3]


def test_star_takes_the_columns_of_a_view(lab):
    follow_shop(lab, follow=[])
    lab.db.run("CREATE VIEW paid AS SELECT id, qty FROM orders")
    lab.declare_table("paid", columns="*")
    sync_all(lab, 0)
    assert wide(lab, "paid", "id, qty") == source(lab, "paid", "id, qty")


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"key": "id", "columns": {"*": {"owner": "x"}}}, "takes no settings"),
        ({"key": [], "columns": ["qty"]}, "cannot list its columns"),
        ({"key": [], "columns": "*", "history": True}, "cannot have `history`"),
    ],
)
def test_mistakes_with_star(lab, entry, cause):
    lab.declare("tables", "orders", **entry)
    with pytest.raises(ConfigError, match=cause):
        lab.project(0)
