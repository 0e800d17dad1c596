"""Ingests feeds and manifests, keeps invalid records as dead letters, and replays them.

Start at `runner.py`. It passes each file that `arrivals.py` finds to `feeds.py` or `manifests.py`.
"""
