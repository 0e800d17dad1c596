"""Applies a feed's file to the earlier files of its name that it corrects.

Their dead letters resolve where the file has their counterparts. Without a key, their rows are
deleted too. With a key, no row is touched here, since the last record to arrive wins anyway.
"""

import sys
from collections.abc import Callable, Iterator
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, replace

from dq_assets.ingest import corrections
from dq_assets.ingest.context import IncomingFile, IngestContext
from dq_assets.ingest.counterparts import Counterparts
from dq_assets.ingest.formats.partitions import partition_values
from dq_assets.ingest.formats.records import Batch
from dq_assets.ingest.growth import Growth
from dq_assets.ingest.ordering import earlier_attempt, sent_as
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.feeds import Delivery, Feed
from dq_assets.warehouse import Session, dead_letters, deliveries, feed_letters, landing
from dq_assets.warehouse.feed_letters import Letter


@dataclass(frozen=True)
class Matches:
    """What a new file has in common with the earlier files that it corrects."""

    files: list[tuple[Delivery, list[Letter]]]  # each corrected file, with its dead letters
    counterparts: dict[str, int]  # by letter id, the new file's line with that record
    repeated: int  # how many of the new file's lines had landed as they are


class Replacement:
    """The effect of one new file on earlier ones. `batches` reads the new file again."""

    def __init__(
        self,
        feed: Feed,
        file: IncomingFile,
        growth: Growth,
        records: RecordSplitter,
        batches: Callable[[], Iterator[Batch]],
        context: IngestContext,
    ) -> None:
        delivery = file.delivery
        earlier = [d for d in file.earlier if d.shares_partition(delivery)]
        if attempt := earlier_attempt(delivery, earlier):  # it corrects what it would have then
            delivery = replace(delivery, file=sent_as(attempt), day=attempt.day)
            earlier = [d for d in earlier if d.received_at < attempt.received_at]
        if records.halts:
            earlier = [d for d in earlier if d.status != "landed"]
        self._feed, self._delivery, self._earlier = feed, delivery, earlier
        self._growth, self._records = growth, records
        self._batches, self._context = batches, context
        # Rows that landed up to 0.4.0 lack the values of their folders.
        self._ignored = partition_values(delivery.file, context.read_options(feed))
        # The lines that a grown file skips correct nothing.
        others = [d for d in earlier if not (growth.start and d.status == "landed")]
        lands = records.valid > 0 and not records.halts
        failed = corrections.failed_versions(delivery, file.content, others, lands, self._contains)
        self._sampled = [d for d in failed if d.detail.get("sample")]
        # Files that were lost or unreadable have no records to compare, and are replaced whole.
        self.superseded = [d for d in failed if not d.detail.get("sample")]
        self.replaced = [*self.superseded]  # `apply` adds to these two, for the file's result
        self.notes: list[str] = []

    def _contains(self, sample: corrections.Sample) -> bool:
        records = (record for batch in self._batches() for record in batch.records)
        return corrections.contains_sample(sample, records)

    def match(self, session: Session) -> Matches:
        """Finds the corrected files and their letters' counterparts, before the records land."""
        feed, repeats, files = self._feed, dict[int, str | None](), []
        if feed.key:
            corrected = [d for d in self._sampled if d.status != "landed"]
            corrected += corrections.with_open_letters(self._delivery, self._earlier)
        else:
            corrected, repeats = self._match_rows(session)
        for old in (d for d in corrected if d not in self.superseded):
            letters = feed_letters.of_delivery(session, old) if old.invalid else []
            if feed.key:
                letters = [letter for letter in letters if letter.status == "open"]
            files.append((old, letters))
        lines = {letter_id: line for line, letter_id in repeats.items() if letter_id}
        repeated = len(repeats) - len(lines)
        wanted = [letter for _, letters in files for letter in letters if letter.id not in lines]
        if wanted:
            validator = self._context.validator(feed)
            new = (batch.within(self._growth.known_lines, sys.maxsize) for batch in self._batches())
            lines |= Counterparts(wanted, feed.key, validator, self._ignored).find(new, repeats)
        return Matches(files, lines, repeated)

    def _match_rows(self, session: Session) -> tuple[list[Delivery], dict[int, str | None]]:
        """Returns a keyless feed's corrected files, and the lines that repeat their rows."""
        files = [*corrections.partly_corrected(self._sampled, self._earlier), *self._sampled]
        versions = corrections.landed_versions(self._delivery, self._earlier, self._growth.start)
        if not (versions or files):
            return [], {}
        hashed = self._records.table(session).hash_records(self._records.rows, self._ignored)
        files += [d for d in next(filter(hashed.include_all_of, versions), []) if d not in files]
        return files, hashed.repeated_lines(files) if files else {}

    def apply(self, session: Session, matches: Matches, delivery: Delivery) -> Delivery:
        """Resolves letters and deletes rows, once the new records have landed as `delivery`."""
        invalid, lines = self._records.invalid_lines, matches.counterparts
        # A replayed row stays if its counterpart is still invalid, and that needs no second replay.
        kept = {
            letter.id
            for _, letters in matches.files
            for letter in letters
            if letter.status == "replayed" and lines.get(letter.id) in invalid
        }
        needless = [dead_letters.letter_id(*delivery.identity, str(lines[id_])) for id_ in kept]
        resolved = lines.keys() - kept
        feed_letters.resolve(session, [*resolved, *needless])
        for old, letters in matches.files:
            self._update_counts(session, old, letters, resolved, delivery)
        if matches.files and not self._feed.key:
            landing.delete_rows(session, delivery.name, [old for old, _ in matches.files])
            still_invalid = invalid.intersection(lines.values())
            if matches.repeated + len(still_invalid) == delivery.valid + delivery.invalid:
                delivery = delivery.with_detail(nothing_new=True)
        return replace(delivery, open=delivery.open - len(kept))

    def _update_counts(
        self,
        session: Session,
        old: Delivery,
        letters: list[Letter],
        resolved: AbstractSet[str],
        new: Delivery,
    ) -> None:
        """Brings a corrected file's counts up to date, and notes what became of it."""
        fixed = sum(letter.id in resolved for letter in letters)
        left = sum(letter.status == "open" and letter.id not in resolved for letter in letters)
        label = f"{old.file} of {old.day}"
        # A halted file may also be fixed by deleting its invalid records, and adding none.
        is_trimmed = (old.status == "refused" and old in self._sampled) and (
            new.valid + new.invalid <= old.detail["sample"].get("valid", 0) + fixed
        )
        keeps_rows = self._feed.key and old.status == "landed"
        if is_trimmed or (fixed == len(letters) and not keeps_rows):
            feed_letters.close_delivery(session, old)
            self.replaced.append(old)
        elif self._feed.key:
            deliveries.record(session, replace(old, open=left))
            if fixed:
                self.notes.append(f"It resolves {_letters(fixed)} of {label}.")
        else:
            rest = replace(old, valid=0, invalid=old.invalid - fixed, open=left).with_detail(
                corrected_by=new.received_at.isoformat(),
                records_replaced=old.detail.get("records_replaced", 0) + old.valid + fixed,
            )
            deliveries.record(session, rest)
            if fixed or "corrected_by" not in old.detail:
                self.replaced.append(old)
            if left:
                self.notes.append(f"It leaves {_letters(left)} of {label} open.")


def _letters(count: int) -> str:
    return "1 dead letter" if count == 1 else f"{count:,} dead letters"
