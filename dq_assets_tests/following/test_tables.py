"""What `follow` takes, and what becomes of a table that is added, dropped, renamed or swapped."""

import shutil

import pytest

from dq_assets_tests.support.databases import SqliteDatabase
from dq_assets_tests.support.following import failures, follow_shop, source, sync_all, wide


@pytest.mark.on("all")
@pytest.mark.both_warehouses
def test_tables_come_go_and_are_renamed_with_one_notice_each(lab):
    follow_shop(lab, ignore=["*_old"])
    sync_all(lab, 0)
    lab.db.run(
        "CREATE TABLE refunds (id INTEGER PRIMARY KEY, cents INTEGER)",
        "CREATE TABLE refunds_old (id INTEGER PRIMARY KEY)",
        "INSERT INTO refunds VALUES (1, 250)",
        "DROP TABLE customers",
    )
    assert sorted(sync_all(lab, 1)) == [
        "customers: The table customers is gone.",
        "refunds: The table refunds is new.",
    ]
    assert wide(lab, "refunds", "id, cents") == [(1, 250)]
    assert wide(lab, "customers", "email") == [("a@example.com",)]
    assert lab.project(1).leftovers() == ["customers"]

    lab.db.run("ALTER TABLE orders RENAME TO purchases", "UPDATE purchases SET qty = 9")
    told = sync_all(lab, 2)
    name = "orders" if lab.db.engine == "postgres" else "purchases"
    assert len(told) == (1 if name == "orders" else 2)
    assert wide(lab, name, "id, qty") == source(lab, "purchases", "id, qty")
    assert {s.name: s.state for s in lab.project(2).status()} == dict.fromkeys(
        [name, "refunds", "regions"], "ok"
    )
    assert lab.project(2).drop("customers") == ["customers"]
    assert lab.columns("customers__wide") == []


@pytest.mark.on("postgres")
@pytest.mark.both_warehouses
def test_renames_outlast_the_journal_and_a_name_decides_a_swap(lab):
    follow_shop(lab, ignore=["*_old"])
    lab.db.run("INSERT INTO orders (id) SELECT generate_series(10, 60)")
    sync_all(lab, 0)
    lab.db.run("ALTER TABLE orders RENAME id TO order_id", "ALTER TABLE orders RENAME TO purchases")
    sync_all(lab, 1)
    shutil.rmtree(lab.folder / ".dq")
    lab.db.run("UPDATE purchases SET qty = 1")
    assert sync_all(lab, 2) == []
    assert wide(lab, "orders", "order_id, id, qty") == source(
        lab, "purchases", "order_id, order_id, qty"
    )

    lab.db.run("CREATE TABLE orders (LIKE purchases INCLUDING ALL)")
    lab.db.run("ALTER TABLE purchases RENAME TO orders_old")
    assert "shrink guard" in failures(lab, 3)["orders"]
    lab.db.run("INSERT INTO orders SELECT order_id, status, 2, note FROM orders_old")
    sync_all(lab, 3)
    assert wide(lab, "orders", "order_id, qty") == source(lab, "orders", "order_id, qty")


@pytest.mark.on("postgres")
def test_what_was_kept_back_does_not_arrive_under_a_tables_new_name(lab):
    follow_shop(lab, ignore=["regions", "pay", "*_new"])
    lab.declare_table("orders", columns="*", ignore=["note"])
    lab.db.run("CREATE TABLE pay (id INTEGER)", "CREATE TABLE refunds_new (id INTEGER)")
    sync_all(lab, 0)
    lab.db.run(
        "ALTER TABLE regions RENAME TO areas",
        "ALTER TABLE refunds_new RENAME TO refunds",
        "ALTER TABLE customers RENAME password TO pw",
    )
    sync_all(lab, 1)
    for name in ("orders", "customers", "pay"):
        lab.db.run(
            f"ALTER TABLE {name} RENAME TO {name}_1",
            f"CREATE TABLE {name} (LIKE {name}_1 INCLUDING ALL)",
            f"INSERT INTO {name} SELECT * FROM {name}_1",
        )
    assert sorted(sync_all(lab, 2)) == [
        "customers: The table customers is now named customers_1, and another has taken its place.",
        "customers_1: The column pw looks secret.",
        "customers_1: The table customers_1 is new.",
        "orders: The table orders is now named orders_1, and another has taken its place.",
        "orders_1: The table orders_1 used to be named orders, and the entry for that name "
        "in dq.yaml does not apply to it.",
        "pay_1: The table pay_1 used to be named pay, which is under `ignore`.",
    ]
    assert sync_all(lab, 3) == []
    assert {*lab.project(3).config.elements} == {"customers", "customers_1", "orders", "refunds"}
    assert lab.columns("customers_1__wide") == ["id", "email", "_dq_rejected"]

    lab.declare_table("orders_1", columns="*")
    sync_all(lab, 3)
    assert wide(lab, "orders_1", "id, note") == source(lab, "orders_1", "id, note")


def test_a_table_of_secrets_alone_is_left_out_until_it_has_another_column(lab):
    follow_shop(lab, follow=["regions", "api*"])
    lab.db.run("CREATE TABLE api_tokens_old (value TEXT)")
    assert sync_all(lab, 0) == [
        "api_tokens_old: The table api_tokens_old has no column that can be copied."
    ]
    assert sync_all(lab, 1) == []
    lab.db.run("ALTER TABLE api_tokens_old ADD COLUMN id INTEGER")
    assert "api_tokens_old: The table api_tokens_old is new." in sync_all(lab, 2)
    assert lab.columns("api_tokens_old__wide") == ["id", "_dq_rejected"]


@pytest.mark.on("postgres")
def test_a_followed_table_takes_its_new_key(lab):
    follow_shop(lab)
    sync_all(lab, 0)
    lab.db.run(
        "ALTER TABLE orders DROP CONSTRAINT orders_pkey, ADD PRIMARY KEY (id, status)",
        "INSERT INTO orders VALUES (1, 'paid', 1, 'z')",
    )
    assert sync_all(lab, 1) == ["orders: The key of orders went from id to id, status."]
    assert wide(lab, "orders", "id, status, qty") == source(lab, "orders", "id, status, qty")


def test_a_guessed_key_is_given_up_when_a_row_is_repeated(lab):
    follow_shop(lab, follow=["events"])
    lab.db.run("CREATE TABLE events (id INTEGER NOT NULL, kind TEXT)")
    lab.db.run("INSERT INTO events VALUES (1, 'a'), (2, 'b')")
    sync_all(lab, 0)
    assert lab.columns("events") == ["id"]

    lab.db.run("INSERT INTO events VALUES (2, 'b')")
    assert sync_all(lab, 1) == ["events: The key of events went from id to no column."]
    assert sync_all(lab, 2) == []
    assert wide(lab, "events", "id, kind") == [(1, "a"), (2, "b"), (2, "b")]


def test_the_loss_of_most_tables_fails_until_each_is_forced(lab):
    follow_shop(lab)
    sync_all(lab, 0)
    lab.db.run("DROP TABLE orders", "DROP TABLE customers")
    found = failures(lab, 1)
    assert sorted(found) == ["customers", "orders"]
    assert "lost 2 of its 3 followed tables at once" in found["orders"]

    assert lab.dq("resync", "orders", "--force", day=1).exit_code == 0
    assert [*failures(lab, 1)] == ["customers"]
    assert lab.project(1).leftovers() == ["orders"]


def test_another_database_is_followed_only_when_accepted(lab, tmp_path):
    follow_shop(lab)
    sync_all(lab, 0)
    (tmp_path / "staging").mkdir()
    staging = SqliteDatabase(tmp_path / "staging")
    staging.run("CREATE TABLE trials (id INTEGER PRIMARY KEY)")
    lab.save(sources={"shop": {"url": staging.url, "follow": ["*"]}})

    found = failures(lab, 1)
    assert sorted(found) == ["customers", "orders", "regions"]
    assert "--accept-source" in found["orders"]
    sync_all(lab, 1, accept_source=True)
    assert [*lab.project(1).config.elements] == ["trials"]


def test_a_source_that_is_down_keeps_its_tables_and_one_never_read_is_a_problem(lab):
    follow_shop(lab)
    away = lab.db.path.rename(lab.folder / "away")
    assert lab.dq("sync", day=0).exit_code != 0
    assert lab.dq("check", day=0).exit_code != 0
    assert [problem.headline for problem in lab.project(0).problems()] == [
        "nothing is copied from it"
    ]

    away.rename(lab.db.path)
    sync_all(lab, 0)
    lab.db.path.rename(away)
    assert sorted(failures(lab, 1)) == ["customers", "orders", "regions"]


def test_an_entry_overrides_and_dq_yaml_can_refer_to_a_followed_table(lab):
    follow_shop(lab)
    lab.db.run('CREATE TABLE "order lines" (id INTEGER PRIMARY KEY, "a""b" TEXT)')
    lab.declare_table("sales", **{"from": "orders", "columns": {"qty": {"link": "regions"}}})
    lab.declare("checks", "known", asset="customers__wide", query="SELECT 1 WHERE FALSE")
    sync_all(lab, 0)
    assert lab.columns("sales__wide") == ["id", "qty", "_dq_rejected"]
    assert lab.columns("order_lines__wide") == ["id", 'a"b', "_dq_rejected"]
    assert lab.columns("orders__wide") == []

    lab.db.run("DROP TABLE customers")
    assert "the table customers is gone" in failures(lab, 1)["customers"]


def test_each_change_is_alerted_once_to_the_owner(lab, webhook):
    follow_shop(lab, follow=["orders", "re*"])
    sync_all(lab, 0)
    lab.db.run("ALTER TABLE orders ADD COLUMN channel TEXT", "DROP TABLE regions")
    for day in (1, 1, 2, 3):
        sync_all(lab, day)
        lab.project(day).notify()
    sent = str(webhook.alerts)
    assert (sent.count("channel is new"), sent.count("regions is gone")) == (1, 1)
    assert "recovered" not in sent.lower()
    assert lab.project(3).problems() == []
