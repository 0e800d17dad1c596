"""`outputs:`, on dlt's destinations duckdb, postgres, and sqlalchemy with MariaDB."""

import json
import math
import shutil
import signal
import subprocess
import sys
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest

from dq_assets.errors import ConfigError
from dq_assets.model.outputs import Output
from dq_assets.outputs.dlt import connection
from dq_assets.outputs.dlt.failures import message_of
from dq_assets_tests.support.destinations import KINDS, Far
from dq_assets_tests.support.lab import after
from dq_assets_tests.support.servers import PASSWORD, eventually

pytestmark = pytest.mark.slow


def on(*kinds):
    marked = [pytest.param(k, marks=[pytest.mark.server] * (k != "duckdb")) for k in kinds]
    return pytest.mark.parametrize("far", marked, indirect=True)


@pytest.fixture
def far(request, lab):
    server = {"postgres": "postgres", "sqlalchemy": "mariadb"}.get(request.param)
    return Far(lab, request.param, server and request.getfixturevalue(server), tables=["t__wide"])


def open_shop(lab, **spec):
    lab.db.run("CREATE TABLE t (id INTEGER, s VARCHAR(30), n INTEGER)")
    lab.db.run("INSERT INTO t VALUES " + ", ".join(f"({n}, 's{n}', {n})" for n in range(1, 21)))
    lab.declare_table("t", **{"columns": "*", **spec})
    lab.sync("*", 0)


def assert_equal(lab, far, *, repaired_on=None):
    assert far.failures() == {}
    assert far.table("t__wide") == lab.table("t__wide")
    assert far.tables() == ["_dq_delivered", "t__wide"]
    assert far.published("t__wide").repaired_at == (repaired_on and after(repaired_on))


@on(*KINDS)
@pytest.mark.on("duckdb")
@pytest.mark.both_warehouses
def test_changed_rows_and_columns_arrive(lab, far):
    open_shop(lab)
    assert_equal(lab, far)
    lab.db.run("UPDATE t SET s = NULL WHERE id = 1", "DELETE FROM t WHERE id = 2")
    lab.db.run("INSERT INTO t VALUES (21, '', 21)")
    lab.sync("*", 1)
    assert_equal(lab, far)

    shutil.rmtree(lab.folder / ".dq" / "outputs")  # so the digests are read back
    lab.db.run("UPDATE t SET n = 0 WHERE id = 3")
    lab.sync("*", 2)
    assert_equal(lab, far)

    lab.db.run("ALTER TABLE t ADD COLUMN added TEXT", "UPDATE t SET added = 'x' WHERE id = 4")
    lab.sync("*", 3)
    assert_equal(lab, far)
    lab.db.run("ALTER TABLE t ALTER n TYPE DOUBLE", "UPDATE t SET n = 0.5 WHERE id = 5")
    lab.declare_table("t", columns="*", ignore=["s"])
    lab.sync("*", 4)
    assert_equal(lab, far)
    assert sorted(far.columns("t__wide")) == sorted([*lab.columns("t__wide"), "_dq_digest"])
    assert lab.dq("diff", "--output", "far").exit_code == 0


@on("postgres")
@pytest.mark.on("duckdb")
def test_only_changes_travel_and_users_keep_their_views(lab, far):
    open_shop(lab)
    far.run("CREATE VIEW public.mine AS SELECT s FROM mart.t__wide")
    versions = "SELECT xmin::text, ctid::text FROM mart.t__wide"
    before = set(far.rows(versions))
    lab.db.run("UPDATE t SET s = 'new' WHERE id = 1")
    lab.sync("*", 1)
    assert len(set(far.rows(versions)) - before) == 1

    lab.db.run("ALTER TABLE t ALTER n TYPE DOUBLE", "UPDATE t SET n = 0.5 WHERE id = 5")
    lab.sync("*", 2)
    assert_equal(lab, far)
    assert ("new",) in far.rows("SELECT * FROM mine")

    lab.declare_table("t", columns="*", ignore=["s"])
    lab.sync("*", 3)
    assert "view mine depends on column s" in far.failures()["t__wide"].replace("public.", "")
    assert len(far.rows("SELECT * FROM mine")) == 20
    assert far.tables() == ["_dq_delivered", "t__wide"]


@on("duckdb")
def test_repeated_rows_keep_their_number(lab, far):
    lab.db.run("CREATE TABLE t (s TEXT)", "INSERT INTO t VALUES ('a'), ('a'), ('b'), (NULL)")
    lab.db.run("INSERT INTO t VALUES " + ", ".join(f"('{n}')" for n in range(20)))
    lab.declare_table("t", key=[], columns="*")
    lab.config["outputs"]["far"]["tables"] = ["t*"]
    lab.save()
    changes = ["SELECT 1", "INSERT INTO t VALUES ('b'), (NULL)", "DELETE FROM t WHERE rowid = 1"]
    for day, change in enumerate(changes):
        lab.db.run(change)
        lab.sync("*", day)
        assert_equal(lab, far)


@on(*KINDS)
def test_an_edit_there_is_found_and_repaired(lab, far):
    open_shop(lab)
    edits = [
        "UPDATE mart.t__wide SET s = 'edited' WHERE n = 7",
        "UPDATE mart.t__wide SET n = 17 - n WHERE n IN (8, 9)",
        "DELETE FROM mart.t__wide WHERE n = 7",
        "INSERT INTO mart.t__wide (s) VALUES ('extra')",
        "ALTER TABLE mart.t__wide DROP COLUMN s",
        "DROP TABLE mart.t__wide",
    ]
    for day, edit in enumerate(edits, 1):
        far.run(edit)
        if day % 2:  # with a load, and on other days without one
            lab.db.run(f"UPDATE t SET s = 'day {day}' WHERE id = 1")
        lab.sync("*", day)
        assert_equal(lab, far, repaired_on=day)


@on(*KINDS)
def test_diff_tells_faults_from_rows_that_are_pending(lab, far):
    open_shop(lab)
    outputs = lab.config.pop("outputs")
    lab.save()
    lab.db.run("UPDATE t SET s = 'later' WHERE id = 1")
    lab.sync("*", 1)
    lab.save(outputs=outputs)
    assert lab.dq("diff", "--output", "far").exit_code == 0
    lab.sync("*", 1)

    [(digest,)] = far.rows("SELECT _dq_digest FROM mart.t__wide WHERE n = 7")
    far.run("UPDATE mart.t__wide SET s = 'S7' WHERE n = 7", "DELETE FROM mart.t__wide WHERE n < 3")
    far.run("INSERT INTO mart.t__wide SELECT * FROM mart.t__wide WHERE n = 9")
    found = lab.dq("diff", "--output", "far", "t*", "--json")
    [table] = json.loads(found.stdout)["tables"]
    assert (table["missing"], table["extra"], table["different"], table["pending"]) == (2, 1, 1, 0)
    assert (table["samples"], table["columns"], found.exit_code) == ([digest], ["s"], 1)
    assert f"differs in s, for example where _dq_digest IN ({digest})" in (
        lab.dq("diff", "--output", "far").stdout
    )
    lab.sync("*", 1)
    assert_equal(lab, far, repaired_on=1)


LONG = "é" * 70_000
VALUES = {  # by column: its type and a value in the source, and what a driver reads from the output
    "Mixed Case": ("TEXT", "''", ""),
    "a:b %s 5% ;,": ("TEXT", "e'\\\\N \"q\",\\r\\n\\\\.\\n😀 '", '\\N "q",\r\n\\.\n😀 '),
    'it\'s "`é`"': ("TEXT", "repeat('é', 70000)", LONG),
    "select": ("DECIMAL(38,10)", f"'-{'9' * 28}.{'9' * 10}'", Decimal(f"-{'9' * 28}.{'9' * 10}")),
    "small": ("SMALLINT", "-32768", -32768),
    "big": ("BIGINT", "-9223372036854775808", -(2**63)),
    "unsigned": ("UBIGINT", "18446744073709551615", 2**64 - 1),
    "double": ("DOUBLE", "'0.30000000000000004'", 0.1 + 0.2),
    "single": ("REAL", "0.1", 0.10000000149011612),
    "flag": ("BOOLEAN", "false", False),
    "bytes": ("BLOB", "'\\x00\\xFF'::BLOB", b"\x00\xff"),
    "no_bytes": ("BLOB", "''::BLOB", b""),
    "day": ("DATE", "'0001-01-01'", date(1, 1, 1)),
    "clock": ("TIME", "'23:59:59.999999'", time(23, 59, 59, 999999)),
    "naive": ("TIMESTAMP", "'9999-12-31 23:59:59.999999'", datetime.max),  # noqa: DTZ901
    "zoned": (
        "TIMESTAMPTZ",
        "'1900-01-01 02:00:00.000001+02'",
        datetime(1900, 1, 1, 0, 0, 0, 1, UTC),
    ),
    "document": ("JSON", """'{"b": 1.10, "a": null}'""", '{"b": 1.10, "a": null}'),
    "public_id": ("UUID", f"'{uuid.UUID(int=5)}'", str(uuid.UUID(int=5))),
}


@on(*KINDS)
@pytest.mark.on("duckdb")
@pytest.mark.both_warehouses
def test_names_and_values_are_kept(lab, far):
    names = ['"' + name.replace('"', '""') + '"' for name in VALUES]
    types, literals, expected = map(list, zip(*VALUES.values(), strict=True))
    lab.db.run(f"CREATE TABLE t (id INTEGER, {', '.join(map('{} {}'.format, names, types))})")
    lab.db.run(f"INSERT INTO t VALUES (1, {', '.join(literals)})", "INSERT INTO t (id) VALUES (2)")
    lab.declare_table("t", columns="*")
    lab.sync("*", 0)

    assert far.failures() == {}
    assert far.columns("t__wide") == [*lab.columns("t__wide"), "_dq_digest"]
    if far.kind == "sqlalchemy":  # MariaDB has no zones, and its driver reads a time as a duration
        expected[types.index("TIMESTAMPTZ")] = datetime(1900, 1, 1, 0, 0, 0, 1)  # noqa: DTZ001
        expected[types.index("TIME")] = timedelta(days=1, microseconds=-1)
    full, empty = (row[1 : len(VALUES) + 1] for row in far.table("t__wide"))
    assert dict(zip(VALUES, full, strict=True)) == dict(zip(VALUES, expected, strict=True))
    assert set(empty) == {None}
    assert lab.dq("diff", "--output", "far").exit_code == 0


@on(*KINDS)
@pytest.mark.on("duckdb")
def test_a_value_that_a_destination_cannot_hold_is_refused(lab, far):
    lab.db.run("CREATE TABLE t (id INTEGER, x DOUBLE, s TEXT)")
    lab.db.run("INSERT INTO t VALUES (1, 'inf', 'a'), (2, 'nan', 'b')")
    lab.declare_table("t", columns="*")
    lab.sync("*", 0)
    if far.kind == "sqlalchemy":
        assert "the column x has NaN or an infinity" in far.failures()["t__wide"]
    else:
        [(infinite,), (nan,)] = far.rows("SELECT x FROM mart.t__wide ORDER BY s")
        assert infinite == math.inf
        assert math.isnan(nan)
        assert lab.dq("diff", "--output", "far").exit_code == 0

    lab.db.run("UPDATE t SET x = 1, s = 'a' || chr(0) || 'b'")
    lab.sync("*", 1)
    if far.kind == "postgres":
        assert "the column s has the character U+0000" in far.failures()["t__wide"]
    else:
        assert far.rows("SELECT x, s FROM mart.t__wide") == [(1, "a\0b")] * 2


@on("duckdb")
def test_a_feed_with_lists_and_the_ledger_arrive(lab, far):
    schema = {
        "type": "object",
        "properties": {"id": {"type": "integer"}, "tags": {"type": "array"}},
    }
    lab.feed(schema)
    lab.drop("a.jsonl", [{"id": 1, "tags": ["é", None]}, {"id": 2}])
    del lab.config["outputs"]["far"]["tables"]
    open_shop(lab, history=True)
    lab.ingest()
    assert far.failures() == {}
    assert {"ledger", "orders", "t__history", "t__wide"} < set(far.tables())
    [(tags,)] = far.rows("SELECT tags FROM mart.orders WHERE id = 1")
    assert json.loads(tags) == ["é", None]
    assert lab.dq("diff", "--output", "far").exit_code == 0


@on("duckdb")
def test_a_table_that_is_not_ours_is_left_alone(lab, far):
    far.run("CREATE SCHEMA mart", "CREATE TABLE mart.t__wide AS SELECT 1 AS _dq_digest")
    open_shop(lab)
    assert "has a table t__wide that dq did not create" in far.failures()["t__wide"]
    assert (far.tables(), far.rows("FROM mart.t__wide")) == (["t__wide"], [(1,)])
    far.run("DROP TABLE mart.t__wide")
    lab.sync("*", 0)
    assert_equal(lab, far)

    delivered = far.table("t__wide")
    lab.db.run("DELETE FROM t WHERE id = 1")
    shutil.rmtree(lab.folder / ".dq")
    lab.save(warehouse="another.duckdb")
    lab.sync("*", 1)
    assert "was written from another warehouse" in far.failures()["t__wide"]
    assert far.table("t__wide") == delivered


@on("postgres")
def test_errors_show_no_value_and_no_credential_and_a_frozen_server_fails_soon(
    lab, far, monkeypatch, capfd, caplog
):
    open_shop(lab)
    far.run("ALTER TABLE mart.t__wide ADD CONSTRAINT short CHECK (length(s) < 9)")
    lab.db.run("UPDATE t SET s = 'private words' WHERE id = 1")
    lab.sync("*", 1)
    said = [far.failures()["t__wide"]]
    assert "could not write the rows of t__wide (CheckViolation)" in said[0]
    assert far.tables() == ["_dq_delivered", "t__wide"]
    far.run("ALTER TABLE mart.t__wide DROP CONSTRAINT short")

    output, url = lab.config["outputs"]["far"], far.db.url
    output["credentials"] = url.replace("@", "Wrong@")
    lab.save()
    lab.sync("*", 1)
    said.append(far.failures()["t__wide"])
    assert "cannot reach the output far" in said[1]
    assert "password authentication failed" in said[1]
    output["credentials"] = url
    lab.save()

    with monkeypatch.context() as patch:
        patch.setattr(connection, "PATIENCE", 0.3)
        far.db.server.signal_all(signal.SIGSTOP)
        try:
            lab.sync("*", 1)
        finally:
            far.db.server.signal_all(signal.SIGCONT)
    assert "did not answer within 0.3 s" in far.failures()["t__wide"]
    lab.sync("*", 1)
    assert_equal(lab, far)

    files = [path.read_bytes() for path in (lab.folder / ".dq").rglob("*") if path.is_file()]
    everything = " ".join([*said, *capfd.readouterr(), caplog.text]).encode() + b"".join(files)
    for secret in ("private words", PASSWORD, url.partition("@")[0].rpartition(":")[2]):
        assert secret.encode() not in everything


@pytest.mark.parametrize(
    ("credentials", "quoted"),
    [
        ("postgresql://me:hun%2Fter2@db/shop", "hun/ter2"),
        ("postgresql://me:one@hunter2@db/shop", "hunter2"),
        ("databricks://db/shop?access_token=hunter2&catalog=main", "hunter2"),
        ('{"private_key": "hunter2", "project_id": "shop"}', "hunter2"),
        (None, "from-a-variable"),
    ],
)
def test_a_message_loses_each_secret_part_of_the_credentials(credentials, quoted, monkeypatch):
    monkeypatch.setenv("DESTINATION__FAR__CREDENTIALS__PASSWORD", "from-a-variable")
    output = Output("far", "any", credentials, "mart", ("*",))
    assert message_of(OSError(f"shop refuses {quoted}."), output) == "shop refuses ***"


@on("postgres")
def test_the_next_run_cleans_up_after_a_kill_and_blames_nobody(lab, far):
    open_shop(lab)
    lab.db.run("UPDATE t SET s = 'new' WHERE id = 1")
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    with closing(far.db.connect()) as holder:
        holder.execute("BEGIN; LOCK TABLE mart.t__wide IN SHARE MODE")
        with lab.spawn("sync", day=1) as process:
            eventually(lambda: far.rows(f"{waiting} AND datname = current_database()"))
            process.kill()
    assert len(far.tables()) == 3
    (left := lab.folder / ".dq" / "outputs" / "far" / "load" / "rows.csv").write_text("1,new")
    lab.sync("*", 1)
    assert_equal(lab, far)
    assert not left.exists()


@on("duckdb")
def test_dlt_reads_no_stray_settings_and_starts_no_telemetry(lab, far):
    open_shop(lab)
    lab.db.run("DELETE FROM t WHERE id = 1")
    (lab.folder / ".dlt").mkdir()
    (lab.folder / ".dlt" / "config.toml").write_text("this is not TOML")
    script = """
import os, sys
from dq_assets import Project
os.environ["DESTINATION__DUCKDB__CREDENTIALS__READ_ONLY"] = os.environ["READ_ONLY"] = "true"
Project(".", now=sys.argv[1]).sync()
from dlt.common import logger
from dlt.common.runtime.telemetry import is_telemetry_started
assert not is_telemetry_started() and logger.LOGGER is None
"""
    subprocess.run([sys.executable, "-c", script, after(1).isoformat()], cwd=lab.folder, check=True)
    assert_equal(lab, far)


def test_an_output_that_cannot_work_is_a_mistake_in_the_config(lab):
    lab.items()
    mistakes = {
        ("postgress", "x"): "dlt has no destination 'postgress'.\nDid you mean.*postgres",
        ("filesystem", "x"): "filesystem cannot be an output",
        ("qdrant", "x"): "qdrant cannot be an output",
        ("synapse", "mssql://u:hunter2@127.0.0.1/d"): r"pip install 'dlt\[synapse\]'",
        ("postgres", "hunter2"): "cannot use these credentials",
        ("postgres", "postgresql://u@127.0.0.1/d"): "lacks settings for postgres: password",
        ("sqlalchemy", "sqlite:///far.db"): "SQLite cannot be an output",
        ("duckdb", "warehouse.duckdb"): "file is already the warehouse",
        ("duckdb", "Mart.duckdb"): "has the same name as its dataset",
    }
    for (kind, credentials), message in mistakes.items():
        lab.declare("outputs", "far", destination=kind, credentials=credentials, dataset="mart")
        with pytest.raises(ConfigError, match=message) as raised:
            lab.project().check()
        assert "hunter2" not in str(raised.value)
