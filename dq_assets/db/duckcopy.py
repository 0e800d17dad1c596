"""Publishes a DuckDB warehouse as another file, which analysts may hold open for ever."""

from pathlib import Path

from dq_assets.db.duckfile import DuckSession


def publish(session: DuckSession, target: Path) -> None:
    """Copies all but the bookkeeping. The session must be the warehouse's only writer."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.new")
    for stale in (draft, draft.with_name(f"{draft.name}.wal")):
        stale.unlink(missing_ok=True)
    [(home,)] = session.rows("SELECT current_database()")
    tables = session.rows(
        "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = $1", home
    )
    session.run(f"ATTACH '{str(draft).replace(chr(39), chr(39) * 2)}' AS dq_published")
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
    draft.chmod(draft.stat().st_mode & 0o555)  # a writer would leave a log for the next copy
    draft.replace(target)
