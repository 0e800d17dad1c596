"""Monitoring: each asset's state, the work that is due, alerts and metrics."""
