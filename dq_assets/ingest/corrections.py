"""Tells a file that mends an earlier one from the next day's file of the same name.

A delivery that landed rows is corrected by a file that repeats them all. One that landed none
keeps a sample of its records, as hashes, and is mended by a file that has those.
"""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from dq_assets.db.cells import json_text
from dq_assets.files.content import Content
from dq_assets.model.feeds import Delivery
from dq_assets.validation.records import Verdict

# `hashes` of records without the fields in `omit`, and whether it `is_complete`.
Sample = Mapping[str, Any]

_SAMPLED = 100  # records
_VERSIONS = 10  # of one file name, that a new file is compared with


def sample_of(records: Sequence[Any], verdict: Verdict) -> dict[str, Any]:
    """Some valid records, which a mended file has unchanged, or else the rest of invalid ones."""
    positions, omit = verdict.valid[:_SAMPLED], set[str]()
    if not positions:
        positions = sorted(verdict.invalid)[:_SAMPLED]
        errors = (error for position in positions for error in verdict.invalid[position][1])
        omit = {re.split(r"[.\[]|: ", error)[0] for error in errors}
    kept = [p for p in positions if type(records[p]) is dict and records[p].keys() - omit]
    hashes = [fingerprint(records[position], omit) for position in kept]
    return {"hashes": hashes, "omit": sorted(omit)} if hashes else {}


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
    named = [d for d in failed if d.file == delivery.file][-_VERSIONS:]

    def is_mended(old: Delivery) -> bool:
        is_continued = content.starts_with(old.size, old.digest)
        sample, is_untouched = old.detail.get("sample"), old.open == old.invalid
        if old.status == "missing":
            return lands and is_continued
        if old.status == "landed" and "extends" in old.detail:  # the rest of its file has rows
            return False
        if sample:
            may_be = old in named or (sample.get("is_complete") and is_untouched)
            return bool(may_be and (lands or is_untouched)) and has_sample(sample)
        is_again = old in named and (is_continued or _is_sent_again(old, delivery, earlier))
        return lands and is_untouched and is_again

    return list(filter(is_mended, failed))


def _is_sent_again(old: Delivery, delivery: Delivery, earlier: Sequence[Delivery]) -> bool:
    """For a file of which no record could be read: is it too soon for the next one of its name?"""
    days = [d.day for d in earlier if d.file == old.file and d.valid and d.day < old.day]
    return not days or (delivery.day == old.day and days.count(days[-1]) == 1)


def versions_before(
    delivery: Delivery, earlier: Sequence[Delivery], is_keyed: bool
) -> list[list[Delivery]]:
    """The earlier files of this name that it may correct, the newest first.

    Those are the ones with open letters and, where no key prevents doubles, the last one. A file
    that grew is all the deliveries that landed its lines.
    """
    landed = {d.received_at.isoformat(): d for d in earlier if d.status == "landed"}
    versions, seen = list[list[Delivery]](), set[str]()
    for last in reversed([at for at, d in landed.items() if d.file == delivery.file]):
        version, at = list[Delivery](), last
        while at in landed and at not in seen:
            seen.add(at)
            version.insert(0, landed[at])
            at = landed[at].detail.get("extends", "")
        if any(d.valid for d in version):
            versions.append(version)
    return [
        version
        for age, version in enumerate(versions)
        if any(d.open for d in version) or not (age or is_keyed)
    ][:_VERSIONS]
