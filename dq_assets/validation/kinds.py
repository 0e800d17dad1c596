"""Looks up a manifest record's JSON Schema by its `kind`. OSDU's schemas work unchanged."""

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


class SchemaRegistry:
    """A folder of JSON Schemas. Each is known by the kind it declares, its path and its `$id`."""

    def __init__(self, folder: Path, authority: str) -> None:
        self._folder = folder
        self._by_kind: dict[str, JsonSchema] = {}
        self._by_uri: dict[str, Any] = {}
        self._validators: dict[str, SchemaValidator] = {}
        for path in sorted(folder.rglob("*.json")):
            self._add(path, _read(path, authority))
        self.marks_references = f'"{REFERENCE}"' in json.dumps(self._by_uri, default=str)

    def validator_for(self, kind: str) -> SchemaValidator | None:
        """Returns the validator for a kind, or None if the folder has no schema for it."""
        if kind not in self._validators and kind in self._by_kind:
            try:
                self._validators[kind] = SchemaValidator(self._by_kind[kind])
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                problem = str(error).partition("\n")[0].rstrip(".")
                raise SetupError(
                    f"the schema of {kind} cannot be used: {problem}.",
                    "Fix the schema, or add the files that it refers to, in the folder "
                    f"{self._folder.name}.",
                ) from None
        return self._validators.get(kind)

    def envelope(self, kind: object) -> SchemaValidator | None:
        """Returns the validator for a manifest of this kind, or else for the newest known kind."""
        kinds = [known for known in self._by_kind if ":Manifest:" in known]
        return self.validator_for(str(kind) if kind in kinds else max(kinds, default=""))

    def _add(self, path: Path, document: Any) -> None:
        if not isinstance(document, dict):
            return
        names = [*_declared_kinds(document)]
        if "schemaInfo" in document:  # OSDU wraps the schema in a registration request
            document = document.get("schema", False)
        else:
            stem = path.relative_to(self._folder).as_posix().removesuffix(".json")
            names += [stem.removesuffix(".schema"), path.stem.removesuffix(".schema")]
        ids = [document["$id"]] if isinstance(document, dict) and "$id" in document else []
        for uri in (path.as_uri(), *ids, *names):
            self._by_uri.setdefault(uri, document)
        for name in (*names, *ids):
            self._by_kind.setdefault(name, JsonSchema(document, path.as_uri(), self._by_uri))


def _read(path: Path, authority: str) -> Any:
    try:
        text = path.read_text(encoding="utf-8-sig").replace("{{schema-authority}}", authority)
        return json.loads(text, parse_float=Decimal)
    except (OSError, ValueError, RecursionError) as error:
        raise SetupError(f"{path.name} is not JSON: {error}.", "Fix or remove it.") from None


def _declared_kinds(document: dict[str, Any]) -> Iterator[str]:
    paths = ("schemaInfo schemaIdentity id", "x-osdu-schema-source", "properties kind const")
    for path in paths:
        value: Any = document
        for step in path.split():
            value = value.get(step) if isinstance(value, dict) else None
        if isinstance(value, str):
            yield value
