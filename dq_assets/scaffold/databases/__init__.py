"""Drafts `tables:` entries from a database's catalog."""
