"""Applies a feed's file to the earlier files of its name that it corrects.

Their dead letters resolve where the file has their counterparts. Without a key, their rows are
taken back too. With one, no row is touched here: the last record to arrive wins its key.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace

from dq_assets.ingest import corrections
from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.counterparts import Counterparts
from dq_assets.ingest.formats.content import Content
from dq_assets.ingest.formats.partitions import partition_values
from dq_assets.ingest.formats.records import Batch
from dq_assets.ingest.growth import Growth
from dq_assets.ingest.ordering import former_of, sent_as
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.feeds import Delivery, Feed
from dq_assets.warehouse import Session, dead_letters, deliveries, feed_letters
from dq_assets.warehouse.feed_letters import Letter
from dq_assets.warehouse.landing import Landing


class Replacement:
    """Call `compare` before the file's records are written, and `write` after."""

    def __init__(
        self,
        feed: Feed,
        delivery: Delivery,
        content: Content,
        earlier: Sequence[Delivery],
        growth: Growth,
        sorter: RecordSplitter,
        batches: Callable[[], Iterator[Batch]],
        dock: IngestContext,
    ) -> None:
        if former := former_of(delivery, earlier):  # it corrects what it would have then
            delivery = replace(delivery, file=sent_as(former), day=former.day)
            earlier = [d for d in earlier if d.received_at < former.received_at]
        if sorter.halts:
            earlier = [d for d in earlier if d.status != "landed"]
        self._feed, self._delivery, self._earlier = feed, delivery, earlier
        self._growth, self._sorter, self._batches, self._dock = growth, sorter, batches, dock
        # Rows that landed up to 0.4.0 lack the values of their folders.
        self._ignored = partition_values(delivery.file, dock.guide(feed))
        # The lines that a grown file skips mend nothing.
        others = [d for d in earlier if not (growth.start and d.status == "landed")]
        lands = sorter.valid > 0 and not sorter.halts
        mended = corrections.mended_by(delivery, content, others, lands, self._has_sample)
        # Files that were lost or could not be read end as a whole: they have nothing to compare.
        self.ended = [d for d in mended if not d.detail.get("sample")]
        self._mended = [d for d in mended if d.detail.get("sample")]
        self._letters: list[tuple[Delivery, list[Letter]]] = []  # of each file that it corrects
        self._found: dict[str, int] = {}  # the line of each letter's counterpart
        self._repeated = 0  # of its lines, those that an earlier file has landed
        self.replaced = [*self.ended]
        self.notes: list[str] = []

    def _has_sample(self, sample: corrections.Sample) -> bool:
        records = (record for batch in self._batches() for record in batch.records)
        return corrections.is_among(sample, records)

    def compare(self, session: Session) -> None:
        """Finds the files that this one corrects, and the counterparts of their letters."""
        feed, repeats = self._feed, dict[int, str | None]()
        if feed.key:
            files = [d for d in self._mended if d.status != "landed"]
            files += corrections.with_open_letters(self._delivery, self._earlier)
        else:
            files, repeats = self._repeated_files(session)
        for old in (d for d in files if d not in self.ended):
            own = feed_letters.of_delivery(session, old) if old.invalid else []
            self._letters.append((old, [x for x in own if x.status == "open" or not feed.key]))
        self._found = {letter: line for line, letter in repeats.items() if letter}
        self._repeated = len(repeats) - len(self._found)
        if wanted := [x for _, own in self._letters for x in own if x.id not in self._found]:
            counterparts = Counterparts(wanted, feed.key, self._dock.validator(feed), self._ignored)
            new = (batch.within(self._growth.known, sys.maxsize) for batch in self._batches())
            self._found |= counterparts.find(new, taken=repeats)

    def _repeated_files(self, session: Session) -> tuple[list[Delivery], dict[int, str | None]]:
        """Without a key: the files that it corrects, and the lines that repeat their rows."""
        earlier = self._earlier
        files = [*corrections.corrected_by(self._mended, earlier), *self._mended]
        versions = corrections.versions_before(self._delivery, earlier, self._growth.start)
        if not (versions or files):
            return [], {}
        landing = self._sorter.stage(session)
        landing.hash_records("_dq_records", self._ignored)
        files += [d for d in next(filter(landing.is_repeated, versions), []) if d not in files]
        return files, landing.repeats(files) if files else {}

    def write(self, session: Session, delivery: Delivery) -> Delivery:
        """Resolves letters and takes rows back. Gives the delivery, as that leaves it."""
        invalid = self._sorter.invalid_lines
        # A replayed row stays if its counterpart is still invalid, and that needs no second replay.
        letters = (x for _, own in self._letters for x in own if x.status == "replayed")
        kept = {x.id: line for x in letters if (line := self._found.get(x.id, 0)) in invalid}
        needless = [dead_letters.letter_id(*delivery.identity, str(n)) for n in kept.values()]
        resolved = self._found.keys() - kept.keys()
        feed_letters.resolve(session, [*resolved, *needless])
        for old, own in self._letters:
            self._close(session, old, own, resolved, delivery)
        if self._letters and not self._feed.key:
            landing = Landing(session, delivery.name, self._feed.columns)
            landing.take_back([old for old, _ in self._letters])
            still_invalid = invalid.intersection(self._found.values())
            if self._repeated + len(still_invalid) == delivery.valid + delivery.invalid:
                delivery = delivery.noting(nothing_new=True)
        return replace(delivery, open=delivery.open - len(kept))

    def _close(
        self,
        session: Session,
        old: Delivery,
        own: list[Letter],
        resolved: AbstractSet[str],
        new: Delivery,
    ) -> None:
        """Brings an earlier file's counts up to date, and notes what became of it."""
        count = sum(letter.id in resolved for letter in own)
        left = sum(x.status == "open" and x.id not in resolved for x in own)
        named = f"{old.file} of {old.day}"
        # A halted file may also be mended by deleting its invalid records, and adding none.
        is_trimmed = (old.status == "refused" and old in self._mended) and (
            new.valid + new.invalid <= old.detail["sample"].get("valid", 0) + count
        )
        if is_trimmed or (count == len(own) and not (self._feed.key and old.status == "landed")):
            dead_letters.resolve_delivery(session, old)
            deliveries.clear(session, old)
            self.replaced.append(old)
        elif self._feed.key:
            deliveries.record(session, replace(old, open=left))
            if count:
                self.notes.append(f"It resolves {_letters(count)} of {named}.")
        else:
            replaced = old.detail.get("records_replaced", 0) + old.valid + count
            rest = replace(old, valid=0, invalid=old.invalid - count, open=left)
            by = new.received_at.isoformat()
            deliveries.record(session, rest.noting(corrected_by=by, records_replaced=replaced))
            if count or "corrected_by" not in old.detail:
                self.replaced.append(old)
            if left:
                self.notes.append(f"It leaves {_letters(left)} of {named} open.")


def _letters(count: int) -> str:
    return "1 dead letter" if count == 1 else f"{count:,} dead letters"
