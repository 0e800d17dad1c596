import gc
import os
import select
import shutil
import socket
import tempfile
from contextlib import suppress

import pytest
from hypothesis import settings

from dq_assets.engines.postgres import server as postgres_server
from dq_assets.remote import clients
from dq_assets.runtime import retries
from dq_assets.sync import reconcile
from dq_assets_tests.support import databases, file_servers
from dq_assets_tests.support.inboxes import Webhook
from dq_assets_tests.support.lab import Lab
from dq_assets_tests.support.servers import MariaDB, Postgres

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
os.environ.pop("DQ_PROJECT", None)
os.environ.pop("DAGSTER_HOME", None)
if "PYTEST_XDIST_WORKER" in os.environ and os.environ.get("LD_PRELOAD") == "libjemalloc.so.2":
    del os.environ["LD_PRELOAD"]  # see the Makefile. What a test starts runs as it does for users

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Keeps temporary files in memory if there is room, so that no commit waits for a disk."""
    with suppress(AttributeError, OSError):  # only Linux has this folder
        memory = os.statvfs("/dev/shm")
        has_room = memory.f_bavail * memory.f_frsize > 8 * 2**30
        if has_room and not memory.f_flag & os.ST_NOEXEC and "TMPDIR" not in os.environ:
            os.environ["TMPDIR"] = tempfile.tempdir = "/dev/shm"


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported here lasts for the whole run, so it is never searched for garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_generate_tests(metafunc):
    """A `lab` has a SQLite source, or those that an `on` mark names, and a DuckDB warehouse.

    A test marked `both_warehouses` also runs on PostgreSQL, with the first of its sources.
    If a test runs on both SQLite and DuckDB sources, the fast tier has time only for SQLite.
    """
    if "lab" not in metafunc.fixturenames:
        return
    on, both = map(metafunc.definition.get_closest_marker, ("on", "both_warehouses"))
    engines = ["sqlite"] if not on else databases.ENGINES if on.args == ("all",) else on.args
    given = [mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")]
    if any("warehouse" in names for names in given):
        return
    if any("engine" in names for names in given):
        metafunc.parametrize("warehouse", ["duckdb", "postgres"] if both else ["duckdb"])
    elif on or both:
        slow = {"duckdb": [pytest.mark.slow]} if "sqlite" in engines else {}
        pairs = [pytest.param(e, "duckdb", id=e, marks=slow.get(e, [])) for e in engines]
        pairs += [pytest.param(engines[0], "postgres", id=f"{engines[0]} to postgres")] * bool(both)
        metafunc.parametrize(("engine", "warehouse"), pairs)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests whose fixtures start a server, so that `make test-fast` leaves them out."""
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        uses = {params.get("engine"), params.get("warehouse"), *item.fixturenames}
        if uses & {"postgres", "mysql", "mariadb", "openssh", "s3_server"}:
            item.add_marker("server")


@pytest.fixture
def tmp_path(tmp_path, request):
    """Empties the folder of a test that has passed."""
    failures = request.session.testsfailed
    yield tmp_path
    if request.session.testsfailed == failures:
        shutil.rmtree(tmp_path, ignore_errors=True)
        tmp_path.mkdir(exist_ok=True)  # so that no other test gets a path that dq has cached


@pytest.fixture
def warehouse():
    return "duckdb"


@pytest.fixture
def engine():
    return "sqlite"


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_WAIT", 0.01)


@pytest.fixture
def large_tables(monkeypatch):
    """Has even a table of three rows searched for its changes, as a large one is."""
    monkeypatch.setattr(reconcile, "SMALL_TABLE", 0)


@pytest.fixture(params=["small", pytest.param("large", marks=pytest.mark.slow)])
def small_and_large_tables(request):
    if request.param == "large":
        request.getfixturevalue("large_tables")


def _serve(kind):
    server = kind()
    try:
        yield server.start()
    finally:
        server.remove()


@pytest.fixture(scope="session")
def postgres_of_session():
    yield from _serve(Postgres)


@pytest.fixture
def postgres(postgres_of_session):
    yield postgres_of_session
    databases.drop_databases(postgres_of_session)


@pytest.fixture(scope="session")
def mariadb():
    yield from _serve(MariaDB)


@pytest.fixture
def db(engine, request, tmp_path):
    match engine:
        case "postgres":
            return databases.PostgresDatabase(request.getfixturevalue("postgres"))
        case "mysql":
            return databases.MysqlDatabase(request.getfixturevalue("mariadb"))
        case "sqlite":
            return databases.SqliteDatabase(tmp_path)
    return databases.DuckDatabase(tmp_path)


@pytest.fixture
def lab(tmp_path, db, warehouse, request):
    lab = Lab(tmp_path, db)
    if warehouse == "postgres":
        lab.use_warehouse(databases.PostgresDatabase(request.getfixturevalue("postgres")))
    yield lab
    for server in postgres_server._SERVERS.values():
        server.disconnect()


@pytest.fixture
def webhook(lab):
    with Webhook() as server:
        lab.save(alerts={"default": [server.url()]})
        yield server
        server.shutdown()


@pytest.fixture
def only_our_credentials(monkeypatch):
    """Removes the machine's credentials, and fails a test that asks a metadata server for some."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with socket.create_server(("127.0.0.1", 0)) as metadata:
        address = f"127.0.0.1:{metadata.getsockname()[1]}"
        for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
            monkeypatch.setenv(name, address)
        for name in ("AWS_METADATA_ENDPOINT", "AZURE_MSI_ENDPOINT"):
            monkeypatch.setenv(name, f"http://{address}")
        yield
        assert select.select([metadata], [], [], 0)[0] == []


@pytest.fixture(scope="session")
def s3_server():
    with file_servers.moto() as url:
        yield url


@pytest.fixture(scope="session")
def openssh():
    yield from _serve(file_servers.OpenSsh)


@pytest.fixture
def s3(s3_server, only_our_credentials, monkeypatch):
    """An empty folder in a bucket of its own."""
    for name, value in file_servers.aws_variables(s3_server).items():
        monkeypatch.setenv(name, value)
    yield file_servers.S3Folder()
    clients.disconnect()


@pytest.fixture
def sftp(openssh, tmp_path_factory, monkeypatch):
    """An empty folder on an OpenSSH server, and a home whose ~/.ssh has the keys for it."""
    monkeypatch.setenv("HOME", str(openssh.make_home(tmp_path_factory.mktemp("home"))))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    yield file_servers.SftpFolder(openssh)
    clients.disconnect()
