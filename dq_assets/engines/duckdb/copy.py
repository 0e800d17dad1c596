"""Copies a DuckDB warehouse into another file, with its users' own tables and views."""

from collections.abc import Collection
from pathlib import Path

import duckdb

from dq_assets.engines.session import Session
from dq_assets.model.disclosure import PUBLISHED_BOOKKEEPING

STORAGE_VERSION = "v1.0.0"  # BI tools embed older releases of DuckDB, which read no newer files


def create_copy(target: Path) -> None:
    """Creates the empty file of a published copy. It keeps its storage version when written."""
    version = f"STORAGE_VERSION '{STORAGE_VERSION}'"
    with duckdb.connect() as connection:
        connection.execute(f"ATTACH {Session.literals(str(target))} AS copy ({version})")


def copy_database(session: Session, target: Path, storages: Collection[str]) -> None:
    """Copies all but the digests, the dead letters and private bookkeeping.

    `storages` names the tables in the schema `_dq` that elements are views of.
    The copy goes through SQL, since opening the file a second time would drop our lock on it.
    """
    [(database,)] = session.rows("SELECT current_database()")
    tables = session.rows(
        "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = $1", database
    )
    published = {*PUBLISHED_BOOKKEEPING, *storages}
    session.run(f"ATTACH {Session.literals(str(target))} AS dq_published")
    try:
        session.run(f"COPY FROM DATABASE {session.quote(database)} TO dq_published (SCHEMA)")
        for schema, name in tables:
            table = f"{session.quote(schema)}.{session.quote(name)}"
            is_public = name in published if schema == "_dq" else name != "dead_letters"
            if is_public:
                session.run(f"INSERT INTO dq_published.{table} SELECT * FROM {table}")
            elif schema == "_dq" and name.startswith("digests__"):
                session.run(f"DROP TABLE dq_published.{table}")
        session.run("CHECKPOINT dq_published")
    finally:
        session.run("DETACH dq_published")
