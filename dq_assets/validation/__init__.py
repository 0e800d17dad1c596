"""Verdicts. JSON Schema is the one schema language, and Pandera applies it to elements."""
