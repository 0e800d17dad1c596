"""`dq init` on foreign keys that point at a key of another spelling, as `de` does at `DE`."""

import pytest

from dq_assets_tests.support.lab import ordered

ICU = "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
CITEXT = "CREATE SCHEMA more; CREATE EXTENSION citext SCHEMA more"


def draft(lab, key_type, type_, spellings):
    refers = "FOREIGN KEY (country) REFERENCES countries (code)"
    lab.db.run(
        f"CREATE TABLE countries (code {key_type} PRIMARY KEY)",
        f"CREATE TABLE orders (id INT PRIMARY KEY, country {type_}, {refers})",
        f"CREATE TABLE parent (id INT, country {type_}, PRIMARY KEY (id, country), {refers})",
        "INSERT INTO countries VALUES ('DE'), ('FR')",
        "INSERT INTO orders VALUES (99, NULL)",
        *(
            f"INSERT INTO {table} VALUES ({n}, '{spelling}')"
            for table in ("orders", "parent")
            for n, spelling in enumerate(spellings)
        ),
    )
    (lab.folder / "dq.yaml").unlink()
    assert lab.dq("init", "--from", lab.db.url).exit_code == 0
    lab.sync("*", 0)


@pytest.mark.parametrize(
    ("engine", "setup", "key_type", "type_", "spellings"),
    [
        ("mysql", "", "VARCHAR(3) COLLATE utf8mb4_general_ci", None, ["de", "DE ", "dé"]),
        ("mysql", "", "VARCHAR(3) COLLATE utf8mb4_bin", None, ["DE "]),
        ("sqlite", "", "TEXT COLLATE NOCASE", "TEXT", ["de"]),
        ("sqlite", "", "TEXT COLLATE RTRIM", "TEXT", ["DE "]),
        ("postgres", CITEXT, "more.citext", None, ["de"]),
        ("postgres", ICU, "text COLLATE loose", None, ["de", "dé"]),
        ("postgres", "", "char(3)", "text", ["DE "]),
    ],
)
def test_a_drafted_link_joins_as_in_the_source(lab, setup, key_type, type_, spellings):
    lab.db.run(setup or "SELECT 1")
    draft(lab, key_type, type_ or key_type, spellings := ["DE", *spellings])
    joined = [(n, "DE") for n in range(len(spellings))]
    for table, column in [("orders", "country"), ("parent", "country_link")]:
        query = f"SELECT id, code FROM {table}__wide JOIN countries ON code = {column}"
        assert ordered(lab.sql(query)) == joined
    assert {result.orphans for result in lab.project(0).references()} == {0}
    lab.db.run("UPDATE orders SET country = 'FR' WHERE id = 1")
    assert {outcome.resync for outcome in lab.sync("*", 1)} == {None}
    assert (1, "FR") in lab.table("orders__country")
    assert lab.dq("diff", day=1).exit_code == 0


def test_a_value_that_matches_no_key_is_still_an_orphan(lab):
    draft(lab, "TEXT COLLATE NOCASE", "TEXT", ["de", "xx"])
    [result] = lab.project(0).references("orders__country")
    assert result.examples == ("country=xx",)


@pytest.mark.parametrize(
    ("engine", "type_"),
    [("sqlite", "TEXT"), ("postgres", "char(2)"), ("mysql", "CHAR(2) COLLATE utf8mb4_nopad_bin")],
)
def test_a_key_that_is_compared_exactly_is_not_looked_up(lab, type_):
    draft(lab, type_, type_, ["DE"])
    assert (lab.folder / "dq.yaml").read_text().count("country: {link: countries}\n") == 2
