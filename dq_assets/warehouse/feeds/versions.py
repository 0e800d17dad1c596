"""Versions of a manifest set's records. `_dq.versions` has all, and the set's table the newest."""

from collections.abc import Collection
from datetime import datetime

import pyarrow as pa

from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import ManifestSet
from dq_assets.privacy import forgotten
from dq_assets.warehouse.feeds.landing import prepare_table
from dq_assets.warehouse.store import Session


def landed_among(session: Session, name: str, ids: Collection[str]) -> set[str]:
    """Returns those of the record ids that the manifest set has landed."""
    storable = [id_ for id_ in ids if "\0" not in id_]
    session.stage("_dq_ids", pa.table({"id": pa.array(storable, pa.string())}))
    rows = session.rows(
        "SELECT id FROM _dq.versions WHERE name = $1 AND id IN (SELECT id FROM _dq_ids)", name
    )
    return {id_ for (id_,) in rows}


def land(
    session: Session,
    manifests: ManifestSet,
    records: pa.Table,
    delivery: Delivery,
    replay_of: str | None = None,
    replayed_at: datetime | None = None,
) -> int:
    """Adds a version for each changed record. `records` has `id`, `kind`, `record` and `digest`.

    A record that a later manifest has sent is skipped, so that a replay does not overwrite it.
    Returns how many records were left out, since their ids are forgotten.
    """
    name, at, sent = manifests.inbox.name, delivery.ingested_at, len(records)
    if (erased := forgotten.read(session, name)).hashes:
        records = records.filter([not erased.has({"id": id_}) for id_ in records["id"].to_pylist()])
    target = prepare_table(session, name, manifests.columns)
    changed = _add_versions(session, name, records, at)
    session.run(f"DELETE FROM {target.table} WHERE id IN (SELECT id FROM {changed})")
    rows = f"(SELECT id AS c0, kind AS c1, version AS c2, record AS c3 FROM {changed}) AS sent"
    tags = (
        "CAST($1 AS DATE), CAST($2 AS TEXT), CAST($3 AS TIMESTAMPTZ), "
        "CAST($4 AS TEXT), CAST($5 AS TIMESTAMPTZ)"
    )
    target.insert(rows, tags, (), delivery.day, delivery.file, at, replay_of, replayed_at)
    return sent - len(records)


def _add_versions(session: Session, name: str, records: pa.Table, at: datetime) -> str:
    """Updates `_dq.versions`, and returns a relation of the changed records with their versions."""
    session.stage("_dq_records", records)
    session.run("DROP TABLE IF EXISTS _dq_sent")
    session.run(
        """
        CREATE TEMP TABLE _dq_sent AS
        SELECT new.*, coalesce(old.version, 0) + 1 AS version,
               old.digest IS DISTINCT FROM new.digest AS is_changed
        FROM _dq_records AS new LEFT JOIN (
            SELECT id, version, digest, sent_at FROM _dq.versions WHERE name = $1 AND is_newest
        ) AS old ON old.id = new.id
        WHERE old.sent_at IS NULL OR old.sent_at <= $2
        """,
        name,
        at,
    )
    session.run(
        """
        UPDATE _dq.versions AS old
        SET is_newest = NOT is_changed, sent_at = CASE WHEN is_changed THEN sent_at ELSE $2 END
        FROM _dq_sent WHERE name = $1 AND is_newest AND old.id = _dq_sent.id
        """,
        name,
        at,
    )
    session.run(
        "INSERT INTO _dq.versions SELECT $1, id, version, TRUE, digest, $2, CAST(record AS JSON) "
        "FROM _dq_sent WHERE is_changed",
        name,
        at,
    )
    return "(SELECT * FROM _dq_sent WHERE is_changed) AS changed"
