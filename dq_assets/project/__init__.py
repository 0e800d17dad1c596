"""The wiring: the clock, what is due, retries and concurrency."""

from dq_assets.project.api import Project

__all__ = ["Project"]
