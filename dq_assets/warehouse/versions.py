"""A manifest set's records. Its table has each one's newest version, and `_dq.versions` all."""

from collections.abc import Collection
from datetime import datetime

import pyarrow as pa

from dq_assets.model.feeds import Delivery, ManifestSet
from dq_assets.warehouse.landing import Landing
from dq_assets.warehouse.store import Session


def landed_among(session: Session, name: str, ids: Collection[str]) -> set[str]:
    storable = [id_ for id_ in ids if "\0" not in id_]
    session.stage("_dq_ids", pa.table({"id": pa.array(storable, pa.string())}))
    found = session.rows(
        "SELECT id FROM _dq.versions WHERE name = $1 AND id IN (SELECT id FROM _dq_ids)", name
    )
    return {id_ for (id_,) in found}


def land(
    session: Session,
    manifests: ManifestSet,
    records: pa.Table,
    delivery: Delivery,
    replay: tuple[str, datetime] | tuple[None, None],
) -> None:
    """`records` has `id`, `kind`, `record` and `digest`. One that has not changed stays as it is.

    So does one that a later manifest has sent, which a replay must not overwrite.
    """
    name, at = manifests.inbox.name, delivery.received_at
    landing = Landing(session, name, manifests.columns)
    landing.prepare()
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
    session.run(
        f"DELETE FROM {landing.table} WHERE id IN (SELECT id FROM _dq_sent WHERE is_changed)"
    )
    landing.land(
        "(SELECT id AS c0, kind AS c1, version AS c2, record AS c3 "
        "FROM _dq_sent WHERE is_changed) AS sent",
        "CAST($1 AS DATE), CAST($2 AS TEXT), CAST($3 AS TIMESTAMPTZ), "
        "CAST($4 AS TEXT), CAST($5 AS TIMESTAMPTZ)",
        (),
        delivery.day,
        delivery.file,
        at,
        *replay,
    )
