"""Other people in a PostgreSQL warehouse: their views, and the rights that they give us."""

import uuid

import pytest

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
