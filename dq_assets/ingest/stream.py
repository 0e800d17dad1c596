"""Takes JSON Lines from a stream, in small committed batches.

A stream is known by its content, like a file: each line has a hash of itself and all before it, so
a stream that is sent again after a crash is skipped up to its first new line.
"""

import hashlib
import queue
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import pairwise
from typing import IO

from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.feeds import commit, halt_error, refused_for
from dq_assets.ingest.formats.jsonl import parse_lines
from dq_assets.ingest.formats.records import CHUNK, MAX_RECORD
from dq_assets.ingest.ordering import next_place
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.feeds import STDIN, Delivery, Feed, Ingested
from dq_assets.warehouse import Session, dead_letters, deliveries, losses
from dq_assets.warehouse.landing import Landing

BATCH_LINES = 5000
BATCH_SECONDS = 1.0

_HASH = 16  # characters
# When the latest stream began, or the latest file landed.
_LATEST_START = (
    "SELECT max(received_at) FROM _dq.deliveries "
    "WHERE name = $1 AND (after = '' OR (after IS NULL AND valid > 0))"
)


def take_stream(feed: Feed, stream: IO[bytes], dock: IngestContext) -> Iterator[Ingested]:
    taker = _Taker(feed, dock)
    for lines in _batches(stream):
        yield (ingested := taker.take(lines))
        if ingested.outcome == "refused":
            return


class _Taker:
    def __init__(self, feed: Feed, dock: IngestContext) -> None:
        self._feed = feed
        self._dock = dock
        self._validator = dock.validator(feed)
        self._line = 0
        self._chain = ""
        self._known: set[str] = set()  # the hashes of the earlier batch that we are repeating
        self._cut: list[Delivery] = []  # those of such batches that ended in mid-line

    def take(self, lines: list[bytes]) -> Ingested:
        hashes = [self._chain]
        for line in lines:
            hashes.append(_linked(hashes[-1], line))
        with self._dock.warehouse.transaction(self._feed.inbox.name) as session:
            seen = self._repeated(session, hashes)
            ingested = Ingested(self._feed.inbox.name, STDIN, "known")
            if seen < len(lines):
                ingested = self._land(session, lines[seen:], hashes[seen:], self._line + seen)
                notes = (f"Up to line {self._line + seen:,} it repeats an earlier stream.",)
                ingested = replace(ingested, notes=notes if seen else ())
        self._line, self._chain = self._line + len(lines), hashes[-1]
        return ingested

    def _repeated(self, session: Session, hashes: list[str]) -> int:
        for seen, (before, own) in enumerate(pairwise(hashes)):
            if own not in self._known:
                condition = "name = $1 AND after = $2 AND status = 'landed'"
                if self._feed.key:  # on, off and on again must end as on
                    condition += f" AND received_at >= ({_LATEST_START})"
                following = deliveries.select(session, condition, self._feed.inbox.name, before)
                self._cut += [batch for batch in following if batch.detail.get("cut")]
                self._known = {h for batch in following for h in batch.detail["hashes"].split()}
                if own not in self._known:
                    return seen
        return len(hashes) - 1

    def _land(
        self, session: Session, lines: list[bytes], hashes: list[str], above: int
    ) -> Ingested:
        feed, dock, name = self._feed, self._dock, self._feed.inbox.name
        now = dock.clock()
        day, detail = now.astimezone(dock.zone).date(), {"hashes": " ".join(hashes[1:])}
        delivery = Delivery(name, STDIN, hashes[-1], 0, day, now, "landed", detail=detail)
        delivery = next_place(session, delivery, dock)
        self._end_earlier_attempts(session, delivery, hashes)
        texts = [line.decode("utf-8-sig", "surrogateescape") for line in lines]
        with ExitStack() as spools:
            sorter = RecordSplitter(feed, self._validator, delivery, dock, spools)
            dock.on_records(name, sorter.take(parse_lines(texts, above + 1)))
            delivery = sorter.write(session, delivery)
        if delivery.last_line == above + len(lines) and not lines[-1].endswith(b"\n"):
            delivery = replace(delivery, detail={**delivery.detail, "cut": len(lines[-1])})
        if sorter.halts:
            delivery = refused_for(delivery, halt_error(delivery.invalid))
        else:
            self._retract_start_of(session, lines[0], hashes[0])
        return commit(session, feed, delivery, dock, after=hashes[0])

    @staticmethod
    def _end_earlier_attempts(session: Session, batch: Delivery, hashes: list[str]) -> None:
        """Closes the trouble of the same lines, if they were halted today or are missing."""
        halted = "name = $1 AND after = $2 AND day = $3 AND status = 'refused'"
        for refused in deliveries.select(session, halted, batch.name, hashes[0], batch.day):
            dead_letters.resolve_delivery(session, refused)
            deliveries.clear(session, refused)
        missing = f"name = $1 AND file = '{STDIN}' AND status = 'missing'"
        for lost in deliveries.select(session, missing, batch.name):
            if lost.digest in hashes[1:]:
                losses.delete_letter(session, lost)
                deliveries.clear(session, lost)

    def _retract_start_of(self, session: Session, line: bytes, before: str) -> None:
        """Takes back the last line of an earlier stream, if that was this one cut short."""
        name, batches, self._cut = self._feed.inbox.name, self._cut, []
        for batch in batches:
            if _linked(before, line[: batch.detail["cut"]]) == batch.digest:
                Landing(session, name, self._feed.columns).retract(batch, batch.last_line - 1)
                deliveries.recount(session, name)


def _linked(before: str, line: bytes) -> str:
    linked = before.encode() + line.rstrip(b"\r\n")
    return hashlib.blake2b(linked, digest_size=_HASH // 2).hexdigest()


def _batches(stream: IO[bytes]) -> Iterator[list[bytes]]:
    """A batch ends when it is full, or when its first line has waited long enough."""
    lines: queue.Queue[bytes | Exception | None] = queue.Queue(BATCH_LINES)
    threading.Thread(target=_read, args=(stream, lines), daemon=True).start()
    batch: list[bytes] = []
    size, deadline = 0, 0.0
    while True:
        line: bytes | Exception | None = b""
        with suppress(queue.Empty):
            line = lines.get(timeout=max(deadline - time.monotonic(), 0) if batch else None)
        if isinstance(line, Exception):
            raise line
        if line:
            deadline = deadline if batch else time.monotonic() + BATCH_SECONDS
            batch.append(line)
            size += len(line)
        if batch and (not line or len(batch) >= BATCH_LINES or size >= 4 * CHUNK):
            yield batch
            batch, size = [], 0
        if line is None:
            return


def _read(stream: IO[bytes], lines: "queue.Queue[bytes | Exception | None]") -> None:
    try:
        while line := stream.readline(4 * MAX_RECORD + 1):
            rest = line
            while rest and not rest.endswith(b"\n") and len(line) > 4 * MAX_RECORD:
                rest = stream.readline(CHUNK)
            lines.put(line)
        lines.put(None)
    except OSError as error:
        lines.put(error)
