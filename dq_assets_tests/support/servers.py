"""Throwaway database servers on free loopback ports."""

import os
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pymysql
import pytest

PASSWORD = "s3cr@t/w0rd"


# A port looks free until its server is up, so each worker has its own, below the ephemeral ones.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = iter(random.sample(range(10_000 + _WORKER % 32, 32_000, 32), 600))


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("this worker has used up its ports")


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and nothing may skip in CI")
    pytest.skip(reason)


def program(name, package, *folders):
    path = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    return path or unavailable(f"{name} is not installed (Debian package {package})")


def eventually(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{what} did not come true in {seconds} s"
        time.sleep(0.05)
    return result


class Server:
    stop_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.user = "nobody" if os.geteuid() == 0 else None  # both servers refuse to run as root
        self.folder = Path(tempfile.mkdtemp(prefix="dq-test-"))
        if self.user:
            shutil.chown(self.folder, self.user)
        self.data = self.folder / "data"
        self.process = None
        self.databases = []  # the names of those that tests have created

    def call(self, *command, **options):
        done = subprocess.run(
            command, user=self.user, cwd=self.folder, capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command(), user=self.user, cwd=self.folder, stdout=log, stderr=log
            )
        eventually(self.is_up, what="the server's start")
        return self

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def signal_all(self, number):
        parent = psutil.Process(self.process.pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def remove(self):
        if self.process:
            self.stop()
        shutil.rmtree(self.folder)


class Postgres(Server):
    stop_signal = signal.SIGQUIT

    def __init__(self, primary=None, **settings):
        self.settings = [f"{name}={value}" for name, value in settings.items()]
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.bin = Path(program("initdb", "postgresql", *versions)).resolve().parent
        super().__init__()
        self.environment = {**os.environ, "PGPASSWORD": PASSWORD, "PGCLIENTENCODING": "UTF8"}
        if primary:
            copy = [self.bin / "pg_basebackup", *primary.login, "-R", "-c", "fast", "-D", self.data]
            self.call(*copy, "--no-sync", env=self.environment)
            return
        (self.folder / "password").write_text(PASSWORD)
        options = ["-U", "dq", "--pwfile=password", "-A", "password", "-E", "UTF8", "--no-locale"]
        # The password is stored as MD5, since checking it against SCRAM would slow each login down.
        options += ["--auth-local=md5"]
        self.call(self.bin / "initdb", *options, "--no-sync", self.data)

    @property
    def login(self):
        return ["-h", "127.0.0.1", "-p", str(self.port), "-U", "dq"]

    def command(self):
        settings = ["listen_addresses=127.0.0.1", "fsync=off", "timezone=America/Los_Angeles"]
        options = [part for setting in settings + self.settings for part in ("-c", setting)]
        return [self.bin / "postgres", "-D", self.data, "-p", str(self.port), "-k", "", *options]

    def is_up(self):
        return subprocess.run([self.bin / "pg_isready", "-q", *self.login]).returncode == 0

    def shut_down(self):
        """Stops it cleanly, so that its files need no recovery."""
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def client(self, database, sql):
        """The rows as psql prints them."""
        options = ["-XAtq0", "-F", "\x1f", "-v", "ON_ERROR_STOP=1", "-d", database]
        out = self.call(self.bin / "psql", *self.login, *options, input=sql, env=self.environment)
        return [tuple(line.split("\x1f")) for line in out.split("\0")[:-1]]


class MariaDB(Server):
    def __init__(self, buffers="128M"):
        self.daemon = program("mariadbd", "mariadb-server", "/usr/sbin")
        super().__init__()
        self.options = [
            "--no-defaults",
            f"--datadir={self.data}",
            f"--tmpdir={self.folder}",
            "--innodb-log-file-size=16M",
            f"--innodb-buffer-pool-size={buffers}",
            "--innodb-flush-log-at-trx-commit=2",
        ]
        self.call(program("mariadb-install-db", "mariadb-server"), *self.options, "--skip-test-db")
        (self.folder / "init.sql").write_text(
            f"GRANT ALL ON *.* TO dq@'%' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n"
        )

    def command(self):
        return [
            self.daemon,
            *self.options,
            f"--port={self.port}",
            f"--server-id={self.port}",
            f"--socket={self.folder}/socket",
            f"--init-file={self.folder}/init.sql",
            "--bind-address=127.0.0.1",
            "--skip-name-resolve",
            "--character-set-server=utf8mb4",
            "--default-time-zone=-08:00",
        ]

    def connect(self, database=None):
        return pymysql.connect(
            host="127.0.0.1",
            port=self.port,
            user="dq",
            password=PASSWORD,
            database=database,
            autocommit=True,
            ssl_disabled=True,
            init_command="SET time_zone = '+00:00', sql_mode = 'PIPES_AS_CONCAT'",
            client_flag=pymysql.constants.CLIENT.MULTI_STATEMENTS,
        )

    def is_up(self):
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True

    def client(self, database, sql):
        """The rows as the mariadb client prints them."""
        login = ["-h", "127.0.0.1", "-P", str(self.port), "-u", "dq", f"-p{PASSWORD}"]
        options = ["--no-defaults", *login, "--default-character-set=utf8mb4", "-BNr", database]
        out = self.call(program("mariadb", "mariadb-client"), *options, input=sql)
        return [tuple(line.split("\t")) for line in out.splitlines()]


class PgBouncer(Server):
    """In transaction mode, with few connections to the server, so that clients must share them."""

    def __init__(self, postgres, pool_size):
        self.daemon = program("pgbouncer", "pgbouncer", "/usr/sbin")
        super().__init__()
        (self.folder / "users").write_text(f'"dq" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"""
            [databases]
            * = host=127.0.0.1 port={postgres.port}
            [pgbouncer]
            listen_addr = 127.0.0.1
            listen_port = {self.port}
            unix_socket_dir =
            auth_type = plain
            auth_file = users
            pool_mode = transaction
            default_pool_size = {pool_size}
            server_round_robin = 1
            """.replace("\n            ", "\n")
        )

    def command(self):
        return [self.daemon, "pgbouncer.ini"]

    def is_up(self):
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0
