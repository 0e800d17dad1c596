"""PostgreSQL, as a source and as the warehouse."""
