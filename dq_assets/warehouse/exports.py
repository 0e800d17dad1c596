"""Reads a table for export, and tells whether it is unchanged since it was last proven.

The rows are read in the types that the first version of the Delta protocol has.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pyarrow as pa

from dq_assets.batches.columns import OPEN_DECIMAL, arrow_type
from dq_assets.batches.spool import Spool
from dq_assets.errors import SetupError
from dq_assets.model.column_types import MAX_DIGITS
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.ledger import Entry, remedy_for_edited_history
from dq_assets.model.outputs import ExportedTable
from dq_assets.warehouse import history, ledger, views
from dq_assets.warehouse.changes import state as changes_state
from dq_assets.warehouse.elements.tables import is_intact
from dq_assets.warehouse.history.checksums import HistoryChecksum
from dq_assets.warehouse.store import Session, quote

_AS_DELTA = {"UBIGINT": "DECIMAL(20,0)", "TIME": "TEXT", "UUID": "TEXT", "JSON": "TEXT"}
_TIMES = {column.name: column.type for column in history.TIMES}
_TAGS = dict.fromkeys(["_dq_ingested_at", "_dq_replayed_at"], "TIMESTAMPTZ") | {
    "_dq_origin": "TEXT"
}


@dataclass(frozen=True)
class Export:
    """A table as it stands in one transaction."""

    relation: str
    state: object  # changes whenever its rows or columns do
    period: str  # the oldest that its elements are done through, or a feed's last day
    verified_at: datetime | None
    stored: tuple[Entry, ...] = ()  # the entries whose checksums cover its rows
    history_of: str | None = None  # the element, if it is a history


def export_of(session: Session, table: ExportedTable) -> Export | None:
    """Returns None for a table that is not there, or that has rows which are not proven yet."""
    relation = "_dq.ledger" if table.kind == "ledger" else quote(table.name)
    if not (columns := session.columns_of(relation)):
        return None
    if table.kind == "intake":
        signs = f"{_checksum(session, _TAGS)}, CAST(max(_dq_day) AS TEXT)"
        [(*checksum, last_day)] = session.rows(f"SELECT {signs} FROM {relation}")
        return Export(relation, (columns, checksum), last_day or "", None)
    if table.kind == "ledger":
        everything = ledger.entries(session).values()
        letters = session.rows("SELECT element, open_dead_letters FROM _dq.ledger ORDER BY 1")
        tokens = sorted(entry.token for entry in everything)
        return Export(relation, (letters, tokens), *_oldest(everything))
    names = {name for element in table.elements for name in (element.name, element.synced_with)}
    entries = ledger.entries(session, names)
    own = [entries[element.name] for element in table.elements if element.name in entries]
    if table.kind == "history":
        element = table.name.removesuffix(HISTORY_SUFFIX)
        recorded = HistoryChecksum(session, element).recorded
        state = recorded or session.rows(f"SELECT {_checksum(session, _TIMES)} FROM {relation}")
        return Export(relation, (columns, state), *_oldest(own), history_of=element)
    if not own or any(entry.verified_until < entry.done_until for entry in own):
        return None
    if table.kind != "link" and not views.stored_views(session, [table.name]).get(table.name):
        return None  # somebody has replaced it
    stored = _covering(own, entries)
    # A checksum goes by position, so it misses a swap of names. The table is another one then.
    checksums = [
        (e.element, e.table_checksum, (e.is_member or e.has_star) and e.storage) for e in stored
    ]
    if table.kind == "changes":
        noted = changes_state.if_true(session, table.elements[0].name, entries)
        if noted is None:
            return None
        return Export(relation, (columns, checksums, noted.latest), *_oldest(own), stored)
    return Export(relation, (columns, checksums), *_oldest(own), stored)


def _checksum(session: Session, types: Mapping[str, str]) -> str:
    """Aggregates over the columns that we stamp on each row that we write."""
    return f"count(*), CAST(sum({session.row_hash(types)}) AS TEXT)"


def _oldest(entries: Collection[Entry]) -> tuple[str, datetime | None]:
    period = min((entry.last_period for entry in entries), default="")
    return period, min((entry.verified_at for entry in entries), default=None)


def _covering(own: list[Entry], entries: Mapping[str, Entry]) -> tuple[Entry, ...]:
    """Replaces each member with the anchor whose table it is in, unless it is held back."""
    anchors = {entry.storage: entry for entry in entries.values() if entry.members is not None}
    return tuple({(e := anchors.get(entry.storage, entry)).element: e for entry in own}.values())


def is_as_proven(session: Session, export: Export, checksum_version: str) -> bool:
    """Whether nobody else has written to its tables since they were verified.

    The next sync repairs a table. Nothing repairs a history, so an edit of one raises.
    """
    if (name := export.history_of) and (edit := HistoryChecksum(session, name).outside_edit()):
        raise SetupError(
            f"{name}{HISTORY_SUFFIX} was changed from outside, and is not published: {edit}.",
            remedy_for_edited_history(name),
        )
    return all(e.is_member or is_intact(session, e, checksum_version) for e in export.stored)


def spool_export(session: Session, export: Export, scratch: Path) -> Spool:
    relation, fields, selected = export.relation, {}, []
    for name, native in session.columns_of(relation) or ():
        type_ = _AS_DELTA.get(own := session.common_type(native), own)
        if type_ == OPEN_DECIMAL:
            [(scale,)] = session.rows(f"SELECT max(scale({quote(name)})) FROM {relation}")
            type_ = f"DECIMAL({MAX_DIGITS},{scale or 0})"
        # A timestamp without a zone would need protocol 3, so it keeps its digits as one in UTC.
        fields[name] = arrow_type("TIMESTAMPTZ" if type_ == "TIMESTAMP" else type_)
        selected.append(f"CAST({quote(name)} AS {session.native_type(type_)}) AS {quote(name)}")
    spool = Spool(pa.schema(fields), scratch)
    for batch in session.batches(f"SELECT {', '.join(selected)} FROM {relation}", 8192):
        spool.add(batch.cast(spool.schema))
    return spool
