"""The Chinook music store in a test database, and each database's own client to read it with."""

import re
import shutil

from dq_assets_tests.support.lab import shared_data


def load_chinook(db):
    folder = shared_data("chinook")
    if db.engine == "sqlite":
        shutil.copyfile(folder / "Chinook_Sqlite.sqlite", db.path)
        return
    name = {"postgres": "PostgreSql", "mysql": "MySql"}[db.engine]
    script = (folder / f"Chinook_{name}.sql").read_text(encoding="utf-8-sig")
    database_statements = r"(?m)^(DROP DATABASE|CREATE DATABASE|USE |\\c ).*$"
    db.server.client(db.name, re.sub(database_statements, "", script))


def as_its_client_prints(db, query):
    if db.engine == "sqlite":
        return [tuple(map(str, row)) for row in db.rows(query)]
    return db.server.client(db.name, query)
