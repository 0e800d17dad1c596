"""What a user has asked to forget: the keys, and the anchors or the feed that they are keys of."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dq_assets.config.definition import feeds_read
from dq_assets.config.mistakes import suggest_name
from dq_assets.errors import UsageError
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.feeds import Feed, Intake
from dq_assets.model.ledger import Entry
from dq_assets.privacy.erasure.rows import KeylessRows, Records
from dq_assets.privacy.key_texts import Key, as_text, normalized
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse.history import keys as history_keys
from dq_assets.warehouse.views import anchor_of

MAX_KEYS = 10_000


@dataclass(frozen=True)
class Request:
    """Some keys to forget. An element's keys are erased from all elements of its anchor."""

    keys: set[Key]
    anchors: Sequence[str]  # whose ids the keys are
    records: Records | None = None  # if a feed or manifest set was named
    keyless: KeylessRows | None = None  # if a table without a key was named


def read_keys(path: Path) -> list[str]:
    """Reads a file with a key on each line."""
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except (OSError, UnicodeDecodeError):
        raise UsageError(
            f"{path} cannot be read as a UTF-8 text file.",
            "Name a text file with one key on each line.",
        ) from None


def parse_request(
    context: ProjectContext, name: str, keys: Sequence[object], field: str | None
) -> Request:
    """Looks up the name, and spells each key as the columns that hold it do."""
    config, entries = context.config, context.warehouse.ledger()
    context.warehouse.release()
    if intake := config.intakes.get(name):
        fields = _fields_of(intake, field)
        readers = [e for e in config.elements.values() if name in feeds_read(e)]
        loaded = [entries[e.name] for e in readers if e.kind == "anchor" and e.name in entries]
        anchors = [entry.element for entry in loaded if _is_keyed_by(entry, fields)]
        by_field = {f.name: f.column_type for f in getattr(intake, "fields", ())}
        types = [by_field.get(name, "TEXT") for name in fields]
        parsed = _parsed(keys, types, may_be_text=field is not None)
        return Request(parsed, anchors, Records(intake, fields, parsed))
    anchor = _anchor_of(context, entries, name)
    entry = entries.get(anchor)
    is_keyless = entry is not None and entry.is_keyless
    if anchor in config.elements and config.elements[anchor].is_keyless != is_keyless:
        cause = f"{anchor} has not been synced since it gained or lost its key."
        raise UsageError(cause, "Run `dq sync`, and then run `dq forget` again.")
    if entry and is_keyless:
        return _without_key(context, entry, keys, field)
    if field:
        raise UsageError(
            f"{name} has a key and is not a feed, so its rows are found by that key.",
            "Leave out --field.",
        )
    types = (
        [c.type for c in entry.columns] if entry else ["TEXT"] * config.elements[anchor].key_width
    )
    return Request(_parsed(keys, types), [anchor])


def _without_key(
    context: ProjectContext, entry: Entry, keys: Sequence[object], field: str | None
) -> Request:
    """A table without a key goes by the column `field`, or else by the key that its history had."""
    name, types = entry.element, {column.name: column.type for column in entry.source_columns}
    if field:
        if field not in types:
            raise UsageError(f"{name} has no column {field!r}.", suggest_name(field, types))
        parsed = _parsed(keys, [types[field]])
        return Request(parsed, [], keyless=KeylessRows(name, [field], parsed))
    with context.warehouse.read() as session:
        eras = history_keys.read(session, name).get(history_keys.OWN_ENDS[0]) if session else None
    if not eras:
        raise UsageError(
            f"{name} has no key.", "Use --field to name the column that identifies the rows."
        )
    parsed = _parsed(keys, eras[-1].types)
    return Request(parsed, [name], keyless=KeylessRows(name, eras[-1].columns, parsed))


def _anchor_of(context: ProjectContext, entries: Mapping[str, Entry], name: str) -> str:
    elements = context.config.elements
    known = {*elements, *entries}
    stem = name if name in known else anchor_of(name).removesuffix(HISTORY_SUFFIX)
    if stem not in known:
        cause = f"there is no element, feed or manifest set {name!r}."
        raise UsageError(cause, suggest_name(name, context.named()))
    return elements[stem].anchor if stem in elements else stem


def _is_keyed_by(anchor: Entry, fields: Sequence[str]) -> bool:
    return [column.name.lower() for column in anchor.columns] == [f.lower() for f in fields]


def _fields_of(intake: Intake, field: str | None) -> list[str]:
    if not isinstance(intake, Feed):
        return ["id"]
    if not (field or intake.key):
        raise UsageError(
            f"{intake.inbox.name} has no key.",
            "Use --field to name the field that identifies the records.",
        )
    return [field] if field else list(intake.key)


def _parsed(keys: Sequence[object], types: Sequence[str], may_be_text: bool = False) -> set[Key]:
    if not 0 < len(keys) <= MAX_KEYS:
        raise UsageError(
            f"from 1 to {MAX_KEYS:,} keys can be forgotten at once.",
            "Name at least one key, and split a longer list over several runs.",
        )
    return {parse_key(key, types, may_be_text) for key in keys}


def parse_key(key: object, types: Sequence[str], may_be_text: bool = False) -> Key:
    """A key of several columns is a tuple, or a text with commas as in a CSV file.

    A feed's field `may_be_text` in the rows from before its schema gave it a type.
    """
    parts, width = key if isinstance(key, tuple | list) else [key], len(types)
    if width > 1 and isinstance(key, str):
        parts = next(csv.reader([key], skipinitialspace=True), [])
    if len(parts) != width or "" in parts:
        raise UsageError(
            f"each key needs {width} value(s).",
            "Write a key of two columns with a comma, like 7,north.",
        )
    texts = tuple(map(as_text, parts))
    if (typed := normalized(texts, types)) is None and not may_be_text:
        raise UsageError(
            f"one of the keys does not have the type {', '.join(types)}.",
            "Write each key as `dq sql` shows it.",
        )
    return typed or texts
