"""Gives a warehouse its secret, and turns plain hashes into ids that are keyed by it.

An id is the keyed hash of the plain one. So the ids that an older version stored or exported can
be converted, although the values that they were made from are gone.
"""

import time
from collections.abc import Collection

from dq_assets.engines.session import Session
from dq_assets.privacy import forgotten, secret
from dq_assets.privacy.secret import Secret

KEYED = "_dq_keyed_ids"  # the staged table of each `plain` hash with its `keyed` one


def establish(session: Session, new: Secret) -> None:
    """Stores the first secret, and keys the stored hashes with it."""
    is_new = not (session.count("_dq.elements") or session.count("_dq.deliveries"))
    session.run(f"DROP TABLE IF EXISTS {secret.TABLE}")
    session.run(f"CREATE TABLE {secret.TABLE} (turn INTEGER, value TEXT, since BIGINT)")
    session.insert(secret.TABLE, [(0, new.value, time.time_ns() if is_new else 0)])
    _key_forgotten(session, new)
    if not is_new:
        _key_letters(session)


def empty_at(session: Session) -> int:
    """When the warehouse was created, in nanoseconds, or 0 if an older version created it."""
    return int(session.rows(f"SELECT since FROM {secret.TABLE} WHERE turn = 0")[0][0])


def add(session: Session, others: Collection[Secret]) -> None:
    """Stores the secrets of forgotten keys that come from a journal."""
    known = secret.read_all(session)
    new = enumerate((other for other in others if other not in known), len(known))
    session.insert(secret.TABLE, [(turn, other.value, 0) for turn, other in new])


def stage(session: Session, select: str) -> None:
    """Stages the table `KEYED`, for the plain hashes that a query returns."""
    import pyarrow as pa  # slow to import

    own = secret.read_all(session)[0]
    schema = pa.schema({"plain": pa.string(), "keyed": pa.string()})
    batches = []
    for batch in session.batches(f"SELECT DISTINCT * FROM ({select}) AS hashes"):
        plain = batch[0].to_pylist()
        batches.append(pa.record_batch([plain, [*map(own.hash, plain)]], schema=schema))
    session.stage(KEYED, pa.Table.from_batches(batches, schema))


def _key_letters(session: Session) -> None:
    """The letter of a lost delivery keeps its id, which is made of a name and a time."""
    places = {"dead_letters": "id", "_dq.dead_rows": "id"}
    for (name,) in session.rows("SELECT DISTINCT name FROM _dq.deliveries"):
        if "_dq_replay_of" in dict(session.columns_of(table := session.quote(name)) or ()):
            places[table] = "_dq_replay_of"
    every_id = " UNION ".join(f"SELECT {column} AS id FROM {t}" for t, column in places.items())
    lost = "SELECT id FROM dead_letters WHERE reason = 'missing' UNION SELECT NULL"
    stage(session, f"({every_id}) EXCEPT ({lost})")
    for table, column in places.items():
        session.run(
            f"UPDATE {table} t SET {column} = k.keyed FROM {KEYED} k WHERE t.{column} = k.plain"
        )


def _key_forgotten(session: Session, new: Secret) -> None:
    is_stored = session.columns_of(forgotten.TABLE)
    plain = session.rows(f"SELECT name, fields, hash FROM {forgotten.TABLE}") if is_stored else []
    session.run(f"DROP TABLE IF EXISTS {forgotten.TABLE}")
    session.run(
        f"CREATE TABLE {forgotten.TABLE} "
        "(name TEXT, fields TEXT, hash TEXT, decided_at BIGINT, state TEXT)"
    )
    erased = forgotten.Decision(0, "erased")
    forgotten.write(session, {(name, fields, new.hash(h)): erased for name, fields, h in plain})
