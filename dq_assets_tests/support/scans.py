"""Reads an element from its source, without a sync."""

from contextlib import contextmanager

from dq_assets.extract import Scan
from dq_assets.extract.connections import open_query


@contextmanager
def open_scan(element, closed_at=None):
    with open_query(element, closed_at) as query:
        yield Scan(query, query.columns())
