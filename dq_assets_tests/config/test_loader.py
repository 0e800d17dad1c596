import re
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal

import pytest

from dq_assets import queries
from dq_assets.config import load_config
from dq_assets.config.urls import format_server_url, parse_url
from dq_assets.errors import ConfigError

HEAD = """\
sources:
  shop: sqlite:///shop.db
anchors:
  items:
    query: SELECT id FROM items
"""
ATTRIBUTE = HEAD + "attributes:\n  sku:\n    anchor: items\n    query: SELECT id, sku FROM items\n"
FEED = HEAD + "feeds:\n  orders:\n    schema: {properties: {a: {type: string}}}\n"


def load(folder, text, encoding="utf-8"):
    (folder / "dq.yaml").write_bytes(text.encode(encoding))
    return load_config(folder)


@pytest.mark.parametrize(
    ("text", "line", "cause", "remedy"),
    [
        (HEAD + "    chnaged_at: x", 6, "unknown key 'chnaged_at'", "Did you mean 'changed_at'?"),
        (HEAD.replace("query", "qeury"), 5, "unknown key 'qeury'", "Did you mean 'query'?"),
        (HEAD + "    lag: {eror: 1h}", 6, "unknown key 'eror'", "Did you mean 'error'?"),
        (HEAD + "  items:\n    query: SELECT 1", 6, "also on line 4", "Rename or remove"),
        (HEAD + "  Items:\n    query: SELECT 1", 6, "also used at dq.yaml:4", "Rename"),
        (HEAD + "  dead_letters: {query: SELECT 1}", 6, "this name is reserved", "Choose another"),
        (HEAD + "  a b: {query: SELECT 1}", 6, "not a usable name", "letters, digits"),
        (HEAD + "  more:", 6, "has no 'query'", "Add that key"),
        (HEAD + "  more: SELECT 1", 6, "should hold keys", "key: value"),
        (HEAD + "    every: week", 6, "'day' or 'hour'", "Change"),
        (HEAD + "    lag: {warn: 45}", 6, "a number with a unit", "Change"),
        (HEAD + "    lag: {warn: 2h, error: 1h}", 6, "`lag.warn` is longer", "Swap"),
        (HEAD + "    min_valid: 95", 6, "less than or equal to 1", "Change"),
        (HEAD + "    source: shoop", 6, "no source 'shoop'", "Did you mean 'shop'?"),
        (HEAD + "    source: mysql://u:hunter2@h/d", 6, "no source 'mysql://...'", "shop"),
        (HEAD.replace("sqlite:///shop.db", "{url:mysql://u:hunter2@h}"), 2, "unknown key", "url"),
        (HEAD + "timezone: Europe/Berln", 6, "not a time zone", "Europe/Berlin"),
        (HEAD + "warehouse: shop.db", 6, "already in use as a source", "another file"),
        (HEAD + "warehouse: host=h password=hunter2", 6, "neither a file's", "postgresql://"),
        (HEAD + "warehouse: postgresql:/u:hunter2@h/d", 6, "neither a file's", "postgresql://"),
        (HEAD + "warehouse: postgresql//u:hunter2@h/d", 6, "neither a file's", "postgresql://"),
        (HEAD + "warehouse: u:hunter2@h:5432/d", 6, "neither a file's", "postgresql://"),
        (HEAD + "warehouse: md:shop", 6, "neither a file's", "postgresql://"),
        (HEAD + "warehouse: ':memory:'", 6, "neither a file's", "postgresql://"),
        ("", 1, "declares nothing", "dq init --feed"),
        ("# sources:", 1, "declares nothing", "dq init --from"),
        (
            FEED + "    path: s3://u:hunter2@b/*.csv",
            7,
            "neither a path nor a URL",
            "s3://bucket/path",
        ),
        (
            FEED + "    path: ${NO_SUCH:-sftp://h/in}",
            7,
            "neither a path nor a URL",
            "s3://bucket/path",
        ),
        (FEED + "    path: ~no_such_user/*", 7, "a user who has none", "~/"),
        (HEAD + "manifests: {m: {schemas: 'gs://u:hunter2@b'}}", 6, "is a URL", "Save"),
        (HEAD + "checks: {c: {asset: items, pandera: 'https://h/c.py:C'}}", 6, "is a URL", "Save"),
        (ATTRIBUTE + "    schema: https://u:hunter2@h/s.json", 10, "is a URL", "Save"),
        (HEAD.replace("sqlite:///", "duckdb:///s3://b/"), 2, "is a URL", "local file"),
        (HEAD + "publish: ~no_such_user/copy", 6, "a user who has none", "~/"),
        (HEAD + "    cross_check: 999999w", 6, "100 years", "Change"),
        (HEAD + "\tx: 1", 6, "has a tab", "plain spaces"),
        (HEAD.replace("SELECT id", "DELETE"), 5, "not a SELECT", "one SELECT"),
        (HEAD.replace("FROM items", "; DROP TABLE x"), 5, "more than one statement", "one SELECT"),
        (HEAD.replace("id FROM", "id) FROM (x"), 5, "parentheses", "one SELECT"),
        (HEAD.replace("id FROM", "'id FROM"), 5, "never ends", "one SELECT"),
        (HEAD.replace("sqlite:///shop.db", "${NO_SUCH}"), 2, "NO_SUCH is not set", ".env"),
        (HEAD.replace("sqlite:///", "oracle://u:hunter2@"), 2, "known kind", "postgresql://"),
        (HEAD.replace("sqlite:///shop.db", "mysql://u:hunter2@h:x/d"), 2, "port", "mysql://"),
        (HEAD.replace("sqlite:///shop.db", "'mysql://u:hunter2@h"), 6, "on line 2", "quote"),
        (ATTRIBUTE.replace("anchor: items", "anchor: item"), 8, "no anchor 'item'", "'items'"),
        (ATTRIBUTE + "    schema: {type: text}", 10, "not valid", "JSON Schema"),
        (ATTRIBUTE + "    schema: {minimun: 0}", 10, "unknown keyword", "Did you mean 'minimum'?"),
        (ATTRIBUTE + "    schema: {format: datetime}", 10, "datetime", "date-time"),
        (ATTRIBUTE + "    schema: nowhere.json", 10, "cannot read", "Check the path"),
        (ATTRIBUTE + "    schema: {$ref: 'http://127.0.0.1:1/s'}", 10, "network", "Save that"),
    ],
)
def test_a_mistake_is_reported_with_line_cause_and_remedy(tmp_path, text, line, cause, remedy):
    with pytest.raises(ConfigError) as caught:
        load(tmp_path, text.removesuffix("\n") + "\n")
    assert caught.value.cause.startswith(f"dq.yaml:{line}  ")
    assert cause in caught.value.cause
    assert remedy in caught.value.remedy
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("setting", "offered"),
    [
        ("warehouse: snowflake://u:hunter2@account/d", ["postgresql"]),
        ("warehouse: mysql://h:x/d", ["postgresql"]),
        ("warehouse: sqlite://w.db", ["postgresql"]),
        ("warehouse: postgresql://h:x/d", ["postgresql"]),
        ("publish: postgresql://h/d", []),
        ("publish: s3://b/copy.duckdb", []),
        ("lake: hdfs://b", ["s3", "gs", "abfss"]),
        ("lake: s3:/b/lake", ["s3", "gs", "abfss"]),
    ],
)
def test_a_remedy_offers_only_urls_that_the_setting_takes(tmp_path, setting, offered):
    with pytest.raises(ConfigError) as caught:
        load(tmp_path, HEAD + setting)
    urls = re.findall(r"\w+://\S*\w", caught.value.remedy)
    assert [url.partition(":")[0] for url in urls] == offered
    for url in urls:
        load(tmp_path, f"{HEAD}{setting.split()[0]} {url}")


def test_an_env_file_that_is_not_utf8_is_named(tmp_path):
    (tmp_path / ".env").write_bytes("A=é".encode("utf-16"))
    with pytest.raises(ConfigError, match=r"\.env is not UTF-8"):
        load(tmp_path, HEAD)


@pytest.mark.parametrize("text", ["a: &a [*a]", "a: " + "[" * 5000, "\0"])
def test_a_file_past_the_limits_is_refused(tmp_path, text):
    with pytest.raises(ConfigError, match=r"nests deeper|not UTF-8"):
        load(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    clean = load(tmp_path, ATTRIBUTE)
    assert load(tmp_path, ATTRIBUTE.replace("\n", "\r\n"), encoding) == clean


def test_an_element_overrides_the_defaults_key_by_key(tmp_path):
    defaults = "defaults: {every: hour, min_valid: 0.9, lag: {warn: 5m, error: 1h30m}}\n"
    config = load(tmp_path, defaults + ATTRIBUTE + "    lag: {error: 2d}\n    every: day\n")
    items, sku = config.elements.values()
    assert (items.cadence.every, items.lag.error) == ("hour", timedelta(minutes=90))
    assert (sku.cadence.every, sku.min_valid) == ("day", 0.9)
    assert (sku.lag.warn, sku.lag.error) == (timedelta(minutes=5), timedelta(days=2))


def test_yaml_changes_no_value(tmp_path):
    schema = "    schema: {enum: [no, 2026-04-27, 12345678901234567.89]}\n"
    link = "links:\n  l: {between: [items, items], cardinality: 1:1, query: 'SELECT 1, 2'}\n"
    elements = load(tmp_path, ATTRIBUTE + schema + link).elements
    assert elements["sku"].schema.document["enum"] == [
        "no",
        "2026-04-27",
        Decimal("12345678901234567.89"),
    ]
    assert elements["l"].cardinality == "1:1"


def test_variables_come_from_the_environment_then_from_dot_env(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("HOST=file\nNAME=file\n")
    monkeypatch.setenv("HOST", "environment")
    config = load(tmp_path, HEAD.replace("sqlite:///shop.db", "mysql://${HOST}/${NAME}"))
    address = config.sources["shop"].address
    assert (address.host, address.database) == ("environment", "file")


@pytest.mark.parametrize("password", ["p@ss", "a/b", "a#b?c", "12?x", "a:b", "@/@"])
def test_a_password_pasted_without_escaping_is_read_whole(tmp_path, password):
    address = parse_url(
        f"postgresql+psycopg://me:{password}@db:5433/shop?sslmode=require", tmp_path
    )
    assert (address.password, address.host, address.port) == (password, "db", 5433)
    assert (address.database, address.options) == ("shop", {"sslmode": "require"})
    assert password not in repr(address)


@pytest.mark.parametrize(
    ("url", "location"),
    [
        ("postgresql:///shop", "localhost:5432/shop"),
        ("postgresql://me:a%40b@DB:6432/shop", "db:6432/shop"),
        ("postgresql://%2Frun%2Fpg/shop", "/run/pg:5432/shop"),
        ("postgresql://db/shop?host=other&port=1&dbname=crm", "other:1/crm"),
        ("postgresql://[::1]/shop?options=-c%20search_path%3Da", "::1:5432/shop?search_path=a"),
        ("mysql://me@db/shop", "db:3306/shop"),
        ("mysql:///shop?unix_socket=%2Frun%2Fmy", "/run/my:3306/shop"),
    ],
)
def test_a_servers_url_has_its_stored_location_and_formats_as_written(tmp_path, url, location):
    address = parse_url(url, tmp_path)
    assert (address.location, format_server_url(address)) == (location, url)


@pytest.mark.parametrize("dialect", ["postgres", "mysql", "sqlite", "duckdb"])
def test_the_case_of_a_name_changes_a_query_only_on_mysql(dialect):
    query = "SELECT lower(a) FROM items"
    assert queries.same_query(query, "select LOWER(a) from items", dialect)
    assert queries.same_query(query, query.replace("items", "Items"), dialect) is (
        dialect != "mysql"
    )


def test_loading_imports_no_driver(tmp_path):
    sources = "  a: postgresql://h/d\n  b: mysql://h/d\n  c: duckdb:///c.duckdb\nanchors:"
    load(tmp_path, HEAD.replace("anchors:", sources) + "    source: b\n")
    script = "import sys, dq_assets.config as c; c.load_config(sys.argv[1]); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split()
    assert {"duckdb", "psycopg", "pymysql", "pyarrow"}.isdisjoint(imported)


def test_an_edit_to_a_referred_schema_changes_the_definition(lab):
    lab.items(schema="sku.json")
    (lab.folder / "sku.json").write_text('{"$ref": "shared/code.json"}')
    (lab.folder / "shared").mkdir()
    (lab.folder / "shared/code.json").write_text('{"pattern": "[12]"}')
    assert lab.sync("sku", 0)[0].rows == 2
    (lab.folder / "shared/code.json").write_text('{"pattern": "1"}')
    assert lab.sync("sku", 0)[0].rows == 1


@pytest.mark.parametrize(
    ("text", "line", "named"),
    [
        ("sources:\n\u00a0\u00a0shop: sqlite:///shop.db", 2, "no-break space (U+00A0)"),
        ("timezone:\u00a0UTC\nenvironment: dev", 1, "no-break space"),
        ("environment: dev\u00a0", 1, "no-break space"),
        ("timezone: UTC\n\u200benvironment: dev", 2, "zero width space"),
        ("environment: \u201cdev\u201d", 1, "double quotation mark"),
    ],
)
def test_a_character_that_looks_like_another_is_named(tmp_path, text, line, named):
    (tmp_path / "dq.yaml").write_text(text)
    with pytest.raises(ConfigError, match=f"dq.yaml:{line} .*{re.escape(named)}"):
        load_config(tmp_path)


@pytest.mark.parametrize("name", ["america/new_york", "America/New York"])
def test_a_time_zone_may_be_typed_in_any_case(tmp_path, name):
    (tmp_path / "dq.yaml").write_text(f"timezone: {name}")
    assert load_config(tmp_path).zone.key == "America/New_York"
