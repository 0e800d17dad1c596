"""Replays the rows of a sheet that have a dead letter's id, and sets the others aside."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice

from dq_assets.batches.columns import json_text
from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.replay import (
    BATCH,
    FixedRecord,
    FixResult,
    JsonRecord,
    StillInvalid,
    replay_batch,
)
from dq_assets.ingest.sheets import late_edits
from dq_assets.ingest.sheets.reader import MendedSheet, SheetRow
from dq_assets.ingest.sheets.records import RowError, RowReader
from dq_assets.model.feeds import Feed
from dq_assets.model.ingested import Replayed
from dq_assets.outputs.sheets.cells import ERRORS, LETTER
from dq_assets.outputs.sheets.rows import LetterRow, rows_of
from dq_assets.privacy.disclosure import without_value
from dq_assets.warehouse.letters.feed_letters import LetterState

_IF_NEW = f"If the row is a new record, clear its {LETTER} and {ERRORS} cells"
_UNKNOWN = f"there is no dead letter with this id. {_IF_NEW}"
_COPIED = f"two different rows have the same {LETTER}. {_IF_NEW}"
_NO_ID = f"the row has lost its {LETTER}. If it is a new record, clear its {ERRORS} too"
_TOO_LATE = (
    "its dead letter has already been replayed with other values, so this edit cannot be loaded"
)
_EMPTIED = "all its cells were cleared. To give the record up, dismiss its dead letter"


@dataclass(frozen=True)
class Misfit:
    """A row that is neither a mended dead letter nor a new record."""

    row: SheetRow
    why: str
    is_foreign: bool = False  # its values are another feed's, and must not be stored with this one


class Mending:
    """One replay of a sheet, which may close the letters of `feeds` and no others.

    The attributes are complete once `replay` has ended.
    """

    def __init__(self, context: IngestContext, sheet: MendedSheet, feeds: Sequence[Feed]) -> None:
        self._context = context
        self.sheet = sheet
        self._feeds = {feed.inbox.name: feed for feed in feeds}
        self.reader = cache(self._new_reader)
        self.owners: set[str] = set()  # the names that its letters belong to
        self.deliveries: set[str] = set()  # when the files of those in `feeds` arrived
        self.added: list[SheetRow] = []
        self.misfits: list[Misfit] = []
        self._edited_again: defaultdict[str, dict[str, FixedRecord]] = defaultdict(dict)
        self._rows: dict[str, list[SheetRow]] = {}
        for row in sheet.rows:
            if row.letter:
                same = self._rows.setdefault(row.letter, [])
                same += [row] if not same or row.cells != same[0].cells else []
            elif row.problem or row.has_errors:
                self.misfits.append(Misfit(row, row.problem or _NO_ID))
            else:
                self.added.append(row)

    def replay(self, dry_run: bool) -> Iterator[Replayed]:
        ids = iter(self._rows)
        while batch := list(islice(ids, BATCH)):
            results = replay_batch(self._context.project, batch, self._fixes, dry_run)
            late = set[str]()
            while self._edited_again:
                name, fixed = self._edited_again.popitem()
                late |= late_edits.differing(self._context, self._feeds[name], [*fixed.values()])
                rows = (self._rows[id_][0] for id_, letter in fixed.items() if letter.id in late)
                self.misfits += [Misfit(row, _TOO_LATE) for row in rows]
            yield from (result for result in results if result.id not in late)

    def _new_reader(self, name: str) -> RowReader:
        feed = self._feeds[name]
        return RowReader(feed, self._context.read_options(feed), self.sheet)

    def _fixes(self, states: Mapping[str, LetterState]) -> dict[str, FixResult]:
        fixes: dict[str, FixResult] = {}
        to_read: defaultdict[str, list[str]] = defaultdict(list)
        for id_, state in states.items():
            rows, name = self._rows[id_], state.name
            if not name:
                self.misfits += [Misfit(row, _UNKNOWN) for row in rows]
                continue
            self.owners.add(name)
            if name not in self._feeds:
                why = f"it is a dead letter of {name}, which cannot be replayed from here"
                self.misfits += [Misfit(row, why, is_foreign=True) for row in rows]
                continue
            if state.delivery:
                self.deliveries.add(state.delivery.received_at.isoformat())
            if len(rows) > 1 and state.status != "open":
                self.misfits += [Misfit(row, _COPIED) for row in rows]
            elif len(rows) > 1:
                fixes[id_] = StillInvalid((_COPIED,))
            else:
                fixes[id_] = None
                to_read[name] += [id_] if state.status in ("open", "replayed") else []
        for name, ids in to_read.items():
            validator = self._context.validator(self._feeds[name])
            originals = rows_of([states[id_].letter for id_ in ids], validator)
            for id_, original in zip(ids, originals, strict=True):
                if states[id_].status == "open":
                    fixes[id_] = self._fix(self._rows[id_][0], original, states[id_])
                else:
                    self._note_edit(id_, original, states[id_])
        return fixes

    def _note_edit(self, id_: str, original: LetterRow, state: LetterState) -> None:
        """Keeps the fix of a letter that has been replayed, to compare it with what has landed."""
        row, reader, delivery = self._rows[id_][0], self.reader(state.name), state.delivery
        with suppress(RowError):
            if delivery and reader.is_edited(row, original, delivery.layout):
                fix = self._fix(row, original, state)
                if isinstance(fix, JsonRecord | str):
                    text, is_json = (fix, False) if isinstance(fix, str) else (fix.text, True)
                    fixed = FixedRecord(state.letter.id, text, delivery, is_json)
                    self._edited_again[state.name][id_] = fixed

    def _fix(self, row: SheetRow, original: LetterRow, state: LetterState) -> FixResult:
        """A line that could not be read never lands untouched, since it may be cut off."""
        letter, before = original.letter, original.record
        errors = tuple(letter.errors)
        if (fields := self._context.project.config.sensitive_feeds.get(state.name)) is not None:
            errors = tuple(without_value(e, fields) for e in errors)  # it may be marked since
        try:
            layout = state.delivery.layout if state.delivery else {}
            mended = self.reader(state.name).mended(row, original, layout)
        except RowError as error:
            return StillInvalid(error.args)
        if mended is None:
            is_json = letter.raw and letter.reason != "unreadable"
            return letter.raw if is_json else StillInvalid(errors)
        if type(mended) is str:
            return mended
        if _has_values(before or {}) and not _has_values(mended):
            return StillInvalid((_EMPTIED,))
        is_untouched = before is not None and mended.keys() == before.keys()
        if is_untouched and before and all(mended[name] is v for name, v in before.items()):
            # Its stored errors may also say which setting of the feed would have it read.
            is_as_before = original.errors and {*original.errors} <= {*errors}
            return StillInvalid(errors) if is_as_before else JsonRecord(letter.raw)
        return JsonRecord(json_text(mended))


def _has_values(record: Mapping[str, object]) -> bool:
    return any(value not in (None, "") for value in record.values())
