"""Rows in memory as Arrow arrays: their values, their hashes, and a file to spool them to."""
