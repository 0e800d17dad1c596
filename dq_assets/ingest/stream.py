"""Ingests JSON Lines from a stream, in small committed batches.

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
from itertools import accumulate, pairwise
from typing import IO

from dq_assets.ingest.arrivals import failed_paths
from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.deliveries.ordering import place_last
from dq_assets.ingest.feeds import record_delivery
from dq_assets.ingest.formats.jsonl import parse_lines
from dq_assets.ingest.formats.records import CHUNK, MAX_RECORD
from dq_assets.ingest.splitter import RecordSplitter
from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import STDIN, Feed
from dq_assets.model.ingested import Ingested
from dq_assets.privacy import forgotten
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries, landing
from dq_assets.warehouse.letters import feed_letters

BATCH_LINES = 5000
BATCH_SECONDS = 1.0


class StreamWriter:
    """Writes one stream's batches. `hashes[0]` is always that of the line before a batch."""

    def __init__(self, feed: Feed, context: IngestContext) -> None:
        self._feed, self._name, self._context = feed, feed.inbox.name, context
        self._known_hashes: set[str] = set()  # of the earlier batch that this stream is repeating
        self._cut_batches: list[Delivery] = []  # repeated batches that ended in mid-line

    def ingest(self, stream: IO[bytes]) -> Iterator[Ingested]:
        """Yields a result for each batch, until the stream ends or a batch is refused."""
        warehouse, last_line, hashes = self._context.project.warehouse, 0, [""]
        for lines in _batches(stream):
            hashes = list(accumulate(lines, _chain_hash, initial=hashes[-1]))
            ingested = Ingested(self._name, STDIN, "known")
            with warehouse.transaction(self._name) as session:
                if (known := self._count_known(session, hashes)) < len(lines):
                    ingested = self._land(session, lines[known:], hashes[known:], last_line + known)
                    warehouse.commit_intake(session)
            if 0 < known < len(lines):
                note = f"Up to line {last_line + known:,} it repeats an earlier stream."
                ingested = replace(ingested, notes=(note,))
            yield ingested
            if ingested.outcome == "refused":
                return
            last_line += len(lines)

    def _count_known(self, session: Session, hashes: list[str]) -> int:
        """Returns how many of the batch's first lines an earlier stream has landed."""
        is_keyed = bool(self._feed.key)  # a key that returns to an earlier value must land again
        for count, (previous, current) in enumerate(pairwise(hashes)):
            if current not in self._known_hashes:
                batches = deliveries.landed_batches(session, self._name, previous, is_keyed)
                self._cut_batches += [batch for batch in batches if batch.cut]
                self._known_hashes = {h for b in batches for h in b.hashes.split()}
                if current not in self._known_hashes:
                    return count
        return len(hashes) - 1

    def _land(
        self, session: Session, lines: list[bytes], hashes: list[str], above: int
    ) -> Ingested:
        """Writes new lines, the first of which has `above` lines before it in the stream."""
        context, now = self._context, self._context.project.now()
        # Files can fail in other runs for as long as the stream is open.
        waiting = [*context.waiting, *failed_paths(context.project, self._name)]
        delivery = Delivery(self._name, STDIN, hashes[-1], 0, context.day_of(now), now, "landed")
        rehearsed_at = context.project.rehearsed_at()
        delivery = replace(delivery, hashes=" ".join(hashes[1:]), rehearsed_at=rehearsed_at)
        delivery = place_last(session, delivery, replace(context, waiting=waiting))
        for attempt in deliveries.failed_batches(session, self._name, hashes[0], delivery.day):
            if attempt.status == "refused" or attempt.digest in hashes[1:]:  # at the same lines
                feed_letters.close_delivery(session, attempt)
        texts = [line.decode("utf-8-sig", "surrogateescape") for line in lines]
        with ExitStack() as spools:
            records = RecordSplitter(
                self._feed, delivery, context, spools, forgotten.read(session, self._name)
            )
            records.add(parse_lines(texts, above + 1))
            delivery = records.write(session, delivery)
        if delivery.last_line == above + len(lines) and not lines[-1].endswith(b"\n"):
            delivery = replace(delivery, cut=len(lines[-1]))
        if not records.halts:
            self._retract_cut_line(session, lines[0], hashes[0])
        ingested = record_delivery(session, self._feed, delivery, after=hashes[0])
        return replace(ingested, left_out=records.left_out)

    def _retract_cut_line(self, session: Session, line: bytes, previous_hash: str) -> None:
        """Retracts the last line of an earlier stream, if that was this `line` cut short."""
        for batch in self._cut_batches:
            if _chain_hash(previous_hash, line[: batch.cut]) == batch.digest:
                landing.retract_lines(session, batch, after=batch.last_line - 1)
        self._cut_batches = []


def _chain_hash(previous: str, line: bytes) -> str:
    return hashlib.blake2b(previous.encode() + line.rstrip(b"\r\n"), digest_size=8).hexdigest()


def _batches(stream: IO[bytes]) -> Iterator[list[bytes]]:
    """Groups lines into batches, which end when full or `BATCH_SECONDS` after their first line."""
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
    """Queues each line, cut at the size limit, and then None or the error that ended the stream."""
    try:
        while line := stream.readline(4 * MAX_RECORD + 1):
            rest = line
            while rest and not rest.endswith(b"\n") and len(line) > 4 * MAX_RECORD:
                rest = stream.readline(CHUNK)
            lines.put(line)
        lines.put(None)
    except OSError as error:
        lines.put(error)
