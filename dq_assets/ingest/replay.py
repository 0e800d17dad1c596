"""Replays dead letters: fixes them, validates them again, and lands them in their original day."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from dq_assets.batches.columns import json_text
from dq_assets.errors import UnreadableError
from dq_assets.ingest.arrivals import hide_stored_values
from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.dead_letters import Fix
from dq_assets.ingest.formats import ReadOptions
from dq_assets.ingest.formats.delimited import parse_row, reparse_cells
from dq_assets.ingest.formats.jsonl import parse_record
from dq_assets.ingest.formats.partitions import partition_values, with_values
from dq_assets.ingest.inspection import Inspection, error_lines
from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import UNCLAIMED, Feed, ManifestSet
from dq_assets.model.ingested import Replayed
from dq_assets.privacy import forgotten
from dq_assets.privacy.disclosure import WITHHELD
from dq_assets.runtime import file_names
from dq_assets.runtime.context import ProjectContext
from dq_assets.validation.kinds import SchemaRegistry
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries, landing, versions
from dq_assets.warehouse.letters import dead_letters, feed_letters
from dq_assets.warehouse.letters.feed_letters import LetterState

BATCH = 20_000  # letters
FORGOTTEN = (
    "its key was erased by `dq forget`. Dismiss the dead letter, or allow the key again with `dq "
    "forget --readmit`."
)
_NO_FOLDERS = (
    "`dq forget` has erased the values that this record took from its file's folder names. Send "
    "the record again in a new file."
)


@dataclass(frozen=True)
class JsonRecord:
    """A fixed record whose values are final, though its file may have been a table."""

    text: str


@dataclass(frozen=True)
class StillInvalid:
    """What is wrong with a fix that gives no record to validate."""

    errors: tuple[str, ...]


# A text is read like a line of the letter's file. An exception is what the fix raised. None skips.
FixResult = str | JsonRecord | StillInvalid | Exception | None
Fixes = Callable[[Mapping[str, LetterState]], Mapping[str, FixResult]]


@dataclass(frozen=True)
class FixedRecord:
    """An open dead letter, with the text that should take its place."""

    id: str
    raw: str
    delivery: Delivery
    is_json: bool = False


def replay(
    project: ProjectContext, letters: Iterable[Mapping[str, Any]], fix: Fix | None, dry_run: bool
) -> Iterator[Replayed]:
    """Replays exported letters. Each batch is a transaction, so a killed replay can be rerun."""
    letters = iter(letters)
    try:
        hide_stored_values(project)
        while batch := list(islice(letters, BATCH)):
            texts: dict[str, FixResult] = {}
            for letter in batch:
                texts.setdefault(str(letter["id"]), _apply_fix(letter["raw"], fix))
            yield from replay_batch(project, texts, partial(_as_given, texts), dry_run)
    finally:
        project.warehouse.release()


def _as_given(texts: Mapping[str, FixResult], _: object) -> Mapping[str, FixResult]:
    return texts


def _apply_fix(raw: object, fix: Fix | None) -> FixResult:
    text = raw if isinstance(raw, str) else json_text(raw)
    try:
        fixed = fix(text) if fix else text
        return fixed if fixed is None or isinstance(fixed, str) else json_text(fixed)
    except Exception as error:  # noqa: BLE001 - the user's function may raise anything
        return error


def replay_batch(
    project: ProjectContext, given_ids: Collection[str], fixes: Fixes, dry_run: bool
) -> list[Replayed]:
    """Replays letters in one transaction. `fixes` is given their states, and may leave some out."""
    intakes, results = project.config.intakes, list[Replayed]()
    with project.warehouse.transaction(*intakes) as session:
        ids = dead_letters.current_ids(session, given_ids)
        states = defaultdict(LetterState, feed_letters.states(session, ids.values()))
        fixed_as_given = fixes({given: states[id_] for given, id_ in ids.items()})
        texts = {ids[given]: text for given, text in fixed_as_given.items()}
        dropped = deliveries.dropped(session)
        fixed_by_name: defaultdict[str, list[FixedRecord]] = defaultdict(list)
        unfixed_by_name: defaultdict[str, list[Replayed]] = defaultdict(list)
        for id_, text in texts.items():
            name, delivery = states[id_].name, states[id_].delivery
            if obstacle := _obstacle(project, states[id_], text, name in dropped):
                results.append(Replayed(id_, name, *obstacle))
            elif isinstance(text, StillInvalid):
                unfixed_by_name[name].append(Replayed(id_, name, "invalid", text.errors))
            elif delivery and isinstance(text, JsonRecord):
                fixed_by_name[name].append(FixedRecord(id_, text.text, delivery, is_json=True))
            elif delivery and isinstance(text, str):
                fixed_by_name[name].append(FixedRecord(id_, text, delivery))
        for name in {**fixed_by_name, **unfixed_by_name}:
            fixed, replayed = fixed_by_name[name], unfixed_by_name[name]
            if isinstance(intake := intakes[name], Feed):
                replayed += _replay_records(session, intake, fixed, project, dry_run)
            else:
                replayed += _replay_manifests(session, intake, fixed, project)
            results += replayed
            if not dry_run:
                feed_letters.record_replay(session, name, replayed)
        if not dry_run:
            project.warehouse.commit_intake(session)
    return [replace(result, origin=states[result.id].origin) for result in results]


def _obstacle(
    project: ProjectContext, letter: LetterState, text: FixResult, is_dropped: bool
) -> tuple[Any, tuple[str]] | None:
    """Returns the outcome and the reason, if the letter cannot be replayed."""
    if not letter.name:
        return "refused", ("there is no dead letter with this id.",)
    if letter.status == "dismissed":
        if forgotten.WITHHELD in letter.letter.errors:  # so it cannot be reopened
            return "refused", ("it is dismissed, and `dq forget` has erased its record.",)
        return "refused", (
            "it is dismissed. To replay it, first reopen it with `dq dead-letters dismiss --undo`.",
        )
    if letter.status != "open":
        return "skipped", (f"it is {letter.status}.",)
    if text is None:
        return "skipped", ("the fix returned None.",)
    if letter.name in project.config.elements:
        why = (
            "it is a row that a query returned, so it cannot be replayed. Fix the source or the "
            "query, and the next sync resolves the dead letter."
        )
    elif letter.name == UNCLAIMED:
        why = (
            "no feed's `path` matches its file. Declare a feed or move the file, and then run `dq "
            "ingest`."
        )
    elif letter.name not in project.config.intakes or letter.delivery is None:
        why = f"{letter.name} is no longer declared."
    elif is_dropped:
        why = "its table was dropped. Run `dq ingest` first, which loads the files again."
    elif letter.delivery.status == "missing":
        why = (
            "it stands for a file whose records the warehouse has lost. Send that file again, or "
            "dismiss the dead letter."
        )
    elif letter.delivery.status == "refused":
        why = "its whole file was refused. Fix the file or the feed, and then run `dq ingest`."
    elif isinstance(text, Exception):
        is_sensitive = letter.name in project.config.sensitive_feeds
        why = f"the fix raised {type(text).__name__ if is_sensitive else repr(text)}."
    else:
        return None
    return "refused", (why,)


def read_fixed(
    session: Session, feed: Feed, letters: Collection[FixedRecord], context: IngestContext
) -> tuple[dict[str, Any], list[Replayed]]:
    """Returns the records of fixed letters by their ids, and the results of those without one."""
    name, options = feed.inbox.name, context.read_options(feed)
    records, failed, erased = {}, [], forgotten.read(session, name)
    names = file_names.known(context.project, session)
    by_arrival = {letter.delivery.received_at: letter.delivery for letter in letters}
    folders = {at: names.folders_of(delivery) for at, delivery in by_arrival.items()}
    for letter in letters:
        if (texts := folders[letter.delivery.received_at]) is None:
            failed.append(Replayed(letter.id, name, "invalid", (_NO_FOLDERS,)))
            continue
        try:
            record = _parse(letter.raw, {} if letter.is_json else letter.delivery.layout, options)
            if erased.has(record := with_values(record, partition_values(texts, options))):
                failed.append(Replayed(letter.id, name, "refused", (FORGOTTEN,)))
            else:
                records[letter.id] = record
        except (ValueError, UnreadableError) as error:
            is_hidden = feed.inbox.sensitive and isinstance(error, UnreadableError)  # it may quote
            why = WITHHELD if is_hidden else str(error)
            failed.append(Replayed(letter.id, name, "invalid", (why,)))
    return records, failed


def _replay_records(
    session: Session, feed: Feed, letters: list[FixedRecord], project: ProjectContext, dry_run: bool
) -> Iterator[Replayed]:
    name, context = feed.inbox.name, IngestContext(project)
    validator, erased = context.validator(feed), forgotten.read(session, name)
    by_id, failed = read_fixed(session, feed, letters, context)
    yield from failed
    ids, records = [*by_id], [*by_id.values()]
    validated = validator.validate(records)
    valid_ids = [ids[position] for position in validated.valid]
    if valid_ids and not dry_run:
        has_extras = validated.columns[-1].null_count < len(valid_ids)
        schema = validator.staged_schema(pa.field("letter", pa.string()))
        table = landing.prepare_table(session, name, feed.columns, has_extras)
        rows = pa.table([valid_ids, *validated.columns], schema=schema)
        table.land_replayed(rows, feed.key_columns, project.now())
    yield from (Replayed(id_, name, "replayed") for id_ in valid_ids)
    for position, (_, errors) in validated.invalid.items():
        may_quote_key = erased.resembles(records[position])
        kept = (forgotten.WITHHELD,) if may_quote_key else tuple(errors)
        yield Replayed(ids[position], name, "invalid", kept)


def _parse(raw: str, layout: Mapping[str, Any], options: ReadOptions) -> Any:
    """Parses a fixed record as JSON, or else as a row of the CSV file that it came from."""
    if layout and raw.lstrip().startswith("{"):
        return reparse_cells(parse_record(raw), layout, options)
    return parse_row(raw, layout, options) if layout.get("delimiter") else parse_record(raw)


def _replay_manifests(
    session: Session, manifests: ManifestSet, letters: list[FixedRecord], project: ProjectContext
) -> Iterator[Replayed]:
    """Lands manifests in order of arrival, and retries the invalid ones as long as any lands.

    One may refer to a record of another. A dry run lands them too, and is rolled back.
    """
    name, kinds = manifests.inbox.name, SchemaRegistry(manifests.schemas, manifests.authority)
    waiting = sorted(letters, key=lambda letter: letter.delivery.received_at)
    while True:
        invalid = {}
        for letter in waiting:
            inspection = Inspection.of(letter.raw, manifests, kinds)
            if errors := inspection.errors(session):
                invalid[letter.id] = tuple(error_lines(errors))
            else:
                rows = inspection.to_arrow()
                versions.land(session, manifests, rows, letter.delivery, letter.id, project.now())
                yield Replayed(letter.id, name, "replayed")
        if len(invalid) == len(waiting):
            break
        # In reverse, a chain of references to later manifests lands in one pass.
        waiting = [letter for letter in reversed(waiting) if letter.id in invalid]
    yield from (Replayed(id_, name, "invalid", errors) for id_, errors in invalid.items())
