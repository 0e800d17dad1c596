"""Drafts a feed's `records`: which lists of a JSON document hold its records."""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.json_documents import Envelope, ListPath, envelope_of, is_usual_list
from dq_assets.ingest.formats.json_scanner import Steps


def draft_records(path: Path, skip_lists: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Returns settings that take the largest list and those like it, and notes on them."""
    envelope, skipped = envelope_of(path), [*map(ListPath, skip_lists)]
    sizes = {
        at: size
        for at, (size, _) in (envelope.lists.items() if envelope else ())
        if size and all(other.keys_of(at) is None for other in skipped)
    }
    if not (envelope and envelope.is_alone and sizes):
        return {}, []
    largest = max(sizes, key=lambda at: (is_usual_list(at), sizes[at]))
    similar = [at for at in sizes if _share_fields(envelope, largest, at)]
    alike = [at for at in similar if is_usual_list(at) == is_usual_list(largest)]
    side_lists = [".".join(at) for at in similar if at not in alike]  # an API's `included`
    records = _path_of(alike, taken={name for at in alike for name in envelope.lists[at][1]})
    matched = [at for at in sizes if ListPath(records).keys_of(at) is not None]
    if unmatched := [at for at in alike if at not in matched]:
        raise UnreadableError(
            f"its list {'.'.join(unmatched[0])} looks like another list at a different depth, and "
            "no single `records` path matches both.",
            "Save each list as a file of its own, or leave some out, as in `skip_lists: "
            "[included]`.",
        )
    left = dict.fromkeys([*side_lists, *(".".join(at) for at in matched if at not in alike)])
    settings = {"records": records, **({"skip_lists": [*left]} if left else {})}
    return settings, _notes(envelope, alike)


def _notes(envelope: Envelope, alike: list[Steps]) -> list[str]:
    notes = []
    if alike[1:]:
        notes.append(
            f"The records come from {len(alike):,} lists. Each name in braces in `records` "
            "becomes a field, which holds the key of the record's list. To rename such a field, "
            "change it in `records` and in the schema."
        )
    if beside := sorted(envelope.keys - {at[0] for at in alike}):
        notes.append(
            f"The rest of the document is not loaded: {', '.join(beside[:10])}. If the whole "
            'document is one record, add --set "records: .".'
        )
    return notes


def _share_fields(envelope: Envelope, one: Steps, other: Steps) -> bool:
    """Whether the first items of two lists have half their fields in common, or both have none."""
    (_, ours), (_, theirs) = envelope.lists[one], envelope.lists[other]
    return bool(ours) == bool(theirs) and 2 * len(ours & theirs) >= min(len(ours), len(theirs))


def _path_of(lists: list[Steps], taken: set[str]) -> str:
    """Returns the lists' path, with a wildcard wherever they differ. No name of one is `taken`."""
    wildcards = (f"{{key_{n}}}" for n in count(1) if f"key_{n}" not in taken)
    levels = zip(*lists, strict=False)
    return ".".join(keys[0] if len({*keys}) == 1 else next(wildcards) for keys in levels)
