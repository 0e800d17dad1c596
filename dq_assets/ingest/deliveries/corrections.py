"""Decides whether a file corrects an earlier file, or is just the next file of that name.

If the earlier delivery loaded rows, a correction must repeat all of them. If it loaded none, dq has
kept hashes of a sample of its records, and a correction must have those records.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from dq_assets.batches.columns import json_text
from dq_assets.ingest.context import IncomingFile
from dq_assets.model.deliveries import Delivery, Sample
from dq_assets.validation.records import ValidatedRecords

_SAMPLED = 100  # records
VERSIONS = 10  # of one file name, that a new file is compared with


def sample_of(records: Sequence[Any], validated: ValidatedRecords) -> Sample:
    """Samples valid records, or else invalid ones without the fields that a fix would change."""
    positions, omit = validated.valid[:_SAMPLED], set[str]()
    if not positions:
        positions = sorted(validated.invalid)[:_SAMPLED]
        omit = omit.union(*(fields_at_fault(validated.invalid[p][1]) for p in positions))
    kept = [p for p in positions if type(records[p]) is dict and records[p].keys() - omit]
    hashes = [record_hash(records[position], omit) for position in kept]
    return Sample(hashes, sorted(omit)) if hashes else Sample()


def fields_at_fault(errors: Iterable[str]) -> set[str]:
    """Returns each prefix of the errors' paths, like `items[0].sku`. A name may hold a dot."""
    paths = [error.partition(": ")[0] for error in errors]
    return {path[:end] for path in paths for end, sign in enumerate(f"{path}.") if sign in ".["}


def record_hash(record: Any, omit: Collection[str] = ()) -> str:
    if type(record) is dict:
        record = {name: record[name] for name in sorted(record) if name not in omit}
    return hashlib.blake2b(json_text(record).encode(), digest_size=6).hexdigest()


def _contains_sample(sample: Sample, records: Iterable[Any]) -> bool:
    wanted = set(sample.hashes)
    for record in records:
        wanted.discard(record_hash(record, sample.omit))
        if not wanted:
            return True
    return False


def failed_versions(
    file: IncomingFile, read_records: Callable[[], Iterable[Any]], lands: bool
) -> list[Delivery]:
    """Returns the deliveries that landed no row, and that this file corrects.

    `read_records` reads this file from its start, and `lands` is whether it lands rows.
    """
    delivery, earlier = file.delivery, file.earlier
    failed = [d for d in earlier if d.invalid and not (d.valid or d.corrected_by)]
    failed = [d for d in failed if not d.has_content_of(delivery)]
    same_name = [d for d in failed if d.first_name == delivery.file][-VERSIONS:]

    def is_corrected(old: Delivery) -> bool:
        is_continued = file.content.starts_with(old.size, old.digest)
        sample, is_untouched = old.sample, old.open == old.invalid
        if old.status == "missing":
            return lands and is_continued
        if old.status == "landed" and old.extends:  # the rest of its file has rows
            return False
        if sample.hashes:
            is_candidate = old in same_name or (sample.is_complete and is_untouched)
            return is_candidate and _contains_sample(sample, read_records())
        is_again = old in same_name and (is_continued or _is_sent_again(old, delivery, earlier))
        return lands and is_untouched and is_again

    return list(filter(is_corrected, failed))


def _is_sent_again(old: Delivery, delivery: Delivery, earlier: Sequence[Delivery]) -> bool:
    """Whether a file follows an unreadable one too soon to be the next regular file of its name."""
    days = [d.day for d in earlier if d.file == old.file and d.valid and d.day < old.day]
    return not days or (delivery.day == old.day and days.count(days[-1]) == 1)


def with_open_letters(file: IncomingFile) -> list[Delivery]:
    """Returns the latest files of this name that landed, and have dead letters open."""
    same_name = [d for d in file.earlier if d.first_name == file.delivery.file]
    return [d for d in same_name if d.status == "landed" and d.open][-VERSIONS:]


def landed_versions(file: IncomingFile, start: Delivery | None) -> list[list[Delivery]]:
    """Returns the landed files of this name that the delivery may correct, the newest first.

    They are the files that had dead letters, and the last file if it came on the same day. A file
    that begins with the delivery `start` can correct only what came after that.
    """
    versions = []
    for age, chain in enumerate(_versions(file.delivery.file, file.earlier)):
        if start in chain or (start is None and any(d.valid for d in chain)):
            rest = chain[chain.index(start) + 1 :] if start else chain
            version = [*partly_corrected(chain, file.earlier), *rest]
            is_same_day = bool(rest) and not age and rest[-1].day == file.delivery.day
            if is_same_day or any(d.invalid for d in version):
                versions.append(version)
    return versions[:VERSIONS]


def _versions(file: str, earlier: Sequence[Delivery]) -> Iterator[list[Delivery]]:
    """Yields the files of a name, newest first. A file that grew is a chain of deliveries."""
    landed = {d.received_at: d for d in earlier if d.status == "landed"}
    for at, last in reversed([*landed.items()]):
        if at in landed and last.first_name == file and not last.corrected_by:
            chain = [landed.pop(at)]
            while (before := chain[0].extends) and before in landed:
                chain.insert(0, landed.pop(before))
            yield chain


def partly_corrected(files: Sequence[Delivery], earlier: Sequence[Delivery]) -> list[Delivery]:
    """Returns the deliveries that these files corrected in part, leaving dead letters."""
    times = {d.received_at for d in files}
    return [d for d in earlier if d.invalid and d.corrected_by in times]
