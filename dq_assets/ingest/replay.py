"""Replays mended dead letters through the same validation, into their original day and place."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from dq_assets.errors import UnreadableError
from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.formats import ReadOptions
from dq_assets.ingest.formats.delimited import read_mended, respell
from dq_assets.ingest.formats.jsonl import parse_record
from dq_assets.ingest.formats.partitions import partition_values, with_values
from dq_assets.ingest.splitter import staged_schema
from dq_assets.model.feeds import Delivery, Feed, Replayed
from dq_assets.warehouse import Session
from dq_assets.warehouse.landing import AS_REPLAYED, Landing


@dataclass(frozen=True)
class FixedRecord:
    """An open dead letter, with the text that should take its place."""

    id: str
    raw: str
    delivery: Delivery


def replay_records(
    session: Session, feed: Feed, mended: list[FixedRecord], dock: IngestContext, dry_run: bool
) -> Iterator[Replayed]:
    name, guide = feed.inbox.name, dock.guide(feed)
    ids, records = [], []
    for one in mended:
        try:
            record = _read(one.raw, one.delivery.detail.get("layout", {}), guide)
            records.append(with_values(record, partition_values(one.delivery.file, guide)))
            ids.append(one.id)
        except (ValueError, UnreadableError) as error:
            yield Replayed(one.id, name, "invalid", (str(error),))
    validator = dock.validator(feed)
    verdict = validator.judge(records)
    valid = [ids[position] for position in verdict.valid]
    if valid and not dry_run:
        landing = Landing(session, name, feed.columns)
        landing.prepare(verdict.columns[-1].null_count < len(valid))
        schema = staged_schema(validator, pa.field("letter", pa.string()))
        session.stage("_dq_records", pa.table([valid, *verdict.columns], schema=schema))
        landing.land(landing.with_letters("_dq_records"), AS_REPLAYED, feed.key, dock.clock())
    yield from (Replayed(id_, name, "replayed") for id_ in valid)
    for position, (_, errors) in verdict.invalid.items():
        yield Replayed(ids[position], name, "invalid", tuple(errors))


def _read(raw: str, layout: Mapping[str, Any], guide: ReadOptions) -> Any:
    """JSON, or else a line in the layout of the CSV file that it came from."""
    if not layout:
        return parse_record(raw)
    if raw.lstrip().startswith("{"):
        return respell(parse_record(raw), layout, guide)
    if not layout["delimiter"]:
        return parse_record(raw)
    batch = read_mended(raw, layout, guide)
    if batch.unreadable or len(batch.records) != 1:
        raise ValueError(batch.unreadable[0].error if batch.unreadable else "it is not one row")
    return batch.records[0]
