"""Ingests feeds and manifests, keeps invalid records as dead letters, and replays them.

Start at `runner.py`. It has `deliveries/classifier.py` judge each file that `arrivals.py` finds,
and passes those that are to land to `feeds.py` or `manifests.py`.
"""
