"""Runs a user's query with temporary tables in the place of real ones, to try an edit on it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from dq_assets import queries
from dq_assets.batches.spool import Spool
from dq_assets.engines.session import Database
from dq_assets.model.elements import Column
from dq_assets.warehouse.store import quote
from dq_assets.warehouse.transfer import insert_rows


@dataclass(frozen=True)
class StandIns:
    """Elements and wide views as they would be. With none, a query sees the warehouse as it is."""

    tables: Mapping[str, Sequence[Column]] = field(default_factory=dict)
    views: Mapping[str, str] = field(default_factory=dict)  # each one's query
    rows: Mapping[str, Spool] = field(default_factory=dict)  # of the tables that are not empty

    @property
    def names(self) -> list[str]:
        return [*self.tables, *self.views]


@dataclass(frozen=True)
class Reader:
    """Runs each query in a read-only session of its own, so that the warehouse is held briefly."""

    database: Database
    dialect: str
    wait: float  # seconds, for the warehouse's lock
    timeout: float  # seconds, for a statement
    stand_ins: StandIns

    def table(self, sql: str) -> pa.Table:
        if names := self.stand_ins.names:
            sql = queries.unqualified(sql, self.dialect, names)
        with self.database.user_session(self.wait) as session:
            session.limit_statements(self.timeout)
            for name, columns in self.stand_ins.tables.items():
                session.run(f"CREATE TEMP TABLE {quote(name)} ({session.declared(columns)})")
            for name, rows in self.stand_ins.rows.items():
                insert_rows(session, quote(name), rows)
            for name, query in self.stand_ins.views.items():
                session.run(f"CREATE TEMP VIEW {quote(name)} AS {query}")
            with session.select(sql) as result:
                return result.read_all()
