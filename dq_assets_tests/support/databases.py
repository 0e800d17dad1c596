"""A source database of each kind, written and read without any of the product's code."""

import sqlite3
import uuid
from contextlib import closing, suppress
from urllib.parse import quote

import duckdb
import psycopg
from psycopg.types.string import TextLoader

from dq_assets_tests.support.servers import PASSWORD

ENGINES = ("postgres", "mysql", "sqlite", "duckdb")


class Database:
    def run(self, *statements):
        with closing(self.connect()) as connection:
            for statement in statements:
                connection.cursor().execute(statement)

    def rows(self, query):
        with closing(self.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(query)
            return [tuple(row) for row in cursor.fetchall()]


class OnServer(Database):
    def __init__(self, server, name=None):
        self.server, self.name = server, self.first_database
        if name is None:
            name = f"db_{uuid.uuid4().hex[:12]}"
            self.run(f"CREATE DATABASE {name}")
            server.databases.append(name)
        self.name = name

    @property
    def url(self):
        login = f"dq:{quote(PASSWORD, safe='')}"
        return f"{self.scheme}://{login}@127.0.0.1:{self.server.port}/{self.name}"


class PostgresDatabase(OnServer):
    engine, scheme, first_database = "postgres", "postgresql", "postgres"

    def connect(self):
        connection = psycopg.connect(self.url, autocommit=True, options="-c timezone=UTC")
        connection.adapters.register_loader("json", TextLoader)
        return connection


def drop_databases(postgres):
    """Drops the databases that tests have created, each of which autovacuum would keep visiting."""
    while postgres.databases:
        drop = f"DROP DATABASE IF EXISTS {postgres.databases.pop()} WITH (FORCE)"
        with suppress(psycopg.errors.ObjectInUse):  # as by a prepared transaction
            PostgresDatabase(postgres, "postgres").run(drop)


class MysqlDatabase(OnServer):
    engine, scheme, first_database = "mysql", "mysql", "mysql"

    def connect(self):
        return self.server.connect(self.name)


class InFile(Database):
    def __init__(self, folder):
        self.path = folder / f"shop.{self.engine}"
        self.url = f"{self.engine}:///{self.path}"
        self.run("SELECT 1")


class SqliteDatabase(InFile):
    engine = "sqlite"

    def connect(self):
        connection = sqlite3.connect(self.path, isolation_level=None, timeout=30)
        connection.execute("PRAGMA synchronous = OFF")
        return connection


class DuckDatabase(InFile):
    engine = "duckdb"

    def connect(self):
        return duckdb.connect(self.path)
