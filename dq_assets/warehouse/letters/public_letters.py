"""The dead letters as the published copy has them: without `raw`, and with no value."""

from functools import lru_cache, partial
from pathlib import Path

import pyarrow as pa

from dq_assets.batches.spool import Spool
from dq_assets.engines.session import Session
from dq_assets.privacy.disclosure import public_error

_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "name": pa.string(),
        "day": pa.date32(),
        "received_at": pa.timestamp("us", "UTC"),
        "origin": pa.string(),
        "reason": pa.string(),
        "errors": pa.list_(pa.string()),
        "status": pa.string(),
    }
)
# A record's origin is its file and line. A row's is its key, which is a value.
_LETTERS = """
    SELECT id, name, day, received_at,
           CASE WHEN name IN (
               SELECT name FROM _dq.deliveries EXCEPT SELECT element FROM _dq.elements
           ) THEN origin END AS origin,
           reason, errors, status
    FROM dead_letters
"""


def read(session: Session, scratch: Path) -> Spool:
    """Spools all letters, with each error reduced to its column and its rule."""
    columns = session.rows("SELECT DISTINCT column_name FROM information_schema.columns")
    reword = lru_cache(1024)(partial(public_error, columns={name for (name,) in columns}))
    letters, position = Spool(_SCHEMA, scratch), _SCHEMA.get_field_index("errors")
    for batch in session.batches(_LETTERS, 4096):
        errors = [
            sorted(set(map(reword, letter_errors))) for letter_errors in batch["errors"].to_pylist()
        ]
        reworded = pa.array(errors, _SCHEMA.field(position).type)
        letters.add(batch.set_column(position, "errors", reworded).cast(_SCHEMA))
    return letters


def write(copy: Session, letters: Spool) -> None:
    copy.stage("_dq_letters", letters)
    copy.run("CREATE OR REPLACE TABLE dead_letters AS SELECT * FROM _dq_letters")
