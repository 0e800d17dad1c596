"""Keeps elements equal to their queries: plan a step, reconcile with the source, and commit."""
