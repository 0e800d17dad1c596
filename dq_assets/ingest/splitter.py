"""Splits a feed's records into valid rows and dead letters, and spools both."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dq_assets.batches.columns import json_text
from dq_assets.batches.spool import Spool
from dq_assets.errors import SetupError
from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.deliveries.corrections import sample_of
from dq_assets.ingest.formats.left_out import LeftOutTally
from dq_assets.ingest.formats.records import Batch
from dq_assets.model.deliveries import Delivery, Sample
from dq_assets.model.feeds import Feed
from dq_assets.model.lines import KNOWN, LeftOut, origin_of
from dq_assets.privacy.forgotten import WITHHELD, Forgotten
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds.landing import FeedTable, prepare_table
from dq_assets.warehouse.letters import dead_letters, feed_letters


class RecordSplitter:
    """Collects one delivery's records with `add`, and then writes them to the warehouse."""

    def __init__(
        self,
        feed: Feed,
        delivery: Delivery,
        context: IngestContext,
        spools: ExitStack,
        forgotten: Forgotten,
    ) -> None:
        self.feed = feed
        self.validator = context.validator(feed)
        self._delivery = delivery
        self._forgotten = forgotten
        schema = self.validator.staged_schema(pa.field("line", pa.int64()))
        folder = context.project.journal.folder
        self.rows = spools.enter_context(Spool(schema, folder))
        self._letters = spools.enter_context(Spool(feed_letters.NEW_LETTERS, folder))
        self._has_records = False  # valid or not, as against lines that cannot be read
        self.last_line = delivery.last_line
        self._open_quote: int | None = None  # a line whose end may be yet to come
        self.ends_line: bool | None = None  # whether a line break ends the file, if it has lines
        self._has_extras = False
        self._layout: dict[str, Any] = {}
        self._sample = Sample()
        self.read = 0  # records, valid or not
        self.invalid_lines: set[int] = set()
        self._tally = LeftOutTally()

    @property
    def valid(self) -> int:
        return self.rows.rows

    @property
    def invalid(self) -> int:
        return self._letters.rows

    @property
    def left_out(self) -> tuple[LeftOut, ...]:
        """The lines that are neither valid nor invalid. A sensitive feed's JSON keys are hidden."""
        known, parts = self._delivery.last_line, self._tally.parts
        if self.feed.inbox.sensitive:
            parts = tuple(replace(part, json_list=None) for part in parts)
        return (LeftOut(KNOWN, known, ((1, known),)), *parts) if known else parts

    @property
    def has_header(self) -> bool:
        return bool(self._layout)

    @property
    def halts(self) -> bool:
        return self.feed.on_invalid == "halt" and self.invalid > 0

    def add(self, batch: Batch) -> int:
        """Validates and spools a batch's records, and returns their number."""
        if self._forgotten.hashes:
            batch = self._without_forgotten(batch)
        self._tally.add(batch)
        validated = self.validator.validate(batch.records)
        lines = [batch.lines[position] for position in validated.valid]
        self.rows.add(pa.record_batch([lines, *validated.columns], schema=self.rows.schema))
        self._has_extras |= validated.columns[-1].null_count < len(lines)
        letters = [(bad.line, "unreadable", bad.raw, [bad.error]) for bad in batch.unreadable]
        for position, (reason, errors) in validated.invalid.items():
            raw = batch.raws[position].strip() if batch.raws else json_text(batch.records[position])
            advised = errors + batch.advice_on(position)
            if self._forgotten.resembles(batch.records[position]):
                raw, advised = "", [WITHHELD]
            letters.append((batch.lines[position], reason, raw, advised))
        if letters:
            bad_lines, *columns = zip(*sorted(letters), strict=True)
            self.invalid_lines.update(bad_lines)
            identity, file = self._delivery.identity, self._delivery.file
            ids = [dead_letters.letter_id(*identity, str(line)) for line in bad_lines]
            origins = [origin_of(file, line, batch.sheets) for line in bad_lines]
            schema = self._letters.schema
            self._letters.add(pa.record_batch([ids, origins, *columns], schema=schema))
        self.last_line = max(self.last_line, *lines[-1:], *(line for line, *_ in letters), 0)
        self._layout = dict(batch.layout) or self._layout
        if not self._sample.hashes:
            self._sample = sample_of(batch.records, validated)
        self._has_records |= bool(batch.records)
        self._open_quote = self._open_quote or batch.open_quote
        if batch.has_lines:
            self.ends_line = self.ends_line is not False and batch.unended_line is None
        count = len(batch.records) + len(batch.unreadable)
        self.read += count
        return count

    def _without_forgotten(self, batch: Batch) -> Batch:
        forgotten = self._forgotten
        records = zip(batch.lines, batch.records, strict=True)
        lines = [line for line, record in records if forgotten.has(record)]
        unreadable = [
            replace(bad, raw="", error=WITHHELD) if forgotten.may_be_in(bad.raw) else bad
            for bad in batch.unreadable
        ]
        self.last_line = max([self.last_line, *batch.lines[-1:]])
        left_out = {**batch.left_out, "of forgotten keys": lines}
        return replace(batch.without({*lines}), unreadable=unreadable, left_out=left_out)

    def table(self, session: Session) -> FeedTable:
        """Returns the feed's table, created or altered to fit the valid records."""
        return prepare_table(session, self._delivery.name, self.feed.columns, self._has_extras)

    def restore(self, session: Session) -> None:
        """Lands again those of an earlier delivery's records whose keys the table has lost."""
        key = self.feed.key_columns
        self.table(session).land(self.rows, self._delivery, key, only_new_keys=True)

    def write(self, session: Session, delivery: Delivery) -> Delivery:
        """Writes the rows and dead letters, and returns the delivery with its counts and status."""
        valid, invalid = self.valid, self.invalid
        if valid + invalid != self.read:
            raise SetupError(
                f"{self.read:,} records came in, but {valid + invalid:,} were accounted for.",
                "Nothing was written. Please report this.",
            )
        delivery = replace(delivery, layout=self._layout, sheets=self._tally.sheets)
        delivery = replace(delivery, open_quote=self._open_quote, ends_line=self.ends_line)
        if valid and not self.halts:
            self.table(session).land(self.rows, delivery, self.feed.key_columns)
        else:
            prepare_table(session, delivery.name, self.feed.columns)
            delivery = replace(delivery, sample=replace(self._sample, valid=valid))
        if invalid:
            feed_letters.add(session, delivery, self._letters)
            delivery = replace(delivery, rules=self.feed.rules)
            if not self._has_records:
                delivery = replace(delivery, nothing_new=True)
        delivery = replace(delivery, invalid=invalid, open=invalid, last_line=self.last_line)
        return _halted(delivery) if self.halts else replace(delivery, valid=valid)


def _halted(delivery: Delivery) -> Delivery:
    """Returns the delivery as refused by `on_invalid: halt`."""
    records = "1 record is" if delivery.invalid == 1 else f"{delivery.invalid:,} records are"
    return replace(
        delivery,
        status="refused",
        cause=f"{records} invalid and on_invalid is halt, so nothing landed.",
        remedy=(
            "Read the dead letters, and send the corrected file again. Then dismiss any dead "
            "letters that stay open."
        ),
    )
