"""Formats what `dq init` drafted as a `dq.yaml` that people will read and edit."""

import json
import re
from collections.abc import Iterator, Mapping
from textwrap import TextWrapper

from dq_assets.scaffold.databases.modelling import Draft, TableDraft, by_reason
from dq_assets.scaffold.databases.sources import NewSource

_HEAD = """\
# yaml-language-server: $schema=dq.schema.json
# `dq check` tests this file against the sources, and `dq sync` loads the tables that it declares.
# `dq dev` opens the UI, and keeps the tables up to date.
warehouse: warehouse.duckdb
timezone: UTC  # each day begins at midnight in this zone
"""
_ALERTS = """
# Where alerts go: Apprise URLs, by owner. Until you add a URL, nobody is told of a problem.
# alerts:
#   default: ['${SLACK_URL}']
"""
_EXAMPLE = """
# sources:
#   shop: ${SHOP_URL}  # postgresql://, mysql://, sqlite:///shop.db or duckdb:///shop.duckdb
# tables:
#   items:
#     key: item_id
#     changed_at: updated_at
#     columns:
#       price:
#       sku: {unset: '', schema: {type: string, pattern: '^[A-Z0-9-]+$'}}
# attributes:  # for any other query
#   items__sold:
#     anchor: items
#     query: SELECT item_id, sum(quantity) AS sold FROM order_lines GROUP BY item_id
"""
_TABLES = """\
# Only the listed columns are read. Add your own rules, as in `price: {schema: {minimum: 0}}`.
tables:"""
_FOLLOWED = """\
# To give a followed table its own rules, add an entry for it:
# tables:
#   orders: {key: id, columns: {'*': , price: {schema: {minimum: 0}}}}
"""
_FOLLOW = "  # copied with all but the secret columns, and kept up with schema changes"
_IGNORE = "ignore:  # any other table that is not declared is reported as drift"
_NO_KEY = "  # no key was found, so the rows are copied as they are, with no history"
_WIDTH = 100
_COMMENT = TextWrapper(_WIDTH, "#   ", "#   ", break_long_words=False, break_on_hyphens=False)

STARTER = _HEAD + _EXAMPLE + _ALERTS


def project_text(source: list[str], draft: Draft | None) -> str:
    """A whole file, from the lines of its source. A followed source has no `draft`."""
    lines = [_HEAD, "sources:", *(f"  {line}" for line in source), _ALERTS]
    if draft is None:
        return "\n".join([*lines, _FOLLOWED])
    lines.append(_TABLES)
    for table in draft.tables:
        lines += [*(f"  {line}" for line in entry_lines(table)), ""]
    return "\n".join([*lines, *left_out_lines(draft)]).rstrip() + "\n"


def source_lines(source: NewSource, url: str) -> list[str]:
    url, ignore = url if url.startswith("${") else _yaml(url), source.draft.ignore
    settings = []
    if source.follow:
        settings = [f"follow: {_list(*source.follow)}{_FOLLOW}"]
        settings += [f"ignore: {_list(*ignore)}"] if ignore else []
    elif ignore:
        settings = [_IGNORE, *(f"  - {_yaml(pattern)}" for pattern in ignore)]
    if not settings:
        return [f"{_yaml(source.name)}: {url}"]
    return [f"{_yaml(source.name)}:", *(f"  {line}" for line in (f"url: {url}", *settings))]


def left_out_lines(draft: Draft, whose: str = "") -> list[str]:
    """Comments that name the tables and foreign keys that a draft has left out."""
    lines = []
    for reason, names in by_reason(draft.left_out).items():
        lines.append(f"# Left out{whose} ({_printable(reason)}):")
        lines += _COMMENT.wrap(_printable(", ".join(names)))
    return lines


def entry_lines(table: TableDraft, source: str | None = None) -> list[str]:
    settings = [*([f"source: {_yaml(source)}"] if source else []), *_settings(table)]
    return [f"{_yaml(table.name)}:", *(f"  {line}" for line in settings)]


def column_lines(table: TableDraft) -> list[str]:
    return [
        f"{_yaml(name)}: {flow(spec) if spec else ''}".strip()
        for name, spec in table.columns.items()
    ]


def ignore_lines(reasons: Mapping[str, str]) -> list[str]:
    return [f"- {_yaml(name)}  # {why}" for name, why in reasons.items()]


def _settings(table: TableDraft) -> Iterator[str]:
    if table.relation != table.name:
        yield f"from: {_yaml(table.relation)}"
    key = _yaml(table.key[0]) if len(table.key) == 1 else _list(*table.key)
    note = (
        "  # unique when dq checked, but no constraint enforces that"
        if table.is_key_guessed
        else ""
    )
    yield f"key: {key}{note if table.key else _NO_KEY}"
    if table.where:
        yield f"where: {_yaml(table.where)}"
    if table.is_sensitive:
        yield "sensitive: true"
    if table.changed_at:
        yield f"changed_at: {_yaml(table.changed_at)}"
    short = f"columns: {_list(*table.columns)}"
    if not table.key:
        yield "columns: '*'"
    elif any(table.columns.values()) or len(short) > _WIDTH - 4:
        yield "columns:"
        yield from (f"  {line}" for line in column_lines(table))
    elif table.columns:
        yield short
    if table.ignored:
        yield "ignore:"
        yield from (f"  {line}" for line in ignore_lines(table.ignored))


def flow(value: object) -> str:
    """Formats a value as YAML on one line."""
    match value:
        case dict():
            return "{" + ", ".join(f"{flow(k)}: {flow(v)}" for k, v in value.items()) + "}"
        case list():
            return _list(*value)
        case str():
            return _yaml(value)
    return json.dumps(value)


def _list(*items: object) -> str:
    return f"[{', '.join(map(flow, items))}]"


def _yaml(text: str) -> str:
    """Formats text as a YAML scalar, unquoted where that is safe."""
    is_word = re.fullmatch(r"[^\W\d](?:[\w ./-]|:/)*(?<! )", text)
    if is_word and text.lower() not in ("true", "false", "null"):
        return text
    if text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return '"' + _printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def _printable(text: str) -> str:
    """Escapes line breaks and other such characters, in a form that YAML reads too."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
