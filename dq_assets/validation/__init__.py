"""Validation. Rules are written in JSON Schema, and Pandera applies them to elements."""
