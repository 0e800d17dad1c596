"""Each how-to guide, followed from top to bottom on real servers."""

import configparser
import subprocess

import pytest

from dq_assets import Project
from dq_assets_tests.benchmarks.environments import programs
from dq_assets_tests.support.databases import PostgresDatabase
from dq_assets_tests.support.inboxes import Webhook
from dq_assets_tests.support.manual import BIN, ROOT, Reader, page
from dq_assets_tests.support.servers import PASSWORD, Postgres, eventually, free_port, program
from dq_assets_tests.support.sheets import as_workbook, rows_in

pytestmark = pytest.mark.server

SHOP_URL = "postgresql://dq_reader:change-me@db.example.com/shop"


def sample_shop(server):
    shop = PostgresDatabase(server)
    shop.run(page("docs/guides/shop.sql"))
    return shop


@pytest.fixture
def shop(postgres):
    return sample_shop(postgres)


def test_loading_the_sample(postgres, tmp_path):
    name = f"sample_{postgres.port}"
    login = {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.port), "PGUSER": "dq"}
    shop = PostgresDatabase(postgres, name)
    url = SHOP_URL.replace("dq_reader", "owner")
    real = {url: shop.url, " shop": f" {name}", "docs/": f"{ROOT}/docs/"}
    reader = Reader("docs/guides/sample.md", tmp_path, real=real, PGPASSWORD=PASSWORD, **login)
    postgres.databases.append(name)
    reader.follow()

    (tmp_path / "dq.yaml").write_text("sources: {shop: {url: '${SHOP_URL}', follow: [orders]}}")
    assert [outcome.validity.valid for outcome in Project(tmp_path).sync()] == [3]


def test_following_postgresql(shop, tmp_path):
    real = {"db.example.com/shop": f"127.0.0.1:{shop.server.port}/{shop.name}"}
    real["SHOP_URL"] = f"{shop.name.upper()}_URL"  # a source is named after its database
    Reader("docs/guides/postgresql.md", tmp_path, shop, real).follow()

    columns = Project(tmp_path).sql("FROM customers__wide").columns
    assert list(columns) == ["customer_id", "email", "_dq_rejected"]
    assert "change-me" not in (tmp_path / "dq.yaml").read_text()


def test_using_it_from_dbt(shop, tmp_path):
    reader = Reader("docs/guides/dbt.md", tmp_path, SHOP_URL=shop.url, PYTHONPATH="")
    reader.environment["PATH"] += f":{programs('dbt')}"
    reader.follow()


def test_delivering_to_another_warehouse(shop, postgres, tmp_path):
    analytics = PostgresDatabase(postgres).url
    loader = "postgresql://loader:change-me@analytics.example.com/analytics"
    real = {SHOP_URL: shop.url, loader: analytics}
    reader = Reader("docs/guides/another-warehouse.md", tmp_path, shop, real)
    reader.take("pip install")
    reader.follow()


def test_taking_a_suppliers_files(sftp, tmp_path):
    real = {"sftp://supplier@files.example.com": sftp.url}
    real["    key: sku"] = "    key: sku\n+    settle: 1s"  # in place of half a minute, twice
    reader = Reader("docs/guides/supplier-files.md", tmp_path, real=real)
    (sftp.folder / "out").mkdir()
    reader.take("pip install")
    sftp.put("out/monday.csv", reader.take("B-2;-12,50"))
    reader.follow(until="$ dq sql")

    [workbook] = (sftp.folder / "fix").iterdir()
    [row] = rows_in(workbook.read_bytes())
    shown = " | ".join(row.values()).removesuffix(row["_dq_letter"])
    assert shown in page("docs/guides/supplier-files.md").replace("**", "")
    sftp.put("out/mended.xlsx", as_workbook([row | {"price": "12.5"}]))
    reader.follow()
    assert not workbook.exists()


def test_erasing_a_person_and_hashing_a_column(shop, tmp_path):
    Reader("docs/guides/erasure.md", tmp_path, shop, SHOP_URL=shop.url).follow()

    [(secret,)] = shop.rows("SELECT secret FROM hash_secret")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    for value in (b"@example.com", secret.encode()):
        assert [path for path in files if value in path.read_bytes()] == []


def test_recovering_from_an_outage(tmp_path):
    server = Postgres()
    try:
        shop = sample_shop(server.start())
        real = {"db.example.com": "127.0.0.1", "5432": str(server.port)}
        reader = Reader("docs/guides/outage.md", tmp_path, shop, real, SHOP_URL=shop.url)
        reader.follow(until="failing")
        server.shut_down()
        reader.follow(until="INSERT INTO")
        server.start()
        reader.follow()
    finally:
        server.remove()


def service_of(path):
    """A test cannot boot systemd, so systemd only checks the unit, and the test runs it."""
    verify = [program("systemd-analyze", "systemd"), "verify", path]
    verified = subprocess.run(verify, capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")
    unit = configparser.ConfigParser()
    unit.read(path)
    return unit["Service"]


def test_running_it_in_production(shop, tmp_path_factory):
    folder, machine = tmp_path_factory.mktemp("shop"), tmp_path_factory.mktemp("machine")
    with Webhook() as monitor:
        real = {
            SHOP_URL: shop.url,
            "slack://TOKEN_A/TOKEN_B/TOKEN_C": monitor.url(),
            "https://monitor.example.com/ping/shop": monitor.url(scheme="http"),
            "/opt/dq/bin": str(BIN),
            "/etc/systemd/system": str(machine),
            "/etc/cron.d": str(machine),
            "/var/backups": str(machine),
            "3000": str(free_port()),
        }
        reader = Reader("docs/guides/production.md", folder, shop, real)
        reader.take("useradd")
        reader.take("runuser")
        reader.take("systemctl enable")
        assert len(monitor.titles) == 1  # the test message
        service = service_of(machine / "dq-shop.service")
        assert service["WorkingDirectory"] == str(folder)
        with reader.started(service["ExecStart"]) as process:
            eventually((folder / "published.duckdb").exists, 180, "the first load")
            eventually(lambda: monitor.pings, 120, "the heartbeat")
            _, copy, _ = reader.take("systemctl stop").splitlines()
            process.terminate()
            assert process.wait(90) == 0  # systemd's own time limit
        assert reader.run(copy) == ""
        assert [path.stat().st_mode & 0o777 for path in machine.glob("shop-*.duckdb")] == [0o600]

        reader.run("rm warehouse.duckdb; dq --now '3d ago' sync")  # as if it had been down since
        reader.run((machine / "dq-shop").read_text().split(maxsplit=6)[-1])
        assert "orders: behind schedule" in monitor.titles
        monitor.shutdown()
    assert reader.blocks == []
