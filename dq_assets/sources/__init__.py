"""Reading a query from its source: in one read-only snapshot, streamed, and with a time limit."""

from dq_assets.sources.connections import Connections, open_snapshot
from dq_assets.sources.snapshot import Rows, Snapshot

__all__ = ["Connections", "Rows", "Snapshot", "open_snapshot"]
