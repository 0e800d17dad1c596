"""Sorts a feed's records into those that land and dead letters, out of memory."""

import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dq_assets.batches.columns import json_text
from dq_assets.batches.spool import Spool
from dq_assets.errors import SetupError
from dq_assets.ingest.context import LETTERS, IngestContext
from dq_assets.ingest.corrections import sample_of
from dq_assets.ingest.formats.records import Batch
from dq_assets.model.feeds import Delivery, Feed
from dq_assets.validation.records import RecordValidator
from dq_assets.warehouse import Session, dead_letters
from dq_assets.warehouse.landing import AS_DELIVERED, Landing


def staged_schema(validator: RecordValidator, first: pa.Field) -> pa.Schema:
    *typed, extra = validator.types
    return pa.schema(
        [first, *((f"c{i}", type_) for i, type_ in enumerate(typed)), ("extra", extra)]
    )


class RecordSplitter:
    def __init__(
        self,
        feed: Feed,
        validator: RecordValidator,
        delivery: Delivery,
        dock: IngestContext,
        spools: ExitStack,
    ) -> None:
        self._feed = feed
        self._validator = validator
        self._delivery = delivery
        schema = staged_schema(validator, pa.field("line", pa.int64()))
        self._rows = spools.enter_context(Spool(schema, dock.scratch))
        self._letters = spools.enter_context(Spool(LETTERS, dock.scratch))
        self._read = 0
        self._has_records = False  # valid or not, as against lines that cannot be read
        self._last_line = delivery.last_line
        self._open_quote: int | None = None  # a line whose end may be yet to come
        self._has_extras = False
        self._layout: dict[str, Any] = {}
        self._sample: dict[str, Any] = {}
        self.invalid_lines: set[int] = set()
        self.totals: list[int] = []  # the lines that the reader left out as totals

    @property
    def valid(self) -> int:
        return self._rows.rows

    @property
    def invalid(self) -> int:
        return self._letters.rows

    @property
    def halts(self) -> bool:
        return self._feed.on_invalid == "halt" and self._letters.rows > 0

    def take(self, whole: Batch, after: int = 0, last: int = sys.maxsize) -> int:
        """Sorts the records on the lines in between, and gives their number."""
        batch = whole.within(after, last)
        verdict = self._validator.judge(batch.records)
        lines = [batch.lines[position] for position in verdict.valid]
        self._rows.add(pa.record_batch([lines, *verdict.columns], schema=self._rows.schema))
        self._has_extras |= verdict.columns[-1].null_count < len(lines)
        dead = [(bad.line, "unreadable", bad.raw, [bad.error]) for bad in batch.unreadable]
        for position, (reason, errors) in verdict.invalid.items():
            raw = batch.raws[position].strip() if batch.raws else json_text(batch.records[position])
            dead.append((batch.lines[position], reason, raw, errors))
        if dead:
            numbers, *rest = zip(*sorted(dead), strict=True)
            self.invalid_lines.update(numbers)
            identity, file = self._delivery.identity, self._delivery.file
            ids = [dead_letters.letter_id(*identity, str(line)) for line in numbers]
            origins = [f"{file}:{line}" for line in numbers]
            self._letters.add(pa.record_batch([ids, origins, *rest], schema=LETTERS))
        self._last_line = max(self._last_line, *lines[-1:], *(line for line, *_ in dead), 0)
        self._layout = dict(batch.layout)
        self._sample = self._sample or sample_of(batch.records, verdict)
        self._has_records |= bool(batch.records)
        self.totals += whole.totals
        self._open_quote = self._open_quote or whole.open_quote
        self._read += (read := len(batch.records) + len(batch.unreadable))
        return read

    def stage(self, session: Session) -> Landing:
        """Prepares the feed's table, and makes the valid records readable as `_dq_records`."""
        landing = Landing(session, self._delivery.name, self._feed.columns)
        landing.prepare(self._has_extras)
        session.stage("_dq_records", self._rows)
        return landing

    def restore(self, session: Session) -> None:
        """Lands again those of an earlier delivery's records whose keys the table has lost."""
        feed, delivery, landing = self._feed, self._delivery, self.stage(session)
        tags = (delivery.day, delivery.file, delivery.received_at)
        landing.land(landing.with_new_keys("_dq_records", feed.key), AS_DELIVERED, feed.key, *tags)

    def write(self, session: Session, delivery: Delivery) -> Delivery:
        """Writes the records and the letters, and gives the delivery with their counts."""
        valid, invalid, feed = self._rows.rows, self._letters.rows, self._feed
        if valid + invalid != self._read:
            raise SetupError(
                f"{self._read:,} records came in, but {valid + invalid:,} were accounted for.",
                "Nothing was written. Please report this.",
            )
        detail = {**delivery.detail, "layout": self._layout, "open_quote": self._open_quote}
        if valid and not self.halts:
            tags = (delivery.day, delivery.file, delivery.received_at)
            self.stage(session).land("_dq_records", AS_DELIVERED, feed.key, *tags)
        else:
            Landing(session, delivery.name, feed.columns).prepare()
            detail["sample"] = self._sample and {**self._sample, "valid": valid}
        if invalid and not self._has_records:
            detail["nothing_new"] = True
        if invalid:
            session.stage("_dq_letters", self._letters)
            dead_letters.post(
                session, delivery.name, "_dq_letters", delivery.day, delivery.received_at
            )
        return replace(
            delivery,
            valid=valid,
            invalid=invalid,
            open=invalid,
            last_line=self._last_line,
            detail=detail,
        )
