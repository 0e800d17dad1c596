"""Other people in a PostgreSQL warehouse: their views, and the rights that they give us."""

import uuid

import pytest

from dq_assets import Failed
from dq_assets_tests.support.orders import declare_column, orders, stored_tables
from dq_assets_tests.support.servers import PASSWORD

pytestmark = pytest.mark.parametrize(("engine", "warehouse"), [("postgres", "postgres")])


def role(lab, *grants):
    name = f"role_{uuid.uuid4().hex[:8]}"
    lab.warehouse.run(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    lab.warehouse.run(*(f"GRANT {grant} TO {name}" for grant in grants))
    return name


def as_ordinary_user(lab, *grants):
    name = role(lab, f"CREATE ON DATABASE {lab.warehouse.name}", *grants)
    lab.save(warehouse=lab.warehouse.url.replace("//dq:", f"//{name}:"))
    return name


def load_with_a_report(lab, owner):
    lab.db.run("CREATE TABLE t AS SELECT 1 AS id, 5 AS qty, 'a' AS code, 2.5 AS rate")
    lab.declare("anchors", "things", query="SELECT id FROM t")
    for column in ("qty", "rate"):
        lab.attribute(f"SELECT id, {column} FROM t", column)
    lab.sync("*", 0)
    lab.warehouse.run(
        f"CREATE SCHEMA marts AUTHORIZATION {owner}",
        "CREATE VIEW marts.report WITH (security_barrier) "
        "AS SELECT id, qty, rate FROM things__wide",
        "CREATE VIEW marts.total AS SELECT sum(qty) FROM marts.report",
        f"ALTER VIEW marts.report OWNER TO {owner}; ALTER VIEW marts.total OWNER TO {owner}",
        f"GRANT SELECT ON things__wide TO {owner}; GRANT SELECT (qty) ON marts.report TO PUBLIC",
        "COMMENT ON VIEW marts.report IS 'It''s ours'; COMMENT ON COLUMN marts.report.qty IS 'n'",
    )


def report(lab):
    return lab.sql(
        """
        SELECT relowner::regrole::text, reloptions, obj_description(oid), col_description(oid, 2),
               has_column_privilege('public', oid, 'qty', 'SELECT'), (TABLE marts.total)
        FROM pg_class WHERE oid = 'marts.report'::regclass
        """
    )


def test_another_roles_view_survives_a_new_attribute_and_a_wider_scale(lab):
    as_ordinary_user(lab, "CREATE ON SCHEMA public")
    load_with_a_report(lab, role(lab))
    before = report(lab)
    code = {"anchor": "things", "query": "SELECT id, code FROM t"}
    lab.save(attributes={"code": code, **lab.config["attributes"]})  # in front of the others
    lab.db.run("UPDATE t SET rate = 2.125")
    assert lab.dq("sync", day=1).exit_code == 0
    assert report(lab) == before
    assert lab.sql("SELECT code, rate::text FROM things__wide") == [("a", "2.125")]


def test_views_survive_a_wider_type(lab):
    ours = as_ordinary_user(lab, "CREATE ON SCHEMA public")
    load_with_a_report(lab, analyst := role(lab))
    lab.warehouse.run(f"GRANT {analyst} TO {ours}")
    before = report(lab)
    lab.db.run("ALTER TABLE t ALTER qty TYPE bigint")
    assert lab.dq("sync", day=1).exit_code == 0
    assert report(lab) == before
    assert lab.sql("SELECT pg_typeof(qty)::text FROM marts.report") == [("bigint",)]


@pytest.mark.parametrize(("type_", "is_member"), [("bigint", False), ("text", True)])
def test_a_view_that_cannot_survive_is_named_and_left_alone(lab, type_, is_member):
    ours = as_ordinary_user(lab, "CREATE ON SCHEMA public")
    load_with_a_report(lab, analyst := role(lab))
    if is_member:
        lab.warehouse.run(f"GRANT {analyst} TO {ours}")
    before = report(lab)
    lab.db.run(f"ALTER TABLE t ALTER qty TYPE {type_}")
    failure = lab.fail("qty", 1)
    assert f"the view marts.{'total' if is_member else 'report'}" in failure.cause
    assert report(lab) == before


@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_views_and_grants_on_a_table_survive_holds_and_new_columns(lab, kind):
    """The analyst has no rights in the schema `_dq`, and our user is not a member of their role."""
    as_ordinary_user(lab, "CREATE ON SCHEMA public")
    orders(lab, 30, qty={"schema": {"maximum": 99}, "on_invalid": "halt"})
    lab.sync("orders", 0)
    analyst = role(lab, "CREATE ON SCHEMA public", "SELECT ON orders, orders__qty, orders__sku")
    lab.warehouse.run(f"GRANT SELECT (id, qty, sku) ON orders__wide TO {analyst}")
    reads = {
        "keys": "id FROM orders",
        "skus": "sku FROM orders__sku",
        "quantities": "qty FROM orders__qty",
        "wide": "id, qty, sku FROM orders__wide",
    }
    lab.warehouse.run(
        f"SET ROLE {analyst}", *(f"CREATE {kind} {n} AS SELECT {q}" for n, q in reads.items())
    )
    turns = [  # a change, the member that then fails, and the rows of each view
        ("UPDATE orders SET qty = 100 WHERE id = 9", ["orders__qty"], [29, 29, 30, 29]),
        ("UPDATE orders SET qty = 9 WHERE id = 9", [], [28] * 4),
        ("ALTER TABLE orders RENAME sku TO code", ["orders__sku"], [27, 28, 27, 27]),
        ("ALTER TABLE orders RENAME code TO sku", [], [26] * 4),
        ("ALTER TABLE orders ADD note text DEFAULT 'new'", [], [25] * 4),
    ]
    for day, (change, failing, counts) in enumerate(turns, 1):
        lab.db.run(change, f"DELETE FROM orders WHERE id = {day}")
        if "note" in change:
            declare_column(lab, "note")
        assert [o.element for o in lab.attempt("orders", day) if isinstance(o, Failed)] == failing
        with lab.warehouse.connect() as theirs:
            theirs.execute(f"SET ROLE {analyst}")
            for name in reads if kind != "VIEW" else ():
                theirs.execute(f"REFRESH {kind} {name}")
            assert [theirs.execute(f"TABLE {name}").rowcount for name in reads] == counts
    assert lab.sql("SELECT DISTINCT note FROM orders__wide") == [("new",)]
    assert (len(stored_tables(lab)), lab.dq("diff", day=5).exit_code) == (1, 0)


@pytest.mark.parametrize("reads", ["orders__qty", "orders__wide"])
@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_a_view_that_blocks_a_members_new_type_stops_no_other_member(lab, kind, reads):
    orders(lab, 5, net={"sql": "id * 2"})
    lab.sync("orders", 0)
    lab.warehouse.run(f"CREATE {kind} report AS SELECT sum(qty) FROM {reads}")
    lab.warehouse.run("CREATE VIEW harmless AS SELECT id, qty FROM orders__wide")
    lab.db.run("ALTER TABLE orders ALTER qty TYPE text", "DELETE FROM orders WHERE id = 1")
    failed = {o.element: o for o in lab.attempt("orders", 1) if isinstance(o, Failed)}
    assert "the view report" in failed["orders__qty"].failure.cause
    assert (len(lab.table("orders__qty")), len(lab.table("orders__sku"))) == (5, 4)
    lab.warehouse.run(f"DROP {kind} report")
    lab.sync("orders", 1)
    assert lab.table("harmless") == lab.table("orders__qty") == [(n, str(n)) for n in range(2, 6)]
    assert len(stored_tables(lab)) == 1


@pytest.mark.parametrize(
    ("reads", "kind", "type_"),
    [("t__history", "VIEW", "text"), ("t__qty__history", "MATERIALIZED VIEW", "bigint")],
)
def test_a_view_on_a_history_that_blocks_a_new_type_stops_no_other_column(lab, reads, kind, type_):
    def current():
        return lab.sql("SELECT qty::text, n FROM t__history WHERE valid_to IS NULL")

    lab.db.run("CREATE TABLE t AS SELECT 1 AS id, 5 AS qty, 0 AS n")
    lab.declare_table("t", columns={"qty": {"history": True}, "n": None}, history=True)
    lab.sync("t", 0)
    lab.warehouse.run(f"CREATE {kind} report AS SELECT sum(qty) FROM {reads}")
    lab.db.run(f"ALTER TABLE t ALTER qty TYPE {type_}")
    for day in (1, 3):
        lab.db.run(f"UPDATE t SET n = {day}")
        [failed] = [o for o in lab.attempt("t", day) if isinstance(o, Failed)]
        assert (failed.element, "the view report" in failed.failure.cause) == ("t__qty", True)
        assert current() == [(None if reads == "t__history" else "5", day)]
        assert lab.table("t__n") == [(1, day)]
    lab.warehouse.run(f"DROP {kind} report")
    lab.sync("t", 3)
    assert (current(), len(lab.table("t__qty__history"))) == ([("5", 3)], 1)
    assert lab.dq("diff", day=3).exit_code == 0


def test_a_view_on_a_history_reads_the_new_column_once_the_old_is_set_aside(lab):
    lab.db.run("CREATE TABLE t AS SELECT 1 AS id, 2.5 AS rate")
    lab.declare_table("t", columns=["rate"], history=True)
    lab.sync("t", 0)
    lab.warehouse.run("CREATE VIEW report AS SELECT rate FROM t__history WHERE valid_to IS NULL")
    lab.db.run("ALTER TABLE t ALTER rate TYPE float8")
    lab.sync("t", 1)
    assert ("rate_before_1" in lab.columns("t__history"), lab.table("report")) == (True, [(2.5,)])


def test_a_view_on_a_feed_survives_a_retyped_column(lab):
    lab.feed()
    lab.drop("a.jsonl", [{"num": 1, "price": 2}])
    lab.ingest()
    lab.warehouse.run("CREATE VIEW report AS SELECT num FROM orders")
    lab.feed({"properties": {"num": {"type": "number"}, "price": {"type": "number"}}})
    lab.drop("b.jsonl", [{"num": 1.5, "price": 2}])
    lab.ingest()
    assert lab.table("report") == [(1,), (1.5,)]


def test_check_finds_the_grants_that_a_sync_lacks(lab):
    lab.items()
    ours = as_ordinary_user(lab)
    lab.warehouse.run("REVOKE CREATE ON SCHEMA public FROM PUBLIC")  # as from version 15 on
    result = lab.dq("check")
    grant = f"GRANT USAGE, CREATE ON SCHEMA public TO {ours}"
    assert (result.exit_code != 0, grant in result.stderr) == (True, True)
    lab.warehouse.run(grant)
    assert (lab.dq("check").exit_code, lab.dq("sync", day=0).exit_code) == (0, 0)


@pytest.mark.parametrize("kind", ["VIEW", "MATERIALIZED VIEW"])
def test_a_removed_column_stays_as_null_for_as_long_as_a_view_needs_it(lab, kind):
    lab.db.run(
        "CREATE TABLE t AS SELECT n AS id, n AS a, n AS b, n AS c FROM unnest('{1,2}'::int[]) n"
    )
    lab.declare_table("t", columns=["a", "b"])
    lab.declare("attributes", "c", anchor="t", query="SELECT id, c FROM t")
    lab.save(publish="copy.duckdb")
    lab.sync("*", 0)
    lab.warehouse.run(f"CREATE {kind} report AS SELECT * FROM t__wide")
    lab.declare_table("t", columns=["b"])
    lab.db.run("DELETE FROM t WHERE id = 2")
    lab.sync("*", 1)
    assert lab.sql("SELECT id, a, b, c FROM t__wide") == [(1, None, 1, 1)]
    if kind == "VIEW":  # which is also remade with a table that it reads
        lab.db.run("ALTER TABLE t ALTER c TYPE bigint")
        lab.sync("*", 2)
    lab.save(attributes={})
    lab.sync("*", 3)
    lab.project(3).drop("t__a", "c")
    if kind != "VIEW":
        lab.warehouse.run(f"REFRESH {kind} report")
    assert lab.table("report") == [(1, None, 1, None, None)]
    lab.warehouse.run(f"DROP {kind} report", "CREATE VIEW narrow AS SELECT b FROM t__wide")
    lab.sync("*", 3)
    assert lab.columns("t__wide") == ["id", "b", "_dq_rejected"]


def test_a_view_that_reads_a_former_key_is_not_given_nulls(lab):
    lab.db.run("CREATE TABLE t AS SELECT 1 AS id, 2 AS code")
    lab.declare_table("t")
    lab.sync("t", 0)
    lab.warehouse.run("CREATE VIEW report AS SELECT id FROM t__wide")
    lab.declare_table("t", key="code")
    assert "the view report" in lab.fail("t", 1).cause
    assert lab.table("report") == [(1,)]


def test_a_view_that_a_restore_made_again_is_not_taken_for_replaced(lab):
    orders(lab, 5)
    lab.sync("orders", 0)
    lab.warehouse.run("UPDATE _dq.views SET query = query || 'of other object ids'")
    [(query,)] = lab.sql("SELECT rtrim(pg_get_viewdef('orders__qty'), ';')")
    lab.warehouse.run(f"CREATE OR REPLACE VIEW orders__qty AS {query} AND id > 1")
    assert [result.element for result in lab.project(0).diff() if result.faults] == ["orders__qty"]


def test_a_history_follows_a_name_that_changes_only_its_case(lab):
    lab.db.run('CREATE TABLE t AS SELECT n AS "ID", n AS "Qty" FROM generate_series(1, 3) AS n')
    lab.declare_table("t", key="ID", columns={"Qty": {"name": "qty"}}, history=True)
    lab.sync("t", 0)
    lab.db.run('ALTER TABLE t RENAME "Qty" TO qty', 'ALTER TABLE t RENAME "ID" TO id')
    lab.db.run("DELETE FROM t WHERE id = 3")
    lab.declare_table("t", columns={"qty": {"name": "qty"}}, history=True)
    lab.sync("t", 1)
    assert lab.project(1).forget("t", 3).erased == {"t__history": 1}
    current = lab.sql("SELECT id, qty FROM t__history WHERE valid_to IS NULL ORDER BY id")
    assert (current, lab.dq("diff", day=1).exit_code) == ([(1, 1), (2, 2)], 0)
