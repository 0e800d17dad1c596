"""Converts the ledger's entries to format 4. Once released, this file never changes."""

import json

from dq_assets.engines.session import Session

_RENAMED = {
    "recipe": "digest_version",
    "read": "source_checksum",
    "held": "table_checksum",
    "narrowed": "needed_buckets",
}
# Version 0.4.0 did not record which hash made its table checksums. These are the ones that it used.
_POSTGRES_HASH, _DUCKDB_HASH = "3399fab89f990509", "29907c2ef77d899b"


def convert(session: Session) -> None:
    if is_postgres := session.rows("SELECT version()")[0][0].startswith("PostgreSQL"):
        # Waits for an older release that is in mid-commit, and would write its keys after us.
        session.run("LOCK TABLE _dq.elements")
    for element, text in session.rows("SELECT element, entry FROM _dq.elements"):
        entry = {_RENAMED.get(key, key): value for key, value in json.loads(text).items()}
        if not entry.get("checksum_version"):
            entry["checksum_version"] = _POSTGRES_HASH if is_postgres else _DUCKDB_HASH
        converted = json.dumps(entry, ensure_ascii=False, separators=(",", ":"))
        session.run("UPDATE _dq.elements SET entry = $1 WHERE element = $2", converted, element)
