"""Applies a feed's file to the earlier files of its name that it corrects.

Their dead letters resolve where the file has their counterparts. Without a key, their rows are
deleted too. With a key, the last record to arrive wins, so it is enough to give a fixed file the
place of its original.
"""

from dataclasses import replace
from functools import partial

from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries import corrections, fixed_files
from dq_assets.ingest.deliveries.counterparts import Counterparts
from dq_assets.ingest.deliveries.growth import Growth
from dq_assets.ingest.deliveries.ordering import earlier_attempt, in_place_of, moves_back_to
from dq_assets.ingest.formats.partitions import partition_values
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.feeds import Delivery
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries, landing
from dq_assets.warehouse.feeds.landing import HashedRecords, RepeatedLines
from dq_assets.warehouse.letters import dead_letters, feed_letters
from dq_assets.warehouse.letters.feed_letters import Letter


class Replacement:
    """The effect of one new file on earlier ones."""

    def __init__(self, file: IncomingFile, growth: Growth, records: RecordSplitter) -> None:
        self._incoming, delivery = file, file.delivery
        earlier = [d for d in file.earlier if d.shares_partition(delivery)]
        if attempt := earlier_attempt(file):  # it corrects what it would have then
            delivery = replace(delivery, file=attempt.sent_as, day=attempt.day)
            earlier = [d for d in earlier if d.received_at < attempt.received_at]
        if records.halts:
            earlier = [d for d in earlier if d.status != "landed"]
        self._file = file = replace(file, delivery=delivery, earlier=earlier)
        self._feed, self._growth, self._records = records.feed, growth, records
        # Rows that landed up to 0.4.0 lack the values of their folders.
        self._ignored = partition_values(file.folders, file.context.read_options(self._feed))
        # The lines that a grown file skips correct nothing.
        others = [d for d in earlier if not (growth.start and d.status == "landed")]
        failed = corrections.failed_versions(
            replace(file, earlier=others),
            lambda: (record for batch in file.batches(self._feed) for record in batch.records),
            lands=records.valid > 0 and not records.halts,
        )
        self._sampled = [d for d in failed if d.detail.get("sample")]
        # Files that were lost or unreadable have no records to compare, and are replaced whole.
        self.superseded = [d for d in failed if not d.detail.get("sample")]
        self.replaced = [*self.superseded]  # `apply` adds to these two, for the file's result
        self.notes: list[str] = []
        self._original: Delivery | None = None  # whose valid records a keyed file repeats

    def prepare(self, session: Session, delivery: Delivery) -> Delivery:
        """Gives a fixed file its original's place, and takes back lines read half written."""
        if self._feed.key and (original := self._find_original(session)):
            delivery = in_place_of(original, delivery)
            self.notes += [] if self._records.halts else [fixed_files.KEEPS_PLACE]
        for cut in () if self._records.halts else self._growth.cut:
            landing.retract_lines(session, cut, after=self._growth.known_lines)
        return delivery

    def _find_original(self, session: Session) -> Delivery | None:
        """Returns an overtaken delivery that the file completes, or is a fixed copy of."""
        file, start = self._file, self._growth.start
        unread = [d for d in self.superseded if d.status != "missing"]
        cut = [
            d
            for d in ([start] if start else self._sampled)
            if "cut_off" in d.detail and file.content.starts_with(d.size, d.digest)
        ]
        is_overtaken = partial(moves_back_to, session, self._incoming)
        if completed := next(filter(is_overtaken, [*unread, *cut]), None):
            return completed
        if not start:
            self._original = fixed_files.find_original(
                session, file, self._records, self._ignored, is_overtaken
            )
        return self._original

    def apply(self, session: Session, delivery: Delivery) -> Delivery:
        """Resolves letters and deletes rows, once the new records have landed as `delivery`."""
        corrected, repeats = self._find_corrected(session)
        files = [(d, self._letters_of(session, d)) for d in corrected if d not in self.superseded]
        letters = [letter for _, of_file in files for letter in of_file]
        invalid, lines = self._records.invalid_lines, self._counterpart_lines(letters, repeats)
        # A replayed row stays if its counterpart is still invalid, and that needs no second replay.
        replayed = (letter.id for letter in letters if letter.status == "replayed")
        kept = {id_ for id_ in replayed if lines.get(id_) in invalid}
        needless = [dead_letters.letter_id(*delivery.identity, str(lines[id_])) for id_ in kept]
        resolved = lines.keys() - kept
        feed_letters.resolve(session, [*resolved, *dead_letters.stored_ids(session, needless)])
        for old, of_file in files:
            self._update_counts(session, old, of_file, resolved, delivery)
        if files and not self._feed.key:
            landing.delete_rows(session, delivery.name, [old for old, _ in files])
            unchanged = sum(letter_id is None for letter_id in repeats.values())
            still_invalid = invalid.intersection(lines.values())
            if unchanged + len(still_invalid) == self._records.read:
                delivery = delivery.with_detail(nothing_new=True)
        return self._for_its_fix(session, replace(delivery, open=delivery.open - len(kept)))

    def _for_its_fix(self, session: Session, delivery: Delivery) -> Delivery:
        """Adds to a delivery what a later file needs to be recognized as its fix."""
        records = self._records
        is_unended = records.ends_line is False and self._file.expects_line_break()
        if is_unended and delivery.last_line in records.invalid_lines:
            delivery = delivery.with_detail(cut_off=True)
        if self._feed.key and records.invalid and not self._growth.start:
            delivery = delivery.with_detail(checksum=fixed_files.checksum(session, records))
        return delivery

    def _find_corrected(self, session: Session) -> tuple[list[Delivery], RepeatedLines]:
        """Returns the corrected files and, without a key, the lines that repeat their rows."""
        if self._feed.key:
            halted = [d for d in self._sampled if d.status != "landed"]
            files = [*halted, *corrections.with_open_letters(self._file)]
            if self._original and self._original not in files:
                files.append(self._original)
            return files, {}
        files = [*corrections.partly_corrected(self._sampled, self._file.earlier), *self._sampled]
        versions = corrections.landed_versions(self._file, self._growth.start)
        if not (versions or files):
            return [], {}
        ignored = self._feed.column_names(self._ignored)
        hashed = HashedRecords(self._records.table(session), self._records.rows, ignored)
        files += [d for d in next(filter(hashed.include_all_of, versions), []) if d not in files]
        return files, hashed.repeated_lines(files) if files else {}

    def _letters_of(self, session: Session, old: Delivery) -> list[Letter]:
        letters = feed_letters.of_delivery(session, old) if old.invalid else []
        return [letter for letter in letters if letter.status == "open" or not self._feed.key]

    def _counterpart_lines(self, letters: list[Letter], repeats: RepeatedLines) -> dict[str, int]:
        """Returns, by letter id, the new file's line with that letter's record."""
        lines = {letter_id: line for line, letter_id in repeats.items() if letter_id}
        if wanted := [letter for letter in letters if letter.id not in lines]:
            index = Counterparts(wanted, self._records.validator, self._ignored)
            new = (b.within(self._growth.known_lines) for b in self._file.batches(self._feed))
            lines |= index.find(new, repeats)
        return lines

    def _update_counts(
        self,
        session: Session,
        old: Delivery,
        letters: list[Letter],
        resolved: set[str],
        new: Delivery,
    ) -> None:
        """Brings a corrected file's counts up to date, and notes what became of it."""
        fixed = sum(letter.id in resolved for letter in letters)
        left = sum(letter.status == "open" and letter.id not in resolved for letter in letters)
        label = f"{old.file} of {old.day}"
        # A halted file may also be fixed by deleting its invalid records, and adding none.
        is_trimmed = (old.status == "refused" and old in self._sampled) and (
            self._records.read <= old.detail["sample"].get("valid", 0) + fixed
        )
        is_repeated = not self._feed.key or (old == self._original and old.status == "landed")
        keeps_rows = old.status == "landed" and not is_repeated
        if is_trimmed or (fixed == len(letters) and not keeps_rows):
            feed_letters.close_delivery(session, old)
            self.replaced.append(old)
        elif not is_repeated:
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
