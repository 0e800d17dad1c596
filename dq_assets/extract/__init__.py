"""Reads queries from their sources: in one read-only snapshot, streamed, and with a time limit."""

from dq_assets.extract.connections import Connections, columns_of
from dq_assets.extract.query import Query
from dq_assets.extract.scan import RowBatch, Scan
from dq_assets.extract.snapshot import Snapshot

__all__ = ["Connections", "Query", "RowBatch", "Scan", "Snapshot", "columns_of"]
