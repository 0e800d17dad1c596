"""What is particular to MySQL and MariaDB as sources: logins, types, limits and cancelling."""

import gc
import itertools
import socket
import ssl
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pymysql
import pytest
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from pymysql.constants import CLIENT
from pymysql.protocol import FieldDescriptorPacket

from dq_assets.engines.mysql.reader import MysqlReader
from dq_assets_tests.support.certificates import write_certificates
from dq_assets_tests.support.databases import MysqlDatabase
from dq_assets_tests.support.lab import SKU_QUERY, Lab, ordered, stamp
from dq_assets_tests.support.relays import Relay
from dq_assets_tests.support.replication import TunedMariaDB
from dq_assets_tests.support.servers import eventually

pytestmark = [pytest.mark.on("mysql"), pytest.mark.usefixtures("large_tables"), pytest.mark.server]

ENDLESS = "SELECT seq FROM seq_1_to_100000000000 WHERE md5(seq) = ''"


def open_reader(lab):
    reader = MysqlReader(lab.project().config.sources["shop"])
    reader.begin(None)
    return closing(reader)


def password_sent_to(listener):
    """Plays MySQL 8.4 without TLS at a user's first login, and then turns the user down."""
    key, salt = rsa.generate_private_key(65537, 2048), b"12345678901234567890"
    peer, _ = listener.accept()
    with peer, peer.makefile("rb") as stream:

        def ask(number, payload):
            peer.sendall(len(payload).to_bytes(3, "little") + bytes([number]) + payload)
            return stream.read(int.from_bytes(stream.read(4)[:3], "little"))

        low, high = CLIENT.CAPABILITIES & 0xFFFF, CLIENT.CAPABILITIES >> 16
        flags = struct.pack("<xHBHHB10x", low, 255, 2, high, 21)
        ask(0, b"\n8.4.3\0\1\0\0\0" + salt[:8] + flags + salt[8:] + b"\0caching_sha2_password\0")
        ask(2, b"\1\4")
        form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
        secret = ask(4, b"\1" + key.public_key().public_bytes(*form))
        ask(6, b"\xff" + struct.pack("<H", 1045) + b"#28000Access denied")
    masked = key.decrypt(secret, padding.OAEP(padding.MGF1(hashes.SHA1()), hashes.SHA1(), None))
    return bytes(a ^ b for a, b in zip(masked, itertools.cycle(salt)))


def test_mysql_8_without_tls_gets_the_password_encrypted(lab):
    lab.items()
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(60)
        password = pool.submit(password_sent_to, listener)
        lab.save(sources={"shop": f"mysql://u:sesame@127.0.0.1:{listener.getsockname()[1]}/d"})
        assert "Access denied" in lab.fail("sku", 0).cause
        assert password.result() == b"sesame\0"


@pytest.mark.parametrize("is_loaded", [False, True], ids=["by the server", "by the driver"])
def test_a_login_plugin_that_is_missing_is_permanent(lab, monkeypatch, is_loaded):
    monkeypatch.setitem(sys.modules, "nacl", None)  # which the driver needs for ed25519
    lab.items()
    name = lab.db.name
    lab.db.run(
        "INSTALL SONAME 'auth_ed25519'",
        f"CREATE USER {name} IDENTIFIED VIA ed25519 USING PASSWORD('sesame')",
        *["UNINSTALL SONAME 'auth_ed25519'", "FLUSH PRIVILEGES"] * (not is_loaded),
    )
    lab.save(sources={"shop": f"mysql://{name}:sesame@127.0.0.1:{lab.db.server.port}/{name}"})
    failure = lab.fail("sku", 0)
    assert (failure.kind, "ed25519" in failure.cause) == ("permanent", True)
    assert "ALTER USER" in failure.remedy


def test_mariadb_is_known_behind_a_proxy_that_announces_mysql(lab):
    def as_mysql(greeting):
        payload = b"\n8.0.36" + greeting[greeting.index(b"\0", 5) :]
        return len(payload).to_bytes(4, "little") + payload

    lab.db.run("CREATE TABLE t (id INT PRIMARY KEY, doc JSON)", "INSERT INTO t VALUES (1, '[1]')")
    lab.declare_table("t", columns={"doc": {"schema": {"type": "array"}}})
    with Relay(lab.db.server.port, as_mysql) as proxy:
        lab.save(sources={"shop": lab.db.url.replace(f":{lab.db.server.port}/", f":{proxy.port}/")})
        lab.sync("t", 0)
    assert lab.table("t__doc") == [(1, "[1]")]


def test_verify_ca_takes_a_servers_own_certificates_and_no_others(tmp_path, request, monkeypatch):
    server = TunedMariaDB()
    request.addfinalizer(server.remove)
    own, other = write_certificates(server.folder / "tls"), write_certificates(tmp_path / "tls")
    server.options += [f"--ssl-cert={own}/server.pem", f"--ssl-key={own}/server-key.pem"]
    lab = Lab(tmp_path, MysqlDatabase(server.start()))
    lab.items()

    def as_in_python_3_13(create=ssl.create_default_context, **options):
        context = create(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    for mode, folder in (("verify_ca", other), ("verify_identity", own)):
        lab.save(sources={"shop": f"{lab.db.url}?ssl_mode={mode}&ssl_ca={folder}/ca.pem"})
        assert "certificate verify failed" in lab.fail("sku", 0).cause
    lab.save(sources={"shop": f"{lab.db.url}?ssl_mode=verify_ca&ssl_ca={own}/ca.pem"})
    assert lab.sync("sku", 0)[0].rows == 3


@pytest.mark.parametrize(
    ("code", "words"),
    [(242, ["type vector", "VECTOR_TO_STRING"]), (241, ["unknown type", "241", "Cast it"])],
)
def test_a_type_that_the_driver_does_not_know_is_named(lab, monkeypatch, code, words):
    def retyped(field, *arguments, parse=FieldDescriptorPacket.__init__):
        parse(field, *arguments)
        field.type_code = code if field.name == "sku" else field.type_code

    lab.items()
    monkeypatch.setattr(FieldDescriptorPacket, "__init__", retyped)
    failure = lab.fail("sku", 0)
    assert failure.kind == "permanent"
    assert [word for word in ["'sku'", *words] if word not in failure.message] == []


def test_text_that_is_not_utf8_is_one_dead_letter(lab):
    lab.items()
    lab.db.run("UPDATE items SET sku = x'61EDA080' WHERE id = 2")
    lab.sync("sku", 0)
    assert lab.table("sku") == [(1, "S1"), (3, "S3")]
    assert [id_ for id_, _ in lab.letters()] == [2]


def limited_url(lab, seconds):
    name = lab.db.name
    lab.db.run(
        f"CREATE USER {name} WITH MAX_STATEMENT_TIME {seconds}",
        f"GRANT SELECT ON {name}.* TO {name}",
    )
    return f"mysql://{name}@127.0.0.1:{lab.db.server.port}/{name}"


def test_the_users_own_shorter_limit_is_kept_and_named_unless_timeout_is_set(lab):
    url = limited_url(lab, 0.5)
    lab.save(sources={"shop": url})
    lab.declare("anchors", "slow", query="SELECT seq FROM seq_1_to_10 WHERE SLEEP(0.1) = 0")
    failure = lab.fail("slow", 0)
    assert failure.kind == "transient"
    assert "its own max_statement_time of 0.5 s" in failure.cause
    lab.save(sources={"shop": {"url": url, "timeout": "1m"}})
    assert lab.sync("slow", 0)[0].rows == 10


def test_the_users_own_longer_limit_gives_way_to_the_default(lab):
    lab.save(sources={"shop": limited_url(lab, 86400)})
    lab.declare("anchors", "seconds", query="SELECT @@max_statement_time AS id")
    lab.sync("seconds", 0)
    assert lab.table("seconds") == [(1800,)]


def test_an_interrupt_cancels_the_running_statement(lab):
    lab.save(sources={"shop": {"url": lab.db.url, "timeout": "20s"}})
    running = f'SELECT 1 FROM information_schema.processlist WHERE info = "{ENDLESS}"'
    with open_reader(lab) as reader, ThreadPoolExecutor() as pool:
        reading = pool.submit(list, reader.batches(ENDLESS, ["BIGINT"]))
        eventually(lambda: lab.db.rows(running))
        reader.interrupt()
        with pytest.raises(pymysql.OperationalError, match="1317"):
            reading.result()
    eventually(lambda: not lab.db.rows(running), 5, "the statement's end")


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("is_link_lost", [False, True])
def test_closing_discards_an_unread_result_quietly(lab, is_link_lost):
    with open_reader(lab) as reader:
        batches = reader.batches("SELECT seq FROM seq_1_to_100000000000", ["BIGINT"])
        next(batches)
        if is_link_lost:
            lab.db.run(f"KILL {reader.connection.thread_id()}")
            with pytest.raises(pymysql.OperationalError):
                list(batches)
        batches.close()
    assert not reader.connection.open
    del reader, batches
    gc.collect()


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("BIGINT", "BIGINT"),
        ("BIGINT UNSIGNED", "UBIGINT"),
        ("INT UNSIGNED", "BIGINT"),
        ("DECIMAL(9,2)", "DECIMAL(9,2)"),
        ("DECIMAL(9,2) UNSIGNED", "DECIMAL(9,2)"),
        ("DECIMAL(4,4) UNSIGNED", "DECIMAL(4,4)"),
        ("DECIMAL(38,0) UNSIGNED", "DECIMAL(38,0)"),
        ("VARCHAR(9) COLLATE utf8mb4_bin", "TEXT"),
        ("VARBINARY(9)", "BLOB"),
        ("TEXT", "TEXT"),
        ("BLOB", "BLOB"),
        ("POINT", "BLOB"),
    ],
)
def test_a_columns_sign_and_character_set_decide_its_type(lab, declared, expected):
    lab.db.run(f"CREATE TABLE t (v {declared})")
    with open_reader(lab) as reader:
        assert [column.type for column in reader.describe("SELECT v FROM t")] == [expected]


def test_describing_reads_no_rows_and_so_takes_no_snapshot(lab):
    lab.db.run("CREATE TABLE t (a BIGINT, b DECIMAL(5,2), c TEXT)", "INSERT INTO t VALUES ()")
    with open_reader(lab) as reader:
        reader.describe("SELECT * FROM t")
        reader.describe("SELECT max(a), max(b), max(c) FROM t")
        lab.db.run("INSERT INTO t VALUES ()")
        [[count]] = reader.batches("SELECT count(*) FROM t", ["BIGINT"])
    assert count.values.to_pylist() == [2]


def test_the_clock_is_the_servers_and_is_read_for_each_snapshot(lab, request):
    lab.save(sources={"shop": limited_url(lab, 0)})
    with open_reader(lab) as reader:
        first = reader.clock
        reader.end()
        reader.begin(None)
        assert first < reader.clock < datetime.now(UTC)
    lab.db.run("SET GLOBAL init_connect = 'SET timestamp = 1700000000'")
    request.addfinalizer(lambda: lab.db.run("SET GLOBAL init_connect = ''"))
    with open_reader(lab) as reader:
        assert reader.clock == datetime.fromtimestamp(1700000000, UTC)


def test_a_database_has_one_id_whatever_the_login(lab):
    ids = []
    for url in (lab.db.url, limited_url(lab, 0), MysqlDatabase(lab.db.server).url):
        lab.save(sources={"shop": url})
        with open_reader(lab) as reader:
            ids.append(reader.server_ids)
    assert ids[0] == ids[1] != ids[2]
    assert [server.cluster for server in ids] == [""] * 3


@pytest.mark.parametrize("before", range(3))
def test_a_myisam_table_that_changes_between_statements_lands_as_one_state(
    lab, monkeypatch, before
):
    lab.items(2000)
    lab.db.run("ALTER TABLE items ENGINE = MyISAM")
    lab.sync("sku", 0)
    lab.db.run(f"UPDATE items SET sku = 'X', at_ = {stamp(1)} WHERE id = 1")
    lab.db.run("DELETE FROM items WHERE id = 2000")
    states, calls = [ordered(lab.db.rows(SKU_QUERY))], itertools.count()

    def after_a_write(*arguments, read=MysqlReader.batches):
        if next(calls) == before:
            lab.db.run("UPDATE items SET sku = 'LATER' WHERE id IN (1, 900)")
            states.append(ordered(lab.db.rows(SKU_QUERY)))
        return read(*arguments)

    monkeypatch.setattr(MysqlReader, "batches", after_a_write)
    lab.sync("sku", 1)
    assert (len(states), lab.table("sku") in states) == (2, True)
