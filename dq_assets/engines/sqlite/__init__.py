"""SQLite, as a source."""
