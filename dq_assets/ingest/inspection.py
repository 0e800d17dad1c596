"""Finds all that is wrong with a manifest: its envelope, its records and their references."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from fnmatch import translate
from typing import Any

from dq_assets.ingest.corrections import Sample, fingerprint
from dq_assets.ingest.envelope import SURROGATE, Record, digest_of, give_ids, texts_in, unpack
from dq_assets.ingest.formats.records import storable
from dq_assets.model.feeds import ManifestSet
from dq_assets.validation.kinds import REFERENCE, Kinds

ENVELOPE = "(manifest)"

_SAMPLED = 1000  # records

# An id is partition:group--Type:key. A reference adds a colon, and perhaps a version.
_OSDU_REFERENCE = re.compile(r"([\w.-]+:[\w.-]+--[\w.-]+:.+?)(?::\d*)?")


class Inspection:
    """The parts that need no warehouse are done at once, and the rest by `conclude`."""

    def __init__(self, manifest: Any, manifests: ManifestSet, kinds: Kinds) -> None:
        self._kinds = kinds
        self._external = re.compile("|".join(map(translate, manifests.external)) or "(?!)")
        self._errors: defaultdict[str, list[str]] = defaultdict(list)
        self._referrers: defaultdict[str, list[tuple[Record, str, str]]] = defaultdict(list)
        self._all, layout_errors = unpack(manifest)
        for error in layout_errors or self._envelope_errors(manifest):
            self._errors[ENVELOPE].append(error)
        give_ids(self._all)
        self.records: dict[str, Record] = {}  # by id
        for record in self._all:
            for error in self._record_errors(record):
                self._errors[record.label].append(error)

    def conclude(self, landed: Callable[[Collection[str]], set[str]]) -> dict[str, tuple[str, ...]]:
        """The errors by record. `landed` tells which of some ids are in the warehouse."""
        outside = {id_ for id_ in self._referrers if id_ not in self.records}
        for id_ in sorted(outside - landed(outside)):
            for record, path, text in self._referrers[id_]:
                if text.startswith(SURROGATE):
                    self._errors[record.label].append(
                        f"{path}: {text} is not in this manifest (reference)"
                    )
                elif not (self._external.match(id_) or self._external.match(text)):
                    problem = f"{text} is not in this manifest, not landed and not external"
                    self._errors[record.label].append(f"{path}: {problem} (reference)")
        invalid = [record for record in self._all if record.label in self._errors]
        for cause in invalid:  # it grows as dependents are found, each of them once
            for record, path, _ in self._referrers.pop(cause.id or "", ()):
                if record.label not in self._errors:
                    self._errors[record.label] = [
                        f"{path}: it depends on {cause.label} (dependent)"
                    ]
                    invalid.append(record)
        return {storable(n): tuple(map(storable, errors)) for n, errors in self._errors.items()}

    def identities(self) -> list[Any]:
        """What each record is known by in another manifest: its id, or else all that it says."""
        return [_identity(record) for record in self._all]

    def sample(self) -> Sample:
        """After `conclude`, what the mended form of a rejected manifest must hold.

        That is each record with an id of its own, and the others unless they are at fault. If none
        is left out, a manifest of any name that has them all leaves nothing to replay.
        """
        kept = [r for r in self._all if r.has_own_id or r.label not in self._errors]
        hashes = [fingerprint(_identity(record)) for record in kept[:_SAMPLED]]
        is_complete = len(hashes) == len(self._all) and ENVELOPE not in self._errors
        return {"hashes": hashes, "is_complete": is_complete} if hashes else {}

    def _envelope_errors(self, manifest: dict[str, Any]) -> list[str]:
        judge = self._kinds.envelope(manifest.get("kind"))
        empty = {key: type(v)() if isinstance(v, list | dict) else v for key, v in manifest.items()}
        return judge.errors(empty) if judge else []

    def _record_errors(self, record: Record) -> Iterator[str]:
        first = self.records.setdefault(record.id, record) if record.id else record
        if first is not record and digest_of(first.body) != digest_of(record.body):
            yield f"id: {first.place} and {record.place} differ, and both have it (unique)"
        if record.kind is None:
            yield "kind: a record is a JSON object with a kind (required)"
            return
        if record.id is None:
            yield "id: it is not a text (type)"
        elif "\0" in record.id:
            yield "id: it holds the character U+0000 (type)"
        if record.misplaced:
            yield f"kind: {record.kind} does not belong in {record.place} (layout)"
        marked: set[str] = set()
        if (judge := self._kinds.judge(record.kind)) is None:
            yield f"kind: there is no schema for {record.kind} (schema)"
        elif not judge.is_valid(record.body):
            yield from judge.errors(record.body)
        elif self._kinds.marks_references:
            marked = judge.marked(record.body, REFERENCE)
        self._note_references(record, marked | record.rewritten)

    def _note_references(self, record: Record, marked: set[str]) -> None:
        for path, text in texts_in(record.body):
            osdu = "--" in text and _OSDU_REFERENCE.fullmatch(text)
            if path != "id" and (osdu or path in marked or text.startswith(SURROGATE)):
                self._referrers[osdu[1] if osdu else text].append((record, path, text))


def _identity(record: Record) -> Any:
    return record.label if record.has_own_id else record.sent
