"""Drafts a feed's `records`: which lists of a JSON document hold its records."""

from itertools import count
from pathlib import Path

from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.json_documents import Envelope, ListPath, envelope_of, is_usual_list
from dq_assets.ingest.formats.json_scanner import Steps


def draft_records(path: Path) -> tuple[str | None, list[str]]:
    """Returns the path of the largest list and those like it, if there is one, and notes on it."""
    envelope = envelope_of(path)
    sizes = {at: size for at, (size, _) in envelope.lists.items() if size} if envelope else {}
    if not (envelope and envelope.is_alone and sizes):
        return None, []
    largest = max(sizes, key=lambda at: (is_usual_list(at), sizes[at]))
    alike = [at for at in sizes if _are_alike(envelope, largest, at)]
    records = _path_of(alike, taken={name for at in alike for name in envelope.lists[at][1]})
    matched = [at for at in sizes if ListPath(records).keys_of(at) is not None]
    if matched != alike:
        raise UnreadableError(
            f"its lists {', '.join('.'.join(at) for at in alike[:10])} are alike, and no one path "
            "matches just them.",
            "Save each as a file of its own, or take one list, as in `records: data`.",
        )
    notes = []
    if alike[1:]:
        notes.append(
            f"The records are those of {len(alike):,} lists. Each name in the braces of `records` "
            "is a field that holds a list's key. To rename one, do so there and in the schema."
        )
    if beside := sorted(envelope.keys - {at[0] for at in alike}):
        notes.append(
            f"The rest of the document does not land: {', '.join(beside[:10])}. If the whole "
            'document is one record, add --set "records: .".'
        )
    return records, notes


def _are_alike(envelope: Envelope, one: Steps, other: Steps) -> bool:
    """Whether two lists' items share half their fields. An API's `included` is not its `data`."""
    (_, ours), (_, theirs) = envelope.lists[one], envelope.lists[other]
    share_fields = 2 * len(ours & theirs) >= min(len(ours), len(theirs))
    are_of_a_kind = bool(ours) == bool(theirs) and is_usual_list(one) == is_usual_list(other)
    return share_fields and are_of_a_kind


def _path_of(lists: list[Steps], taken: set[str]) -> str:
    """Returns the lists' path, with a wildcard wherever they differ. No name of one is `taken`."""
    wildcards = (f"{{key_{n}}}" for n in count(1) if f"key_{n}" not in taken)
    levels = zip(*lists, strict=False)
    return ".".join(keys[0] if len({*keys}) == 1 else next(wildcards) for keys in levels)
