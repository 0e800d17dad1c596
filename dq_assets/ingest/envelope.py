"""Extracts the records of a manifest in OSDU's layout, and assigns each a stable id."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

SURROGATE = "surrogate-key:"

_GROUPS = {
    "ReferenceData": "reference-data",
    "MasterData": "master-data",
    "Data.WorkProduct": "work-product",
    "Data.WorkProductComponents": "work-product-component",
    "Data.Datasets": "dataset",
}
_OSDU_KIND = re.compile(r"([\w.-]+):[\w.-]+:([\w.-]+):[\d.]+")


@dataclass
class Record:
    """One record of a manifest."""

    label: str  # its id as sent, or else its place; this is how errors name it
    place: str  # in the manifest, like `MasterData[3]`
    body: Any
    id: str | None = None
    sent: Any = None  # the body, before it was given an id and its references were rewritten
    rewritten: set[str] = field(default_factory=set)  # the paths that held surrogate keys

    @property
    def kind(self) -> str | None:
        kind = self.body.get("kind") if isinstance(self.body, dict) else None
        return kind if isinstance(kind, str) else None

    @property
    def has_own_id(self) -> bool:
        return self.label != self.place and not self.label.startswith(SURROGATE)

    @property
    def misplaced(self) -> bool:
        """Whether its kind belongs in another section of the manifest."""
        group = (self.kind or "").rpartition("--")[0].rpartition(":")[2]
        return group in _GROUPS.values() and group != _GROUPS[self.place.partition("[")[0]]


def unpack(manifest: Any) -> tuple[list[Record], list[str]]:
    """Returns a manifest's records, and the errors in its layout."""
    if not isinstance(manifest, dict) or not isinstance(manifest.get("Data", {}), dict):
        return [], ["the manifest, or its Data, is not a JSON object (layout)"]
    sections = {key: value for key, value in manifest.items() if key != "Data"}
    sections |= {f"Data.{key}": value for key, value in manifest.get("Data", {}).items()}
    records, errors = [], []
    if not manifest.keys() & {"ReferenceData", "MasterData", "Data"}:
        errors.append("the manifest has none of ReferenceData, MasterData and Data (layout)")
    for section, content in sections.items():
        if section == "Data.WorkProduct":
            records += [_record(section, content)] if content != {} else []
        elif section in _GROUPS and isinstance(content, list):
            records += [_record(f"{section}[{n}]", body) for n, body in enumerate(content)]
        elif section in _GROUPS:
            errors.append(f"{section}: it is not an array (layout)")
        elif isinstance(content, list | dict):  # records in it would be lost in silence
            errors.append(f"{section}: this section is not one of {', '.join(_GROUPS)} (layout)")
    return records, errors


def _record(place: str, body: Any) -> Record:
    id_ = body.get("id") if isinstance(body, dict) else None
    id_ = id_ if isinstance(id_, str) and id_ else None
    return Record(id_ or place, place, body, id_, body)


def strings_in(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yields the path and the value of each string in a record."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(inner, str):
            yield f"{path}{key}", inner
        elif isinstance(inner, dict | list):
            yield from strings_in(inner, f"{path}{key}.")


def digest_of(body: Any) -> str:
    """Hashes a JSON value, whatever its key order and spacing."""
    return hashlib.sha256(json.dumps(body, sort_keys=True, default=str).encode()).hexdigest()[:32]


def assign_ids(records: list[Record]) -> None:
    """Assigns an id to each record with a surrogate key or none, and rewrites references to them.

    Every manifest uses the same surrogate keys, so an id comes from content: that of all the
    records that such keys tie together. The same group gets the same ids in any file.
    """
    bodies = [record for record in records if isinstance(record.body, dict) and record.kind]
    without_id = [r for r in bodies if r.body.get("id") is None or r.label.startswith(SURROGATE)]
    contents: defaultdict[str, set[str]] = defaultdict(set)
    group_of = _groups(without_id)
    for record in without_id:
        contents[group_of(_key(record.label))].add(digest_of(record.body))
    digests_by_group = {group: digest_of(sorted(digests)) for group, digests in contents.items()}
    references = {}
    for record in without_id:
        identity = _key(record.id) if record.id else digest_of(record.body)
        key = digest_of([digests_by_group[group_of(_key(record.label))], identity])
        osdu = _OSDU_KIND.fullmatch(record.kind or "")
        record.id = f"{osdu[1]}:{osdu[2]}:{key}" if osdu else f"{record.kind}:{key}"
        references[_key(record.label)] = f"{record.id}:" if osdu else record.id
    for record in bodies if without_id else ():
        strings = strings_in(record.body)
        record.rewritten = {path for path, text in strings if text.startswith(SURROGATE)}
        record.body = _rewritten(record.body, references)
    for record in without_id:
        record.body["id"] = record.id


def _key(reference: str) -> str:
    return reference.removesuffix(":")


def _groups(records: list[Record]) -> Callable[[str], str]:
    """Groups the records that surrogate keys connect (union-find). Returns a key's group."""
    parents = {_key(record.label): _key(record.label) for record in records}

    def root(key: str) -> str:
        while parents[key] != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    for record in records:
        for _, text in strings_in(record.body):
            if text.startswith(SURROGATE) and _key(text) in parents:
                parents[root(_key(record.label))] = root(_key(text))
    return root


def _rewritten(value: Any, references: dict[str, str]) -> Any:
    if isinstance(value, str):
        return references.get(_key(value), value) if value.startswith(SURROGATE) else value
    if isinstance(value, dict):
        return {key: _rewritten(inner, references) for key, inner in value.items()}
    return [_rewritten(inner, references) for inner in value] if isinstance(value, list) else value
