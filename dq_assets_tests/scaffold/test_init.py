import json
import re
from datetime import timedelta
from importlib.resources import files

import jsonschema_rs
import pytest

from dq_assets.config.document import read_document
from dq_assets.config.spec import editor_schema
from dq_assets.scaffold.databases import modelling, sources
from dq_assets_tests.support.servers import PASSWORD

SHIPPED = json.loads((files("dq_assets") / "dq.schema.json").read_text())


def init(lab, *options):
    (lab.folder / "dq.yaml").unlink()
    result = lab.dq("init", "--from", lab.db.url, *options)
    assert result.exit_code == 0, result.output
    drafted = read_document(lab.folder / "dq.yaml").data
    jsonschema_rs.validate(SHIPPED, drafted)
    lab.project()
    return result.stdout, drafted["tables"]


def run(lab, *statements):
    """Runs statements that quote names in the standard way."""
    lab.db.run(*["SET sql_mode = 'ANSI_QUOTES'"] * (lab.db.engine == "mysql"), *statements)


def left_out(output):
    return dict(re.findall(r"^Left out \((.*?)\): (.*)\.$", output, re.MULTILINE))


@pytest.mark.on("all")
def test_keys_and_links_are_drafted_and_what_is_left_out_is_explained(lab):
    run(
        lab,
        'CREATE TABLE "user" (id INT PRIMARY KEY, boss INT, email VARCHAR(9) UNIQUE, '
        f'password_hash TEXT, "updatedAt" {lab.timestamp}, '
        'FOREIGN KEY (boss) REFERENCES "user" (id))',
        f'CREATE TABLE profile (id INT PRIMARY KEY, "UPDATED_AT" {lab.timestamp}, '
        'FOREIGN KEY (id) REFERENCES "user" (id))',
        "CREATE TABLE seats (who INT, n INT, price INT, PRIMARY KEY (who, n), "
        'FOREIGN KEY (who) REFERENCES "user" (id))',
        "CREATE TABLE tickets (id INT PRIMARY KEY, who INT, n INT, email VARCHAR(9), "
        "FOREIGN KEY (who, n) REFERENCES seats (who, n), "
        'FOREIGN KEY (email) REFERENCES "user" (email))',
        "CREATE TABLE audit_log (id INT PRIMARY KEY)",
        "CREATE VIEW recent AS SELECT * FROM seats",
        """INSERT INTO "user" VALUES (1, NULL, 'x', 'hunter2', '2026-04-01 00:00:00')""",
        "INSERT INTO profile VALUES (1, '2026-04-01 00:00:00')",
        "INSERT INTO seats VALUES (1, 1, 5), (1, 2, 6)",
    )
    output, tables = init(lab, "--exclude", "audit_*")
    assert tables == {
        "user": {
            "key": "id",
            "changed_at": "updatedAt",
            "columns": {"boss": {"link": "user"}, "email": {"sensitive": True}, "updatedAt": None},
            "ignore": ["password_hash"],
        },
        "profile": {
            "key": "id",
            "changed_at": '"UPDATED_AT"',
            "columns": {"id": {"link": "user"}, "UPDATED_AT": None},
        },
        "seats": {"key": ["who", "n"], "columns": {"who": {"link": "user"}, "price": None}},
        "tickets": {"key": "id", "columns": {"who": None, "n": None, "email": {"sensitive": True}}},
    }
    text = (lab.folder / "dq.yaml").read_text()
    for said in (output, text):
        assert re.search(r"\(by --table or --exclude\):[\s#]+audit_log", said)
        assert re.search(r"\(a view.*\):[\s#]+recent", said)
        assert re.search(r"\(as a link.*\):[\s#]+.*tickets \(who, n\)", said)
        assert "tickets (email)" in said
    assert left_out(output)["looks secret"] == "user.password_hash"
    assert ("- password_hash  # looks secret" in text, PASSWORD[-4:] in text) == (True, False)
    assert [lab.dq(command).exit_code for command in ("check", "sync", "diff")] == [0] * 3
    assert lab.table("seats__wide") == [(1, 1, 5, None), (1, 2, 6, None)]


@pytest.mark.on("all")
def test_without_a_primary_key_an_index_or_a_column_found_unique_is_the_key(lab):
    pair = (
        "(a INT NOT NULL, b INT NOT NULL, "
        "FOREIGN KEY (a) REFERENCES p (id), FOREIGN KEY (b) REFERENCES p (id))"
    )
    contents = {
        "p (id INT PRIMARY KEY)": "(1), (2)",
        'indexed (id INT, "a b" INT NOT NULL, c INT NOT NULL)': "(1, 1, 1)",
        'categories (id INT NOT NULL, "CategoryID" INT NOT NULL)': "(1, 1), (1, 2)",
        "countries (id INT, code VARCHAR(2) NOT NULL)": "(1, 'de'), (NULL, 'fr')",
        "events (user_id INT, token TEXT)": "(1, 'x'), (1, 'y')",
        f"follows {pair}": "(1, 1), (1, 2)",
        f"repeats {pair}": "(1, 2), (1, 2)",
        f"likes {pair.replace('(a', '(n INT, a', 1)}": "(0, 1, 1), (0, 1, 2)",
    }
    for table, rows in contents.items():
        run(lab, f"CREATE TABLE {table}", f"INSERT INTO {table.split()[0]} VALUES {rows}")
    run(lab, 'CREATE UNIQUE INDEX one_each ON indexed ("a b", c)')
    output, tables = init(lab)
    assert {name: table["key"] for name, table in tables.items()} == {
        "p": "id",
        "indexed": ["a b", "c"],
        "categories": "CategoryID",
        "countries": "code",
        "likes": ["a", "b"],
        "events": [],
        "follows": [],  # whose key would be all its columns, and so merge a later repeat
        "repeats": [],
    }
    assert tables["likes"]["columns"] == {"n": None, "a": {"link": "p"}, "b": {"link": "p"}}
    assert tables["events"] == {"key": [], "columns": "*", "ignore": ["token"]}
    assert "with no key: events, follows, repeats." in output
    assert (lab.folder / "dq.yaml").read_text().count("# unique when dq checked") == 3
    run(lab, "INSERT INTO follows VALUES (1, 2)")
    assert lab.dq("sync").exit_code == 0
    assert sorted(lab.sql("SELECT a, b FROM follows__wide")) == [(1, 1), (1, 2), (1, 2)]
    assert (len(lab.table("events__wide")), "token" in lab.columns("events__wide")) == (2, False)


@pytest.mark.on("all")
def test_no_key_may_be_null_and_an_empty_table_shows_none_unique(lab):
    triple = "(a INT NOT NULL, b INT NOT NULL, c INT, UNIQUE (a, b, c))"
    lab.db.run(
        f"CREATE TABLE vacant {triple}",
        f"CREATE TABLE filled {triple}",
        "INSERT INTO filled VALUES (1, 1, 1)",
        "CREATE TABLE unproven (id INT NOT NULL, v INT)",
        "CREATE TABLE declared (id INT NOT NULL, code INT NOT NULL UNIQUE)",
    )
    keys = {name: table["key"] for name, table in init(lab)[1].items()}
    assert keys == {"declared": "code", "vacant": [], "filled": [], "unproven": []}


@pytest.mark.on("mysql")
def test_a_system_versioned_table_has_the_key_that_it_declares(lab):
    period = (
        "since TIMESTAMP(6) AS ROW START, until TIMESTAMP(6) AS ROW END, "
        "PERIOD FOR SYSTEM_TIME (since, until)"
    )
    versioned = {
        "pairs": "a INT, b INT, v INT, PRIMARY KEY (a, b)",
        "coded": "a INT NOT NULL UNIQUE, b INT, v INT",
        "named": f"a INT, row_end INT, v INT, {period}, PRIMARY KEY (a, row_end)",
    }
    lab.db.run("CREATE TABLE plain (a INT, row_end INT, PRIMARY KEY (a, row_end))")
    for name, columns in versioned.items():
        lab.db.run(
            f"CREATE TABLE {name} ({columns}) WITH SYSTEM VERSIONING",
            f"INSERT INTO {name} VALUES (1, 2, 3{', DEFAULT, DEFAULT' * (name == 'named')})",
            f"UPDATE {name} SET v = 4",
        )
    _, tables = init(lab)
    assert {name: table["key"] for name, table in tables.items()} == {
        "pairs": ["a", "b"],
        "coded": "a",
        "named": ["a", "row_end"],
        "plain": ["a", "row_end"],
    }
    assert (lab.dq("sync").exit_code, lab.table("pairs__v")) == (0, [(1, 2, 4)])


@pytest.mark.on("postgres")
def test_a_search_for_a_key_that_times_out_leaves_out_only_its_table(lab, monkeypatch):
    monkeypatch.setattr(sources, "_TIMEOUT", timedelta(seconds=1))
    lab.db.run(
        "CREATE TABLE busy (id INT NOT NULL, v INT)", "CREATE TABLE idle (id INT PRIMARY KEY)"
    )
    with lab.db.connect() as other:
        other.execute("BEGIN; LOCK TABLE busy")
        output, tables = init(lab)
    [(reason, names)] = left_out(output).items()
    assert (reason.startswith("the search for a key failed"), names) == (True, "busy")
    assert list(tables) == ["idle"]


@pytest.mark.on("all")
@pytest.mark.slow
def test_any_name_is_drafted_so_that_it_loads_and_lands(lab):
    def quoted(name):
        return '"' + name.replace('"', '""') + '"'

    columns = ["order", "Full Name: #1", "a.b", "it's", 'a "b"', "a`b", "größe", "名前", "住所"]
    columns += ["null", "2026", "<<", "${X}", "[a, b]", "a\nb\\", "100%", "wide", "_dq_x", "x" * 60]
    columns += ["Order"] * (lab.db.engine == "postgres")
    names = ["Order Lines", "order_lines", 'v1."a"', "表", "true", "7", "dead_letters", "t__wide"]
    names += ["y" * 60, "order_lines__order"]
    for name in names:
        its = columns if name == "order_lines" else ["order"]
        listed = ", ".join(f"{quoted(column)} INT" for column in its)
        run(
            lab,
            f'CREATE TABLE {quoted(name)} ("the: key" INT PRIMARY KEY, {listed})',
            f"INSERT INTO {quoted(name)} VALUES {tuple(range(len(its) + 1))}",
        )
    output, tables = init(lab)
    assert (len(tables), left_out(output)) == (len(names), {})
    assert tables["order_lines_2"]["from"] == "Order Lines"
    assert tables["order_lines"]["columns"]["order"] == {"name": "order_lines__order_2"}
    lab.sync("*", 0)
    assert lab.table("order_lines__wide") == [(*range(len(columns) + 1), None)]
    assert lab.columns("order_lines__wide")[1:17] == columns[:16]
    others = [lab.table(f"{name}__wide") for name in tables if name != "order_lines"]
    assert others == [[(0, 1, None)]] * (len(names) - 1)


@pytest.mark.on("postgres")
def test_partitions_documents_and_other_schemas_on_postgres(lab):
    lab.db.run(
        "CREATE TYPE mood AS ENUM ('sad', 'it''s fine'); CREATE SCHEMA crm",
        "CREATE TABLE crm.visits (id INT PRIMARY KEY, mood mood, span int4range, photo BYTEA) "
        "PARTITION BY HASH (id)",
        "CREATE TABLE crm.visits_0 PARTITION OF crm.visits "
        "FOR VALUES WITH (MODULUS 1, REMAINDER 0)",
        "CREATE TABLE notes (id INT PRIMARY KEY, visit INT REFERENCES crm.visits, tags TEXT[], "
        "extra JSONB)",
        "INSERT INTO crm.visits VALUES (1, 'sad', '[1,2)', 'x')",
    )
    output, tables = init(lab)
    assert tables == {
        "crm_visits": {"from": "crm.visits", "key": "id", "columns": ["mood", "span", "photo"]},
        "notes": {
            "key": "id",
            "columns": {"visit": {"link": "crm_visits"}, "tags": None, "extra": None},
        },
    }
    assert left_out(output) == {"a partition, which is read through its parent": "crm.visits_0"}
    assert (lab.folder / ".env").stat().st_mode & 0o077 == 0
    assert ".env" in (lab.folder / ".gitignore").read_text().split()
    lab.sync("crm_visits", 0)
    assert lab.table("crm_visits__wide") == [(1, "sad", "[1,2)", b"x", None)]
    assert list(init(lab, "--table", "crm.*")[1]) == ["crm_visits"]


@pytest.mark.on("postgres", "duckdb")
def test_tables_of_one_name_in_several_schemas_are_told_apart(lab):
    relations = ["t", "a.t", '"a.b".t', '"a.t"']
    lab.db.run('CREATE SCHEMA a; CREATE SCHEMA "a.b"')
    for relation in relations:
        lab.db.run(
            f"CREATE TABLE {relation} (id TEXT PRIMARY KEY)",
            f"INSERT INTO {relation} VALUES ('{relation}')",
        )
    tables = init(lab)[1]
    lab.sync("*", 0)
    assert set(tables) == {"t", "a_t", "a_t_2", "a_b_t"}
    for name, table in tables.items():
        assert lab.table(name) == [(table.get("from", name),)]


@pytest.mark.on("postgres")
def test_what_the_user_may_not_read_is_listed(lab):
    role = f"reader_{lab.db.name}"
    lab.db.run(
        f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'",
        *(f"CREATE TABLE {t} (id INT PRIMARY KEY, name TEXT, pay INT)" for t in "abc"),
        f"GRANT SELECT (id, name) ON a TO {role}; GRANT SELECT (name) ON b TO {role}",
    )
    (lab.folder / "dq.yaml").unlink()
    output = lab.dq("init", "--from", lab.db.url.replace("//dq:", f"//{role}:")).stdout
    assert left_out(output) == {"the user may not read it": "a.pay, b.id, b.pay, c"}
    assert (lab.dq("sync").exit_code, lab.columns("a__wide")) == (0, ["id", "name", "_dq_rejected"])


def test_a_full_text_index_is_listed_and_a_draft_with_no_table_loads(lab):
    lab.db.run("CREATE VIRTUAL TABLE docs USING fts5(body)")
    output, tables = init(lab)
    [names] = left_out(output).values()
    assert (tables, names[:6], names[-17:]) == (None, "docs, ", "1 more in dq.yaml")
    assert (lab.folder / "dq.yaml").read_text().endswith("docs_docsize, docs_idx\n")


def test_columns_beyond_what_an_entry_holds_are_ignored(lab, monkeypatch):
    monkeypatch.setattr(modelling, "MAX_COLUMNS", 3)
    lab.db.run("CREATE TABLE t (a INT, b INT, c INT, id INT PRIMARY KEY)")
    assert init(lab)[1] == {"t": {"key": "id", "columns": ["a", "b"], "ignore": ["c"]}}


@pytest.mark.slow
def test_a_large_schema_takes_about_a_line_for_each_column(lab):
    columns = ", ".join(f"column_{n} TEXT" for n in range(12))
    lab.db.run(
        *(
            f"CREATE TABLE t{n} (id INT PRIMARY KEY, parent_id INT REFERENCES t{n // 2}, "
            f"updated_at TIMESTAMP, {columns})"
            for n in range(138)
        )
    )
    assert "138 tables and 2,070 columns" in init(lab)[0]
    assert len((lab.folder / "dq.yaml").read_text().splitlines()) < 2070 * 1.3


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
    assert lab.sql("SELECT * FROM t__wide") == [(1, 5.25, "longer", "glad", None)]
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
    tables = init(lab)[1]
    ordinary = {
        "organizations": "name sort_key date_key monkey api_key_id password_changed_at",
        "api_keys": "organization_id name uses created_at",
        "recovery_codes": "",
        "auth_tokens": "*",
        "calls": "",
        "sessions": "referrer",
        "translation_keys": "value",
        "customers": "value",
    }
    assert {name: " ".join(t.get("columns", ())) for name, t in tables.items()} == ordinary
    assert tables["api_keys"]["ignore"] == ["value", "plain"]
    assert tables["organizations"]["ignore"] == ["hmac_key", "stripe_key"]
    assert (tables["auth_tokens"]["key"], tables["auth_tokens"]["ignore"]) == ([], ["value"])


def test_names_that_only_resemble_secret_or_personal_ones_are_told_apart(lab):
    lab.db.run(
        "CREATE TABLE taxes (id INT PRIMARY KEY)",
        "CREATE TABLE accounts (handle TEXT PRIMARY KEY)",
        "CREATE TABLE events (id INT PRIMARY KEY, state_key TEXT, aggregation_key TEXT, "
        "pushkey TEXT, home_lat REAL, tax_id INT REFERENCES taxes (id), "
        "email TEXT REFERENCES accounts (handle))",
    )
    events = init(lab)[1]["events"]
    assert events["ignore"] == ["pushkey"]
    assert events["columns"] == {
        "state_key": None,
        "aggregation_key": None,
        "home_lat": {"sensitive": True},
        "tax_id": {"link": "taxes"},
        "email": {"link": "accounts", "sensitive": True},
    }


def test_init_never_overwrites_and_its_starter_loads(lab):
    before = (lab.folder / "dq.yaml").read_text()
    assert (lab.dq("init").exit_code, (lab.folder / "dq.yaml").read_text()) == (2, before)
    (lab.folder / "dq.yaml").unlink()
    assert [lab.dq(command).exit_code for command in ("init", "check", "sync", "status")] == [0] * 4


def test_the_starters_example_loads_once_it_is_uncommented(lab, monkeypatch):
    monkeypatch.setenv("SHOP_URL", lab.db.url)
    (path := lab.folder / "dq.yaml").unlink()
    lab.dq("init")
    path.write_text(re.sub(r"(?m)^# ", "", path.read_text().split("\n\n")[1]))
    names = [element.name for element in lab.project().elements()]
    assert sorted(names) == ["items", "items__price", "items__sku", "items__sold"]


def test_the_shipped_editor_schema_is_current_and_takes_the_demo():
    assert editor_schema() == SHIPPED, "run `make dq_assets/dq.schema.json`"
    demo = read_document(files("dq_assets.demo") / "project" / "dq.yaml").data
    assert jsonschema_rs.is_valid(SHIPPED, demo)
    assert not jsonschema_rs.is_valid(SHIPPED, {**demo, "anchor": {}})
