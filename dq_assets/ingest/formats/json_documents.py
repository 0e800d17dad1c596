"""Reads the records in a JSON file: an array, lists inside an object, or values in a row.

The file is streamed, and a record's number serves as its line.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dq_assets.batches.columns import json_text
from dq_assets.errors import UnreadableError
from dq_assets.ingest.formats.cell_parser import ABSENT
from dq_assets.ingest.formats.content import format_of, open_text
from dq_assets.ingest.formats.json_scanner import UNPARSED, Scanner, Steps, scanning
from dq_assets.ingest.formats.jsonl import parse_lines, read_lines
from dq_assets.ingest.formats.partitions import value_of_name
from dq_assets.ingest.formats.records import CHUNK, MAX_RECORD, Batch, ReadOptions
from dq_assets.model.lines import LeftOut

WHOLE_DOCUMENT = "."  # as a feed's `records`

_USUAL_LISTS = ("data", "features", "hits", "items", "records", "results", "rows", "value")
_WILDCARD = re.compile(r"\*|\{(.+)\}")
_NAMED = 10  # lists that a result or an error names


@dataclass(frozen=True)
class Envelope:
    """The object at the top of a document, which may hold the records in one of its lists."""

    keys: set[str]
    lists: dict[Steps, tuple[int, set[str]]]  # each one's length as text, and its first item's keys
    is_alone: bool  # whether the file ends after it


class ListPath:
    """A feed's `records`, such as `hits.hits` or `{region}.{year}`.

    A step in braces matches any key, and gives that key to the field that it names. `*` is short
    for `{key_1}`, `{key_2}` and so on.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.names: list[str] = []
        patterns = []
        for step in text.split("."):
            if wildcard := _WILDCARD.fullmatch(step):
                self.names.append(wildcard[1] or f"key_{len(self.names) + 1}")
            patterns.append("([^\0]*)" if wildcard else re.escape(step))
        self._pattern = re.compile("[.\0]".join(patterns))  # a key may have a dot in it

    def keys_of(self, steps: Steps) -> dict[str, str] | None:
        """Returns the keys that the wildcards match, by name, or None for another list."""
        match = self._pattern.fullmatch("\0".join(steps))
        return match and dict(zip(self.names, match.groups(), strict=True))


def read(path: Path, options: ReadOptions) -> Iterator[Batch]:
    if options.records in (None, WHOLE_DOCUMENT) and _is_json_lines(path):
        yield from read_lines(path)
        return
    wanted = options.records or _list_of_fields(path, options)
    list_path = None if wanted in (None, WHOLE_DOCUMENT) else ListPath(str(wanted))
    first, texts, size, others = 1, list[str](), 0, Counter[Steps]()
    with scanning(path) as scanner:
        for text in _records(scanner, list_path, options, others):
            texts.append(text)
            if (size := size + len(text)) > CHUNK:
                yield parse_lines(texts, first)
                first, texts, size = first + len(texts), [], 0
    if texts:
        yield parse_lines(texts, first)
    if others:
        yield Batch(unread=_left_out(others))


def _left_out(others: Counter[Steps]) -> list[LeftOut]:
    """Names the largest of the lists of objects that were not read, and counts the rest."""
    reason, largest = "not in `records`", others.most_common(_NAMED)
    named = [LeftOut(reason, count, json_list=".".join(steps)) for steps, count in largest]
    rest = others.total() - sum(count for _, count in largest)
    return [*named, LeftOut(reason, rest)] if rest else named


def envelope_of(path: Path) -> Envelope | None:
    """Surveys a document that starts with an object. Lists of plain values are left out."""
    if _is_json_lines(path):
        return None
    with scanning(path) as scanner:
        if scanner.peek() != "{":
            return None
        keys, lists = set[str](), {}
        for steps, items in scanner.members():
            keys.update(steps[:1])
            if items is not None and (first := next(items, ""))[:1] in ("", "{", "["):
                names = set(UNPARSED.decode(first)) if first.startswith("{") else set()
                lists[steps] = len(first) + sum(map(len, items)), names
        return Envelope(keys, lists, not scanner.peek())


def _list_of_fields(path: Path, options: ReadOptions) -> str | None:
    """Returns the path of the list whose items have the schema's fields, if the top lacks them."""
    names = {field.name for field in options.fields}
    required = {field.name for field in options.fields if field.required}
    if not (names and (envelope := envelope_of(path))):
        return None
    shared = len(names & envelope.keys)
    if shared and required and required <= envelope.keys:
        return None
    lists = {
        at: rest
        for at, rest in envelope.lists.items()
        if at[0] not in names and not _is_skipped(at, options)
    }
    found = [at for at, (_, keys) in lists.items() if len(names & keys) > shared]
    if len(found) > 1:
        raise UnreadableError(
            f"its lists {'.'.join(found[0])} and {'.'.join(found[1])} both have fields of the "
            "schema.",
            _remedy_for(found[0]),
        )
    empty = [at for at, (size, _) in lists.items() if not size and is_usual_list(at)]
    if not (found or empty or shared) and envelope.is_alone:
        raise UnreadableError(
            "it is one object, with no field of the schema and no list of records.",
            "Check whether the file is an error message. If its list of records is just empty, "
            "name that list with `records: ...`.",
        )
    return next(map(".".join, found or empty), None)


def is_usual_list(steps: Steps) -> bool:
    """Whether a list has a name that APIs give to their records, unlike `errors` or `links`."""
    return steps[-1].lower() in _USUAL_LISTS


def _records(
    scanner: Scanner, wanted: ListPath | None, options: ReadOptions, others: Counter[Steps]
) -> Iterator[str]:
    """Yields the text of each record. Counts the objects in the lists not `wanted` in `others`."""
    are_arrays = scanner.peek() == "["
    while start := scanner.peek():
        if are_arrays and start != "[":
            raise scanner.error("something other than an array follows an array")
        if are_arrays:
            yield from scanner.items()
        elif wanted:
            yield from _items_at(scanner, wanted, options, others)
        else:
            yield scanner.value()


def _items_at(
    scanner: Scanner, wanted: ListPath, options: ReadOptions, others: Counter[Steps]
) -> Iterator[str]:
    lists, is_found = [], False
    objects = defaultdict[Steps, set[str]](set)  # the keys of those that stand where a list should
    for steps, items in scanner.members():
        if items is None:
            if steps[1:] and wanted.keys_of(steps[:-1]) is not None:
                objects[steps[:-1]].add(steps[-1])
            continue
        lists.append(".".join(steps))
        if (keys := wanted.keys_of(steps)) is not None and not _is_skipped(steps, options):
            is_found = True
            yield from _with_keys(items, keys, options) if keys else items
        elif count := _count_other_list(steps, items, wanted, options):
            others[steps] += count
    if not is_found:
        named = f" Its lists are: {', '.join(lists[:_NAMED])}." if lists else ""
        raise UnreadableError(
            f"it has no list named {wanted.text}.{named}", "Check the feed's `records`."
        )
    for steps, names in objects.items():
        if _is_like_record(names, wanted, options) and not _is_skipped(steps, options):
            raise UnreadableError(
                f"{'.'.join(steps)} holds a single record, where `records` expects a list.",
                "Put the record in a list, or leave it out by its path, as in `skip_lists: "
                "[included]`.",
            )


def _count_other_list(
    steps: Steps, items: Iterator[str], wanted: ListPath, options: ReadOptions
) -> int:
    """Counts the objects and lists in a list that is not read.

    Raises if it may hold more records, which is judged by its first object that has any key.
    """
    count, keys = 0, set[str]()
    for item in items:
        count += item[0] in "{["
        if not keys and item[0] == "{":
            keys = set(UNPARSED.decode(item))
    if _is_like_record(keys, wanted, options) and not _is_skipped(steps, options):
        raise UnreadableError(
            f"its list {'.'.join(steps)} has the schema's fields too, and is not in `records`.",
            _remedy_for(steps),
        )
    return count


def _is_like_record(keys: set[str], wanted: ListPath, options: ReadOptions) -> bool:
    names = {field.name for field in options.fields}.difference(wanted.names)
    return 2 * len(names & keys) > max(len(names), len(keys))


def _remedy_for(steps: Steps) -> str:
    wildcards = ".".join("*" * len(steps))
    return (
        f"To load all of these lists, use wildcards on the feed, as in `records: '{wildcards}'`. "
        "To leave a list out, name its path, as in `skip_lists: [included]`."
    )


def _is_skipped(steps: Steps, options: ReadOptions) -> bool:
    return any(ListPath(path).keys_of(steps) is not None for path in options.skip_lists)


def _with_keys(items: Iterator[str], keys: dict[str, str], options: ReadOptions) -> Iterator[str]:
    """Puts the keys of a list in front of each item's own fields, which win if they share a name.

    An item that is no object becomes the field `value`, so that it has a place for the keys.
    """
    fields = {field.name: field for field in options.fields}
    values = {
        n: value_of_name(k, fields[n], options) if n in fields else k for n, k in keys.items()
    }
    start = json_text({n: keys[n] if v is ABSENT else v for n, v in values.items()})[:-1]
    for item in items:
        rest = item[1:].lstrip() if item[0] == "{" else f'"value": {item}}}'
        yield start + rest if rest == "}" else f"{start}, {rest}"


def _is_json_lines(path: Path) -> bool:
    """Tells JSON Lines from a document by the first lines, of which one may be broken."""
    with open_text(path) as text:
        head = text.read(MAX_RECORD // 16).lstrip()
    lines = [line.strip("\ufeff \t\r") for line in re.split(r"[\r\n]\s*", head, maxsplit=3)[:3]]
    first, *rest = [line for line in lines if line] or [""]
    is_named_so = format_of(path) == "JSON Lines"
    if first.startswith("["):
        return is_named_so and first.endswith("]") and bool(rest)
    if not rest:
        return is_named_so
    is_whole = [line[0] == "{" and line[-1] == "}" for line in (first, *rest)]
    if is_whole[0] or all(is_whole[1:]):
        return rest[0][0] not in ",]}"
    return is_named_so and first[-1] not in "{[," and rest[0][0] not in '",]}'
