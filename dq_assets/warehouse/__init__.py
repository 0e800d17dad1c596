"""All SQL that runs in the warehouse. It is the same for DuckDB and PostgreSQL."""

from dq_assets.warehouse.store import Session, Warehouse

__all__ = ["Session", "Warehouse"]
