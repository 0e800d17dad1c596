"""Tables, dead letters and the ledger, in one body of SQL."""

from dq_assets.warehouse.store import Session, Warehouse

__all__ = ["Session", "Warehouse"]
