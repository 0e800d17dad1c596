"""A dataset's table `_dq_delivered`: which warehouse wrote each table, and in what state.

It is in the destination, so that it agrees with the tables there after a restore of either side.
"""

from dataclasses import dataclass, field

from pydantic import TypeAdapter

from dq_assets.errors import SetupError
from dq_assets.outputs.dlt.destination import Destination
from dq_assets.outputs.dlt.proof import Proof

TABLE = "_dq_delivered"
_COLUMNS = {"table_name": "TEXT", "serial_number": "BIGINT", "receipt": "TEXT"}


@dataclass(frozen=True)
class Receipt:
    """Destinations store it as JSON, so a new field needs a default."""

    writer: str  # see `Sink.writer`
    version: int = 0  # the number of loads
    state: str = ""  # see `Offer.state_of`
    types: dict[str, str] = field(default_factory=dict)  # of the columns, as they were sent
    catalog: dict[str, str] = field(default_factory=dict)  # a hash of how the destination has each
    proof: Proof | None = None  # None if the table must be replaced
    pending: Proof | None = None  # what a load that has not been seen to end would leave
    is_edited: bool = False  # whether it was found changed by somebody else, and not yet replaced


_JSON = TypeAdapter(Receipt)


class Receipts:
    """Its methods must be called from `Connection.run`."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._table = destination.table(TABLE)
        self._name, self._serial, self._text = map(destination.column, _COLUMNS)
        self._exists = destination.has_dataset() and bool(destination.columns_of(TABLE))
        query = f"SELECT {self._name}, {self._serial}, {self._text} FROM {self._table} ORDER BY 2"
        rows = destination.execute(query) if self._exists else []
        self._latest = {name: (int(serial), text) for name, serial, text in rows}

    def get(self, table: str) -> Receipt | None:
        try:
            return _JSON.validate_json(self._latest[table][1]) if table in self._latest else None
        except ValueError:
            raise SetupError(
                f"the destination's {TABLE} has a damaged row for {table}.",
                f"Delete that row, and drop {table} there. The next update delivers it again.",
            ) from None

    def put(self, table: str, receipt: Receipt) -> None:
        """Inserts before it deletes, so that a kill never leaves a table without its receipt."""
        destination = self._destination
        if not self._exists:
            if not destination.has_dataset():
                destination.create_dataset()
            destination.create(TABLE, _COLUMNS)
            self._exists = True
        serial, text = self._latest.get(table, (0,))[0] + 1, _JSON.dump_json(receipt).decode()
        destination.execute(f"INSERT INTO {self._table} VALUES (%s, {serial}, %s)", table, text)
        self._latest[table] = serial, text
        older = f"{self._name} = %s AND {self._serial} < {serial}"
        destination.execute(f"DELETE FROM {self._table} WHERE {older}", table)
