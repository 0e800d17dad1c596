"""A folder of JSON Schemas, found by record kind. OSDU's work as they are shipped."""

import json
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import jsonschema_rs

from dq_assets.errors import SetupError
from dq_assets.model.elements import JsonSchema
from dq_assets.validation.json_schema import SchemaValidator

REFERENCE = "x-reference"  # marks a property of a plain schema as holding another record's id


class Kinds:
    def __init__(self, folder: Path, authority: str) -> None:
        self._folder = folder
        self._by_kind: dict[str, JsonSchema] = {}
        self._by_uri: dict[str, Any] = {}
        self._judges: dict[str, SchemaValidator] = {}
        for path in sorted(folder.rglob("*.json")):
            self._add(path, _read(path, authority))
        self.marks_references = f'"{REFERENCE}"' in json.dumps(self._by_uri, default=str)

    def judge(self, kind: str) -> SchemaValidator | None:
        if kind not in self._judges and kind in self._by_kind:
            try:
                self._judges[kind] = SchemaValidator(self._by_kind[kind])
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                problem = str(error).partition("\n")[0].rstrip(".")
                raise SetupError(
                    f"the schema of {kind} cannot be used: {problem}.",
                    f"Mend it, or add what it refers to, in {self._folder.name}.",
                ) from None
        return self._judges.get(kind)

    def envelope(self, kind: object) -> SchemaValidator | None:
        """The schema of a manifest of this kind, or else the folder's newest for manifests."""
        kinds = [known for known in self._by_kind if ":Manifest:" in known]
        return self.judge(
            kind if kind in kinds and isinstance(kind, str) else max(kinds, default="")
        )

    def _add(self, path: Path, document: Any) -> None:
        if not isinstance(document, dict):
            return
        names = [*_own_kinds(document)]
        if "schemaInfo" in document:
            document = document.get("schema", False)
        else:
            stem = path.relative_to(self._folder).as_posix().removesuffix(".json")
            names += [stem.removesuffix(".schema"), path.stem.removesuffix(".schema")]
        own_id = [document["$id"]] if isinstance(document, dict) and "$id" in document else []
        for uri in (path.as_uri(), *own_id, *names):
            self._by_uri.setdefault(uri, document)
        for name in (*names, *own_id):
            self._by_kind.setdefault(name, JsonSchema(document, path.as_uri(), self._by_uri))


def _read(path: Path, authority: str) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig").replace("{{schema-authority}}", authority)
        return json.loads(text, parse_float=Decimal)
    except (OSError, ValueError, RecursionError) as error:
        raise SetupError(f"{path.name} is not JSON: {error}.", "Mend or remove it.") from None


def _own_kinds(document: dict[str, Any]) -> Iterator[str]:
    paths = ("schemaInfo schemaIdentity id", "x-osdu-schema-source", "properties kind const")
    for path in paths:
        found: Any = document
        for step in path.split():
            found = found.get(step) if isinstance(found, dict) else None
        if isinstance(found, str):
            yield found
