"""Tells a file that mends an earlier one from the next day's file of the same name.

A delivery that landed rows is corrected by a file that repeats them all. One that landed none
keeps a sample of its records, as hashes, and is mended by a file that has those.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from dq_assets.batches.columns import json_text
from dq_assets.ingest.formats.content import Content
from dq_assets.ingest.ordering import sent_as
from dq_assets.model.feeds import Delivery
from dq_assets.validation.records import Verdict

# `hashes` of records without the fields in `omit`, and whether it `is_complete`.
# `valid` is the number of valid records in a halted file.
Sample = Mapping[str, Any]

_SAMPLED = 100  # records
_VERSIONS = 10  # of one file name, that a new file is compared with


def sample_of(records: Sequence[Any], verdict: Verdict) -> dict[str, Any]:
    """Some valid records, which a mended file has unchanged, or else the rest of invalid ones."""
    positions, omit = verdict.valid[:_SAMPLED], set[str]()
    if not positions:
        positions = sorted(verdict.invalid)[:_SAMPLED]
        omit = omit.union(*(fields_at_fault(verdict.invalid[p][1]) for p in positions))
    kept = [p for p in positions if type(records[p]) is dict and records[p].keys() - omit]
    hashes = [fingerprint(records[position], omit) for position in kept]
    return {"hashes": hashes, "omit": sorted(omit)} if hashes else {}


def fields_at_fault(errors: Iterable[str]) -> set[str]:
    """An error begins with a path, like `items[0].sku: `. A field's own name may have a dot too."""
    paths = [error.partition(": ")[0] for error in errors]
    return {path[:end] for path in paths for end, sign in enumerate(f"{path}.") if sign in ".["}


def fingerprint(record: Any, omit: Collection[str] = ()) -> str:
    if type(record) is dict:
        record = {name: record[name] for name in sorted(record) if name not in omit}
    return hashlib.blake2b(json_text(record).encode(), digest_size=6).hexdigest()


def is_among(sample: Sample, records: Iterable[Any]) -> bool:
    wanted, omit = set(sample["hashes"]), sample.get("omit", ())
    for record in records:
        wanted.discard(fingerprint(record, omit))
        if not wanted:
            return True
    return False


def mended_by(
    delivery: Delivery,
    content: Content,
    earlier: Sequence[Delivery],
    lands: bool,
    has_sample: Callable[[Sample], bool],
) -> list[Delivery]:
    """The deliveries that landed no row, and that this file mends. `lands` is whether it does."""
    failed = [d for d in earlier if d.invalid and not (d.valid or d.has_content_of(delivery))]
    failed = [d for d in failed if "corrected_by" not in d.detail]
    named = [d for d in failed if sent_as(d) == delivery.file][-_VERSIONS:]

    def is_mended(old: Delivery) -> bool:
        is_continued = content.starts_with(old.size, old.digest)
        sample, is_untouched = old.detail.get("sample"), old.open == old.invalid
        if old.status == "missing":
            return lands and is_continued
        if old.status == "landed" and "extends" in old.detail:  # the rest of its file has rows
            return False
        if sample:
            may_be = old in named or (sample.get("is_complete") and is_untouched)
            return bool(may_be) and has_sample(sample)
        is_again = old in named and (is_continued or _is_sent_again(old, delivery, earlier))
        return lands and is_untouched and is_again

    return list(filter(is_mended, failed))


def _is_sent_again(old: Delivery, delivery: Delivery, earlier: Sequence[Delivery]) -> bool:
    """For a file of which no record could be read: is it too soon for the next one of its name?"""
    days = [d.day for d in earlier if d.file == old.file and d.valid and d.day < old.day]
    return not days or (delivery.day == old.day and days.count(days[-1]) == 1)


def with_open_letters(delivery: Delivery, earlier: Sequence[Delivery]) -> list[Delivery]:
    """The latest files of this name that landed, and have dead letters open."""
    named = [d for d in earlier if d.status == "landed" and sent_as(d) == delivery.file]
    return [d for d in named if d.open][-_VERSIONS:]


def versions_before(
    delivery: Delivery, earlier: Sequence[Delivery], start: Delivery | None
) -> list[list[Delivery]]:
    """The earlier files of this name that it may correct, the newest first.

    Those are the ones that had dead letters, and the last one if it came on the same day. If this
    file begins with the delivery `start`, it can correct only what came after that.
    """
    found = []
    for age, chain in enumerate(_versions(delivery.file, earlier)):
        if start in chain or (start is None and any(d.valid for d in chain)):
            rest = chain[chain.index(start) + 1 :] if start else chain
            version = [*corrected_by(chain, earlier), *rest]
            is_same_day = bool(rest) and not age and rest[-1].day == delivery.day
            if is_same_day or any(d.invalid for d in version):
                found.append(version)
    return found[:_VERSIONS]


def _versions(file: str, earlier: Sequence[Delivery]) -> Iterator[list[Delivery]]:
    """The files of a name, the newest first. One that grew is all that landed its lines."""
    landed = {d.received_at.isoformat(): d for d in earlier if d.status == "landed"}
    for at, last in reversed([*landed.items()]):
        if at in landed and sent_as(last) == file and "corrected_by" not in last.detail:
            chain = [landed.pop(at)]
            while before := landed.pop(chain[0].detail.get("extends", ""), None):
                chain.insert(0, before)
            yield chain


def corrected_by(files: Sequence[Delivery], earlier: Sequence[Delivery]) -> list[Delivery]:
    """The deliveries that these files corrected in part, and that still have dead letters."""
    times = {d.received_at.isoformat() for d in files}
    return [d for d in earlier if d.invalid and d.detail.get("corrected_by") in times]
