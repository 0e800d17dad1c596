"""Loads the rows that somebody added to a sheet. Each is loaded once, however often it is sent.

A sheet's delivery keeps a keyed hash of each added row. It also lists the deliveries whose dead
letters the sheet had. A later sheet for any of those deliveries counts as a new version of the
first sheet, so the rows that it repeats are skipped. For any other sheet dq cannot tell, so a
repeated row becomes a dead letter.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from dq_assets.batches.columns import json_text
from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries.corrections import record_hash
from dq_assets.ingest.deliveries.counterparts import Counterparts
from dq_assets.ingest.deliveries.ordering import place
from dq_assets.ingest.feeds import record_delivery
from dq_assets.ingest.formats.cell_parser import format_cell
from dq_assets.ingest.formats.partitions import with_values
from dq_assets.ingest.formats.records import Batch, Unreadable, storable
from dq_assets.ingest.replay import FORGOTTEN
from dq_assets.ingest.sheets.mending import Mending, Misfit
from dq_assets.ingest.sheets.reader import SheetRow
from dq_assets.ingest.sheets.records import RowError
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import Feed
from dq_assets.model.ingested import Replayed
from dq_assets.model.lines import origin_of
from dq_assets.outputs.sheets.cells import ERRORS, LETTER
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters import dead_letters, feed_letters

_KNOWN = "an earlier version of the sheet has already added this row."
_ADDED_BEFORE = "another sheet has added an equal row. To add it again, send it in an ordinary file"


def land(
    session: Session, feed: Feed, file: IncomingFile, mending: Mending, misfits: Sequence[Misfit]
) -> list[Replayed]:
    """Lands the added rows, makes dead letters of the `misfits`, and records the delivery.

    It is never the day's delivery, and never a snapshot.
    """
    name, mends = feed.inbox.name, sorted(mending.deliveries)
    batch = _batch(feed, file, mending, misfits)
    hashes = _hashes(session, batch)
    sheets = deliveries.sheets(session, name)
    versions = [d for d in sheets if not (mends and d.mends and {*mends}.isdisjoint(d.mends))]
    earlier = {hash_ for d in versions if d.status == "landed" for hash_ in d.added}
    known = {line for line, hash_ in hashes.items() if hash_ in earlier}
    known |= _resolve_mended(session, feed, file, batch, known, versions)
    new = batch.without(known)
    pairs = dict(zip(new.lines, new.records, strict=True))
    erased = {line for line, record in pairs.items() if file.forgotten.has(record)}
    in_any = {hash_ for d in sheets if d.status == "landed" for hash_ in d.added}
    in_doubt = [line for line in pairs if hashes[line] in in_any and line not in erased]
    new = new.without({*in_doubt})
    new.unreadable = [bad for bad in batch.unreadable if bad.line not in known]
    new.unreadable += [Unreadable(n, json_text(pairs[n]), _ADDED_BEFORE) for n in in_doubt]
    added = [hash_ for line, hash_ in hashes.items() if line not in erased]
    delivery = replace(file.delivery, nothing_new=True, is_sheet=True, mends=mends, added=added)
    delivery = _write(session, feed, file, delivery, new)
    for old in sheets:
        is_again = old.file == delivery.file and old.received_at != delivery.received_at
        if is_again and old.status == "refused":
            feed_letters.close_delivery(session, old)
    letters = {x.line: x for x in feed_letters.of_delivery(session, delivery, ["open"])}

    def result(line: int) -> Replayed:
        origin = origin_of(delivery.file, line, batch.sheets)
        if letter := letters.get(line):
            return Replayed(letter.id, name, "invalid", tuple(letter.errors), origin)
        if line in known:
            return Replayed("", name, "skipped", (_KNOWN,), origin)
        if line in erased or delivery.status == "refused":
            why = FORGOTTEN if line in erased else delivery.cause
            return Replayed("", name, "refused", (why,), origin)
        return Replayed("", name, "added", (), origin)

    return list(map(result, sorted(hashes)))


def _batch(feed: Feed, file: IncomingFile, mending: Mending, misfits: Sequence[Misfit]) -> Batch:
    reader, values = mending.reader(feed.inbox.name), file.folder_values(feed)
    lines, records, unreadable = [], [], []
    for row in mending.added:
        try:
            records.append(with_values(reader.added(row), values))
            lines.append(row.line)
        except RowError as error:
            unreadable.append(Unreadable(row.line, _cells_of(row), "; ".join(error.args)))
    for misfit in misfits:
        row = misfit.row
        try:  # as a record, so that the letter resolves once the row comes without its id
            is_record = not (row.problem or misfit.is_foreign)
            raw = json_text(reader.added(row)) if is_record else _cells_of(row)
        except RowError:
            raw = _cells_of(row)
        unreadable.append(
            Unreadable(row.line, row.letter if misfit.is_foreign else raw, misfit.why)
        )
    return Batch(lines, records, unreadable=unreadable, sheets=mending.sheet.tabs)


def _cells_of(row: SheetRow) -> str:
    if row.problem:
        return storable(row.cells[0])
    cells = zip(row.header, map(format_cell, row.cells), strict=True)
    return json_text({name: cell for name, cell in cells if cell and name not in (LETTER, ERRORS)})


def _hashes(session: Session, batch: Batch) -> dict[int, str]:
    """Returns each row's hash by its line. Equal rows of one sheet are told apart by their turn."""
    contents: dict[int, object] = dict(
        zip(batch.lines, map(_comparable, batch.records), strict=True)
    )
    contents |= {bad.line: bad.raw for bad in batch.unreadable}
    turns, plain = Counter[str](), []
    for hash_ in map(record_hash, contents.values()):
        turns[hash_] += 1
        plain.append(f"{hash_} {turns[hash_]}")
    return dict(zip(contents, dead_letters.stored_ids(session, plain), strict=True))


def _comparable(record: dict[str, Any]) -> dict[str, Any]:
    """A spreadsheet may save 5.0 as 5, and somebody may add or delete an empty column."""
    filled = ((name, value) for name, value in record.items() if value not in (None, ""))
    return {name: int(v) if type(v) is float and v.is_integer() else v for name, v in filled}


def _resolve_mended(
    session: Session,
    feed: Feed,
    file: IncomingFile,
    batch: Batch,
    known: set[int],
    versions: Sequence[Delivery],
) -> set[int]:
    """Resolves the letters of rows that were added invalid, and that this sheet has mended.

    Returns the lines that must not land, since such a letter was replayed in the meantime.
    """
    statuses = ["open"] if feed.key else ["open", "replayed"]
    landed = (d for d in versions if d.status == "landed")
    letters = [x for d in landed for x in feed_letters.of_delivery(session, d, statuses)]
    if not letters:
        return set()
    index = Counterparts(letters, file.context.validator(feed), file.folder_values(feed))
    records = replace(batch, unreadable=[])
    # A row that is as it was comes first, so that no other row is taken for its fix.
    in_order = [records.without({*batch.lines} - known), records.without(known)]
    lines = {id_: line for id_, line in index.find(in_order, ()).items() if line not in known}
    mended = [letter for letter in letters if letter.id in lines]
    feed_letters.resolve(session, [letter.id for letter in mended if letter.status == "open"])
    deliveries.recount(session, feed.inbox.name)
    return {lines[letter.id] for letter in mended if letter.status == "replayed"}


def _write(
    session: Session, feed: Feed, file: IncomingFile, delivery: Delivery, new: Batch
) -> Delivery:
    with ExitStack() as spools:
        records = RecordSplitter(feed, delivery, file.context, spools, file.forgotten)
        if records.add(new):
            delivery = records.write(session, place(session, delivery, file))
            record_delivery(session, feed, delivery)
            return delivery
    same = [d.status for d in file.earlier if d.has_content_of(delivery)]
    if not same or {"refused", "missing"} & {*same}:  # so that it is not read at each poll
        repeated = replace(delivery, status="repeated", mends=(), added=())
        delivery = place(session, repeated, file)
        deliveries.record(session, delivery)
        dead_letters.resolve_unclaimed(session, delivery.digest)
    return delivery
