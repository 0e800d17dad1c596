"""Finds all that is wrong with a manifest: its envelope, its records and their references."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import translate
from typing import Any, Self

import pyarrow as pa

from dq_assets.batches.columns import json_text
from dq_assets.ingest.deliveries.corrections import record_hash
from dq_assets.ingest.envelope import SURROGATE, Record, assign_ids, digest_of, strings_in, unpack
from dq_assets.ingest.formats.jsonl import parse_record
from dq_assets.ingest.formats.records import storable
from dq_assets.model.deliveries import Sample
from dq_assets.model.feeds import ManifestSet
from dq_assets.validation.kinds import REFERENCE, SchemaRegistry
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import versions

ENVELOPE = "(manifest)"  # the label of errors that belong to no record
MAX_MANIFEST = 100_000_000  # characters

Errors = Mapping[str, tuple[str, ...]]  # by record label

_SAMPLED = 1000  # records

# An id is partition:group--Type:key. A reference adds a colon, and perhaps a version.
_OSDU_REFERENCE = re.compile(r"([\w.-]+:[\w.-]+--[\w.-]+:.+?)(?::\d*)?")


class Inspection:
    """A manifest's records and errors. `of` makes the checks that need no warehouse."""

    def __init__(self, manifests: ManifestSet, unreadable: str | None = None) -> None:
        self.unreadable = unreadable  # why the manifest could not be parsed
        self.records: dict[str, Record] = {}  # by id
        self._all: list[Record] = []
        self._name = manifests.inbox.name
        self._external = re.compile("|".join(map(translate, manifests.external)) or "(?!)")
        self._errors: defaultdict[str, list[str]] = defaultdict(list)
        # By id, each record that refers to it, with the path and the text of the reference.
        self._referrers: defaultdict[str, list[tuple[Record, str, str]]] = defaultdict(list)

    @classmethod
    def of(cls, text: str, manifests: ManifestSet, kinds: SchemaRegistry) -> Self:
        try:
            manifest = parse_record(text, MAX_MANIFEST)
        except ValueError as error:
            return cls(manifests, unreadable=str(error))
        inspection = cls(manifests)
        inspection._check(manifest, kinds)
        return inspection

    def errors(self, session: Session) -> Errors:
        """Returns all errors, with references checked against the records that have landed."""
        if self.unreadable:
            return {ENVELOPE: (self.unreadable,)}
        outside = {id_ for id_ in self._referrers if id_ not in self.records}
        for id_ in sorted(outside - versions.landed_among(session, self._name, outside)):
            for record, path, text in self._referrers[id_]:
                if text.startswith(SURROGATE):
                    problem = "is not in this manifest"
                elif self._external.match(id_) or self._external.match(text):
                    continue
                else:
                    problem = (
                        "is not in this manifest, has not been loaded, and does not match "
                        "`external`"
                    )
                self._errors[record.label].append(f"{path}: {text} {problem} (reference)")
        invalid = [record for record in self._all if record.label in self._errors]
        for cause in invalid:  # it grows as dependents are found, each of them once
            for record, path, _ in self._referrers.pop(cause.id or "", ()):
                if record.label not in self._errors:
                    error = f"{path}: it depends on {cause.label} (dependent)"
                    self._errors[record.label].append(error)
                    invalid.append(record)
        return {storable(n): tuple(map(storable, errors)) for n, errors in self._errors.items()}

    def to_arrow(self) -> pa.Table:
        """Returns the records in the form that `versions.land` takes."""
        records = self.records.values()
        columns = {
            "id": list(self.records),
            "kind": [record.kind for record in records],
            "record": [json_text(record.body) for record in records],
            "digest": [digest_of(record.body) for record in records],
        }
        table = pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string())))
        return pa.Table.from_batches(table.to_batches(2048), table.schema)

    def identities(self) -> list[Any]:
        """Returns what identifies each record in another manifest: its id, or else its body."""
        return [_identity(record) for record in self._all]

    def sample(self, errors: Errors) -> Sample:
        """Returns what the corrected form of a manifest with these `errors` must hold.

        That is each record with an id of its own, and the others unless they are at fault. If none
        is left out, a manifest of any name that has them all leaves nothing to replay.
        """
        kept = [r for r in self._all if r.has_own_id or storable(r.label) not in errors]
        hashes = [record_hash(_identity(record)) for record in kept[:_SAMPLED]]
        is_complete = len(hashes) == len(self._all) and ENVELOPE not in errors
        return Sample(hashes, is_complete=is_complete) if hashes else Sample()

    def _check(self, manifest: Any, kinds: SchemaRegistry) -> None:
        self._all, layout_errors = unpack(manifest)
        for error in layout_errors or _envelope_errors(manifest, kinds):
            self._errors[ENVELOPE].append(error)
        assign_ids(self._all)
        for record in self._all:
            for error in self._record_errors(record, kinds):
                self._errors[record.label].append(error)

    def _record_errors(self, record: Record, kinds: SchemaRegistry) -> Iterator[str]:
        first = self.records.setdefault(record.id, record) if record.id else record
        if first is not record and digest_of(first.body) != digest_of(record.body):
            yield (
                f"id: {first.place} and {record.place} have the same id but different content "
                "(unique)"
            )
        if record.kind is None:
            yield "kind: a record must be a JSON object with a kind (required)"
            return
        if record.id is None:
            yield "id: it is not a text (type)"
        elif "\0" in record.id:
            yield "id: it holds the character U+0000 (type)"
        if record.misplaced:
            yield f"kind: {record.kind} does not belong in {record.place} (layout)"
        marked: set[str] = set()
        if (validator := kinds.validator_for(record.kind)) is None:
            yield f"kind: there is no schema for {record.kind} (schema)"
        elif not validator.is_valid(record.body):
            yield from validator.errors(record.body)
        elif kinds.marks_references:
            marked = validator.marked(record.body, REFERENCE)
        self._note_references(record, marked | record.rewritten)

    def _note_references(self, record: Record, marked: set[str]) -> None:
        for path, text in strings_in(record.body):
            osdu = "--" in text and _OSDU_REFERENCE.fullmatch(text)
            if path != "id" and (osdu or path in marked or text.startswith(SURROGATE)):
                self._referrers[osdu[1] if osdu else text].append((record, path, text))


def error_lines(errors: Errors) -> list[str]:
    return [f"{label}: {message}" for label, messages in errors.items() for message in messages]


def _envelope_errors(manifest: dict[str, Any], kinds: SchemaRegistry) -> list[str]:
    """Validates the manifest with its sections emptied, since records are validated one by one."""
    validator = kinds.envelope(manifest.get("kind"))
    empty = {key: type(v)() if isinstance(v, list | dict) else v for key, v in manifest.items()}
    return validator.errors(empty) if validator else []


def _identity(record: Record) -> Any:
    return record.label if record.has_own_id else record.sent
