"""Watching: lag and state, what is wrong, what is due, and telling the owners."""
