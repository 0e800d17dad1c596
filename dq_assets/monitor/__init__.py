"""Watching: each element's lag and state."""
