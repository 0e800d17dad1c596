"""Keeps elements equal to their queries: plan a step, reconcile with the source, and commit."""

from dq_assets.sync.plan import Request

__all__ = ["Request"]
