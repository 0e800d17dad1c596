import json
from importlib.resources import files

import jsonschema_rs
import pytest

from dq_assets.config.document import read_document
from dq_assets.config.spec import editor_schema
from dq_assets_tests.support.chinook import load_chinook
from dq_assets_tests.support.servers import PASSWORD

SHIPPED = json.loads((files("dq_assets") / "dq.schema.json").read_text())


def init(lab, *options):
    (lab.folder / "dq.yaml").unlink()
    result = lab.dq("init", "--from", lab.db.url, *options)
    assert result.exit_code == 0, result.output
    jsonschema_rs.validate(SHIPPED, read_document(lab.folder / "dq.yaml").data)
    return result.stdout, lab.project().config.elements


@pytest.mark.on("sqlite", "postgres", "mysql")
@pytest.mark.slow
def test_chinook_is_drafted_synced_and_cross_checked_with_no_line_written_by_hand(lab):
    load_chinook(lab.db)
    output, elements = init(lab)
    assert "10 anchors, 43 attributes, 10 links" in output
    assert "Not modelled" not in output
    assert (elements["playlist_track"].cardinality, elements["track__album"].anchors) == (
        "M:N",
        ("track", "album"),
    )
    assert [name for name, element in elements.items() if element.schema] == []
    assert (lab.dq("sync").exit_code, lab.dq("diff").exit_code) == (0, 0)
    assert lab.sql("SELECT count(*), count(Composer) FROM track__wide") == [(3503, 2526)]


@pytest.mark.on("all")
def test_awkward_tables_are_drafted_or_explained(lab):
    def run(*statements):
        lab.db.run(*(s.replace('"', "`") if lab.db.engine == "mysql" else s for s in statements))

    run(
        'CREATE TABLE "user" (id INT PRIMARY KEY, "order" INT, "Full Name: #1" VARCHAR(9), '
        f'password_hash TEXT, "updatedAt" {lab.timestamp})',
        'CREATE TABLE profile (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES "user" (id))',
        "CREATE TABLE events (what TEXT)",
        "CREATE TABLE audit_log (id INT PRIMARY KEY)",
        "CREATE VIEW recent AS SELECT * FROM events",
        """INSERT INTO "user" VALUES (1, 2, 'x', 'hunter2', '2026-04-01 00:00:00')""",
    )
    output, elements = init(lab, "--exclude", "audit_*")
    assert list(elements)[:2] in (["profile", "user"], ["user", "profile"])
    assert {name for name in elements if "__" in name} == {
        "user__order",
        "user__full_name_1",
        "user__updated_at",
        "profile__user",
    }
    assert (elements["user"].changed_at, elements["profile__user"].cardinality) == (
        "updatedAt",
        "1:1",
    )
    for line in (
        "user__password_hash looks secret",
        "events: it has no primary key",
        "recent: it is a view",
    ):
        assert line in output
    text = (lab.folder / "dq.yaml").read_text()
    assert ("  # user__password_hash:" in text, PASSWORD[-4:] in text) == (True, False)
    assert lab.dq("sync").exit_code == 0


@pytest.mark.on("postgres")
def test_partitions_enums_json_and_schemas_on_postgres(lab):
    lab.db.run(
        "CREATE TYPE mood AS ENUM ('sad', 'it''s fine'); CREATE SCHEMA crm",
        "CREATE TABLE crm.visits (id INT PRIMARY KEY, mood mood, tags TEXT[], extra JSONB, "
        "span int4range, wait interval) PARTITION BY HASH (id)",
        "CREATE TABLE crm.visits_0 PARTITION OF crm.visits "
        "FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        "INSERT INTO crm.visits VALUES (1, 'sad', NULL, NULL, '[1,2)', '1 day')",
    )
    output, elements = init(lab, "--table", "crm.*")
    assert list(elements) == ["crm_visits", *(f"crm_visits__{c}" for c in ("mood", "span", "wait"))]
    assert output.count("not one atomic value") == 2
    assert (lab.folder / ".env").stat().st_mode & 0o077 == 0
    assert ".env" in (lab.folder / ".gitignore").read_text().split()
    assert lab.dq("sync").exit_code == 0


@pytest.mark.on("all")
def test_values_land_after_a_drafted_columns_type_length_or_labels_change(lab):
    def create(amount, code, labels):
        mood = {"postgres": "mood", "sqlite": "TEXT"}.get(lab.db.engine, f"ENUM({labels})")
        lab.db.run("DROP TABLE IF EXISTS t")
        if lab.db.engine == "postgres":
            lab.db.run(f"DROP TYPE IF EXISTS mood; CREATE TYPE mood AS ENUM ({labels})")
        lab.db.run(
            f"CREATE TABLE t (id INT PRIMARY KEY, amount {amount}, code {code}, mood {mood})"
        )

    create("INT", "VARCHAR(2)", "'blob'")
    lab.db.run("INSERT INTO t VALUES (1, 5, 'ab', 'blob')")
    init(lab)
    lab.sync("*", 0)
    create("DECIMAL(5,2)", "VARCHAR(9)", "'blob', 'glad'")
    lab.db.run("INSERT INTO t VALUES (1, 5.25, 'longer', 'glad')")
    lab.sync("*", 1)
    assert lab.sql("SELECT * FROM t__wide") == [(1, 5.25, "longer", "glad")]
    assert lab.letters() == []


@pytest.mark.on("all")
def test_secrets_are_left_out_by_their_own_name_or_their_tables(lab):
    lab.db.run(
        "CREATE TABLE organizations (id INT PRIMARY KEY, name TEXT, hmac_key TEXT, "
        "stripe_key TEXT, sort_key TEXT, date_key INT, monkey TEXT, api_key_id INT, "
        f"password_changed_at {lab.timestamp})",
        "CREATE TABLE api_keys (id INT PRIMARY KEY, organization_id INT, name TEXT, value TEXT, "
        f"plain TEXT, uses INT, created_at {lab.timestamp}, "
        "FOREIGN KEY (organization_id) REFERENCES organizations (id))",
        "CREATE TABLE recovery_codes (id INT PRIMARY KEY, code INT)",
        "CREATE TABLE auth_tokens (value VARCHAR(40) PRIMARY KEY, name TEXT)",
        "CREATE TABLE calls (id INT PRIMARY KEY, caller VARCHAR(40), "
        "FOREIGN KEY (caller) REFERENCES auth_tokens (value))",
        "CREATE TABLE sessions (id INT PRIMARY KEY, referrer TEXT, payload TEXT)",
        "CREATE TABLE translation_keys (id INT PRIMARY KEY, value TEXT)",
        "CREATE TABLE customers (customer_key VARCHAR(9) PRIMARY KEY, value TEXT)",
    )
    output, elements = init(lab)
    ordinary = {
        "organizations": "name sort_key date_key monkey api_key_id password_changed_at",
        "api_keys": "organization name uses created_at",
        "recovery_codes": "",
        "calls": "",
        "sessions": "referrer",
        "translation_keys": "value",
        "customers": "value",
    }
    columns = {f"{table}__{name}" for table, names in ordinary.items() for name in names.split()}
    assert set(elements) == {*ordinary, *columns}
    for line in ("api_keys__value", "organizations__hmac_key", "auth_tokens: its key value"):
        assert f"{line} looks secret" in output


def test_init_never_overwrites_and_its_starter_loads(lab):
    before = (lab.folder / "dq.yaml").read_text()
    assert (lab.dq("init").exit_code, (lab.folder / "dq.yaml").read_text()) == (2, before)
    (lab.folder / "dq.yaml").unlink()
    assert [lab.dq(command).exit_code for command in ("init", "check", "sync", "status")] == [0] * 4


def test_the_shipped_editor_schema_is_current_and_takes_the_demo():
    assert editor_schema() == SHIPPED, "run `make dq_assets/dq.schema.json`"
    demo = read_document(files("dq_assets.demo") / "project" / "dq.yaml").data
    assert jsonschema_rs.is_valid(SHIPPED, demo)
    assert not jsonschema_rs.is_valid(SHIPPED, {**demo, "anchor": {}})
