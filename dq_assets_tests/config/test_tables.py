"""`tables:` in `dq.yaml`."""

from datetime import timedelta

import pytest

from dq_assets import Project
from dq_assets.errors import ConfigError


def load(tmp_path, tables, rest=""):
    text = f"sources: {{shop: 'postgresql://host/shop'}}\n{rest}\ntables:\n  {tables}\n"
    (tmp_path / "dq.yaml").write_text(text)
    return Project(tmp_path).config.elements


def test_a_column_takes_what_it_does_not_set_from_its_table_and_then_the_defaults(tmp_path):
    table = (
        "t: {key: id, owner: sales, lag: {warn: 2h}, every: hour, description: All of them, "
        "columns: {a: , b: {owner: catalog, max_delete: 1, lag: {error: 9h}}}}"
    )
    _, a, b = load(tmp_path, table, "defaults: {max_delete: 0.1, min_valid: 0.9}").values()
    assert [(e.owner, e.max_delete, e.min_valid) for e in (a, b)] == [
        ("sales", 0.1, 0.9),
        ("catalog", 1, 0.9),
    ]
    assert (b.lag.warn, b.lag.error) == (timedelta(hours=2), timedelta(hours=9))
    assert (a.cadence.every, a.description) == ("hour", None)


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ("a", ["t__a"]),
        ("[a, Unit Price, 2026]", ["t__a", "t__Unit_Price", "t__2026"]),
        ("[a, {b: {name: other}}]", ["t__a", "other"]),
        ("", []),
    ],
)
def test_columns_are_a_name_a_list_or_a_mapping(tmp_path, columns, names):
    assert list(load(tmp_path, f"t: {{key: id, columns: {columns}}}")) == ["t", *names]


def test_names_are_quoted_and_sql_is_kept_apart(tmp_path):
    table = """t:
    from: 'sales."v1.orders"'
    key: [a"b, c]
    where: x OR y -- both
    columns: {"d'; --": {sql: "1 + 1", name: d}}"""
    assert load(tmp_path, table)["d"].query == (
        'SELECT "a""b", "c", (1 + 1) AS "d\'; --" FROM "sales"."v1.orders" WHERE (x OR y)'
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("t: {columns: [a]}", "tables.t has no 'key'"),
        ("t: {key: []}", "cannot list its columns"),
        ("t: {key: [id, ID]}", "the column 'ID' needs another name"),
        ("t: {key: [id, id]}", "names a column twice"),
        ("sales.t: {key: id}", "goes under `from`"),
        ("t: {key: id, columns: [a, a]}", "should name 'a' only once"),
        ("t: {key: id, columns: [id]}", "id is a column of the key"),
        ("t: {key: id, columns: [_dq_rejected]}", "needs another name"),
        ("t: {key: id, columns: [wide]}", "the name 't__wide' is reserved"),
        (f"t: {{key: id, columns: [{'a' * 52}]}}", "Set another `name`"),
        (
            "t: {key: id, columns: [a b, a_b]}",
            "the name t__a_b of its column a_b is also used at dq.yaml:4",
        ),
        ("t: {key: id, columns: {a: {lnik: t}}}", "Did you mean 'link'?"),
        ("t: {key: id, columns: {a: {every: hour}}}", "unknown key 'every'"),
        ("t: {key: id, columns: {a: {link: u}}}", "there is no anchor 'u'"),
        ("t: {key: [a, b], columns: {c: {link: t}}}", "the key of t has several columns"),
        ("t: {key: [a, b], schema: {minimum: 1}}", "this key has several"),
        ("t: {key: id, columns: {a: {sql: 'b) FROM x --'}}}", "parentheses do not match"),
        ("t: {key: id, columns: {a: {unset: {x: 1}}}}", "tables.t.columns.a.unset"),
        ("t: {key: id, where: 'x; DROP TABLE t'}", "more than one statement"),
        ("t: {key: id, from: a..b}", "`from` is not the name of a table"),
        ("t: {key: id, columns: [a], ignore: [a]}", "a is in `ignore`, and also in"),
        (f"t: {{key: id, columns: {list(range(1000))}}}", "over 1,000 columns"),
    ],
)
def test_a_mistake_is_reported_with_its_line(tmp_path, table, message):
    with pytest.raises(ConfigError) as raised:
        load(tmp_path, table)
    assert message in str(raised.value)
    assert str(raised.value).startswith("dq.yaml:4 ")
    assert len(str(raised.value).splitlines()) == 2
