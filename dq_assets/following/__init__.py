"""Follows a changing source: reads its catalog, and decides what is safe to copy."""
