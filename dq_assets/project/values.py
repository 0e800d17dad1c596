"""Formats the values of `Project.select`. It is slow to import."""

from dq_assets.batches.columns import json_text

__all__ = ["json_text"]
