"""The fastest correct peer: DuckDB's postgres extension reloads the tables into a file."""

import sys
from importlib.resources import files
from pathlib import Path

import duckdb

url, file, *tables = sys.argv[1:]
[extension] = Path(files("duckdb_extension_postgres_scanner")).rglob("*.duckdb_extension")
with duckdb.connect(file, config={"autoinstall_known_extensions": False}) as connection:
    connection.load_extension(str(extension))
    connection.execute(f"ATTACH '{url}' AS source (TYPE postgres, READ_ONLY)")
    for table in tables:
        connection.execute(f"CREATE OR REPLACE TABLE {table} AS FROM source.{table}")
