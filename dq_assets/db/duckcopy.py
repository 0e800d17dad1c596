"""Copies a DuckDB warehouse into another file, with its users' own tables and views."""

from pathlib import Path

from dq_assets.db.session import Session


def copy_database(session: Session, target: Path) -> None:
    """Copies all but the digests. Opening the file itself would drop this process's lock on it."""
    [(home,)] = session.rows("SELECT current_database()")
    tables = session.rows(
        "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = $1", home
    )
    path = str(target).replace("'", "''")
    session.run(f"ATTACH '{path}' AS dq_published")
    try:
        session.run(f"COPY FROM DATABASE {session.quote(home)} TO dq_published (SCHEMA)")
        for schema, name in tables:
            table = f"{session.quote(schema)}.{session.quote(name)}"
            if schema == "_dq" and name.startswith("digests__"):
                session.run(f"DROP TABLE dq_published.{table}")
            else:
                session.run(f"INSERT INTO dq_published.{table} SELECT * FROM {table}")
        session.run("CHECKPOINT dq_published")
    finally:
        session.run("DETACH dq_published")
