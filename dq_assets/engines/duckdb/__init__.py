"""DuckDB, as a source and as the warehouse."""
