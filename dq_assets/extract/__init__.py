"""Reading a query from its source: in one read-only snapshot, streamed, and with a time limit."""

from dq_assets.extract.connections import Connections, columns_of, open_snapshot
from dq_assets.extract.snapshot import Rows, Snapshot

__all__ = ["Connections", "Rows", "Snapshot", "columns_of", "open_snapshot"]
