"""Lists the parts of the schema `_dq` that go into the published copy. All others are left out.

Checksums and digests are never published, because they are plain hashes and some cover rejected
rows. `_dq.proofs` is left out too, because it has the addresses of the sources.
"""

from pathlib import Path

from dq_assets.engines.session import Session
from dq_assets.model.ledger import Checksum, Entry
from dq_assets.privacy import secret
from dq_assets.warehouse import environment, ledger, settings
from dq_assets.warehouse.transfer import insert_rows, spool_rows

_COLUMNS = {
    "_dq.history": "element committed_at token period verified resync valid invalid seconds "
    "inserted updated deleted unstamped",
    "_dq.versions": "name id version is_newest sent_at record",
    "_dq.views": "name query",
}


def write(source: Session, copy: Session, scratch: Path) -> None:
    """Fills the bookkeeping of a published copy, whose users' tables are in place."""
    source.run("SET TimeZone = 'UTC'")
    for table, names in _COLUMNS.items():
        types = {name: source.common_type(own) for name, own in source.columns_of(table) or ()}
        public = {name: types[name] for name in names.split()}
        columns = ", ".join(f"{name} {copy.native_type(type_)}" for name, type_ in public.items())
        copy.run(f"CREATE OR REPLACE TABLE {table} ({columns})")
        if (rows := spool_rows(source, table, public, scratch)) is not None:
            with rows:
                insert_rows(copy, table, rows)
    ledger.write(copy, *map(_public_entry, ledger.entries(source).values()))
    settings.put(copy, "environment", environment.read(source))
    copy.run(f"DROP TABLE IF EXISTS {secret.TABLE}")


def _public_entry(entry: Entry) -> Entry:
    """An entry with its names, times and counts. A field that is added later keeps its default."""
    return Entry(
        element=entry.element,
        token=entry.token,
        definition=entry.definition,
        columns=entry.columns,
        unique=entry.unique,
        digest_version="",
        loaded_from=entry.loaded_from,
        loaded_at=entry.loaded_at,
        done_until=entry.done_until,
        last_period=entry.last_period,
        verified_at=entry.verified_at,
        verified_until=entry.verified_until,
        verified_rows=entry.verified_rows,
        verified_invalid=entry.verified_invalid,
        source_checksum=Checksum(entry.source_checksum.rows),
        table_checksum=Checksum(entry.table_checksum.rows),
        invalid=entry.invalid,
        storage=entry.storage,
        members=entry.members,
        has_star=entry.has_star,
        starred=entry.starred,
        former=entry.former,
        has_changes=entry.has_changes,
    )
