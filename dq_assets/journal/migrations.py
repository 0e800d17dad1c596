"""The journal's stored format, which is the same in SQLite and in PostgreSQL.

A migration converts one note's JSON, and uses none of our classes, so that no later change to our
code can change what it does. One that has been released is never edited.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

Note = tuple[str, str, str]  # its namespace, name and value

TABLE = """CREATE TABLE notes (
    shelf TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (shelf, name)
)"""

_RENAMED_IN_2 = {
    "ledger": {
        "recipe": "digest_version",
        "read": "source_checksum",
        "held": "table_checksum",
        "narrowed": "needed_buckets",
    },
    "standings": {"troubled": "unresolved"},
    "sightings": {"stamp": "stat"},
    "failed_files": {"stamp": "stat"},
    "launches": {"basis": "fingerprint"},
    "references": {"basis": "fingerprint"},
    "incidents": {"names": "name"},
}


def _to_format_2(namespace: str, text: str) -> str:
    if namespace == "(unsent)":  # a write that waits for the warehouse, and holds notes itself
        target, texts, deleted = json.loads(text)
        return json.dumps([target, {k: _to_format_2(target, v) for k, v in texts.items()}, deleted])
    if namespace == "setbacks":
        return _with_public_halt(text)
    if not (renamed := _RENAMED_IN_2.get(namespace.removeprefix("rehearsed "))):
        return text
    old: dict[str, Any] = json.loads(text)
    new = {renamed.get(key, key): value for key, value in old.items()}
    for delivery in new.get("unresolved", ()):
        delivery |= delivery.pop("detail", {})
    if "names" in old:
        new["name"] = old["names"][0]  # there was always one
        if not old.get("paging_keys"):  # it is from version 0.4.0, whose headlines may quote data
            new["headline"] = old["topic"]
    return json.dumps(new, ensure_ascii=False, separators=(",", ":"))


def _with_public_halt(text: str) -> str:
    """0.4.0 stored no cause that is fit for alerts. A halt's is known, and identifies its alert."""
    failure = (last := json.loads(text))["failure"]
    halt = re.match(r"[\d,]+ rows? (is|are) invalid and on_invalid is halt", failure["cause"])
    if "public_cause" in failure or not halt:
        return text
    example = "; for example, by a rule" if "; for example" in failure["cause"] else ""
    return json.dumps({**last, "failure": {**failure, "public_cause": f"{halt[0]}{example}."}})


MIGRATIONS = {2: _to_format_2}  # by the format that each leads to
CURRENT = max(MIGRATIONS)


def converted(notes: Iterable[Note], version: int) -> list[Note]:
    """Those of the notes of a journal of this format that must be rewritten, as they must be."""
    changed = []
    for namespace, name, old in notes:
        # A damaged note is left for its reader to report, or to replace.
        with suppress(ValueError, TypeError, LookupError, AttributeError):
            new = old
            for target in range(version + 1, CURRENT + 1):
                new = MIGRATIONS[target](namespace, new)
            if new != old:
                changed.append((namespace, name, new))
    return changed
