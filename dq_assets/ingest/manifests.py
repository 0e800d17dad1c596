"""Takes one manifest: all of it lands, or it becomes one dead letter."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import pyarrow as pa

from dq_assets.batches.columns import json_text
from dq_assets.errors import UnreadableError
from dq_assets.ingest.context import IngestContext, post_whole
from dq_assets.ingest.corrections import is_among, mended_by
from dq_assets.ingest.envelope import digest_of
from dq_assets.ingest.feeds import notes_of
from dq_assets.ingest.formats.content import content_of, open_text, raw_of, unreadable_as
from dq_assets.ingest.formats.jsonl import parse_record
from dq_assets.ingest.formats.records import storable
from dq_assets.ingest.inbox import unchanged
from dq_assets.ingest.inspection import ENVELOPE, Inspection
from dq_assets.ingest.ordering import place
from dq_assets.ingest.repeats import is_skipped, numbered, repeats_last
from dq_assets.ingest.replay import FixedRecord
from dq_assets.model.feeds import Delivery, Ingested, ManifestSet, Replayed
from dq_assets.model.outcomes import Failure, Validity
from dq_assets.validation.kinds import Kinds
from dq_assets.warehouse import Session, dead_letters, deliveries, versions

MAX_MANIFEST = 100_000_000  # characters

Errors = Mapping[str, tuple[str, ...]]


def take_manifest(manifests: ManifestSet, path: Path, dock: IngestContext) -> tuple[Ingested, str]:
    """What came of the file, and its digest."""
    name, earlier = manifests.inbox.name, dock.earlier(manifests.inbox.name)
    with unchanged(path):
        content = content_of(path, [delivery.size for delivery in earlier])
        delivery = numbered(dock.arrival(name, path, content), earlier)
        if is_skipped(delivery, earlier, dock, is_keyed=True):
            return Ingested(name, delivery.file, "known"), content.digest
        raw, inspection = _read(path, manifests)
    with dock.admitting(name, earlier) as session:
        errors = _conclude(session, name, inspection)
        if errors or isinstance(inspection, str):
            ingested = _reject(
                session, place(session, delivery, earlier, dock), raw, inspection, errors
            )
        else:
            has_sample = partial(is_among, records=inspection.identities())
            mended = mended_by(delivery, content, earlier, True, has_sample)
            delivery = place(session, delivery, earlier, dock, mended)
            if repeats_last(delivery, content, earlier):
                delivery = delivery.noting(nothing_new=True)
            _land(session, manifests, inspection, delivery, (None, None))
            deliveries.record(session, replace(delivery, valid=1))
            notes = tuple(notes_of(delivery, mended))
            validity = Validity(len(inspection.records), 0, 1)
            ingested = Ingested(name, delivery.file, "landed", validity, notes=notes)
        dead_letters.resolve_unclaimed(session, content.digest)
        dock.warehouse.commit_intake(session)
    return ingested, content.digest


def _reject(
    session: Session, delivery: Delivery, raw: str, inspection: Inspection | str, errors: Errors
) -> Ingested:
    reason = "unreadable" if isinstance(inspection, str) else "invalid"
    post_whole(session, delivery, reason, raw, list(_listed(errors)))
    failure = _rejection(errors)
    sample = {} if isinstance(inspection, str) else inspection.sample()
    rejected = replace(delivery, status="rejected", invalid=1, open=1)
    deliveries.record(session, rejected.noting(cause=failure.cause, sample=sample))
    return Ingested(delivery.name, delivery.file, "rejected", None, failure, errors)


def replay_manifests(
    session: Session,
    manifests: ManifestSet,
    mended: list[FixedRecord],
    dock: IngestContext,
    dry_run: bool,
) -> Iterator[Replayed]:
    """In their order of arrival, and again for as long as one lands that others may wait for.

    A dry run lands them too, and is rolled back.
    """
    name, kinds = manifests.inbox.name, Kinds(manifests.schemas, manifests.authority)
    waiting = sorted(mended, key=lambda one: one.delivery.received_at)
    while True:
        invalid = {}
        for one in waiting:
            inspection = _inspect(one.raw, manifests, kinds)
            if (errors := _conclude(session, name, inspection)) or isinstance(inspection, str):
                invalid[one.id] = tuple(_listed(errors))
            else:
                _land(session, manifests, inspection, one.delivery, (one.id, dock.clock()))
                yield Replayed(one.id, name, "replayed")
        if len(invalid) == len(waiting):
            break
        waiting = [one for one in reversed(waiting) if one.id in invalid]  # they came backwards
    yield from (Replayed(id_, name, "invalid", errors) for id_, errors in invalid.items())


def _read(path: Path, manifests: ManifestSet) -> tuple[str, Inspection | str]:
    try:
        with unreadable_as("JSON"), open_text(path) as file:
            text = file.read(MAX_MANIFEST + 1)
    except UnreadableError as error:
        return raw_of(path), error.cause
    if len(text) > MAX_MANIFEST:
        return raw_of(path), f"it is longer than {MAX_MANIFEST:,} characters; split it"
    kinds = Kinds(manifests.schemas, manifests.authority)
    return storable(text, MAX_MANIFEST), _inspect(text, manifests, kinds)


def _inspect(text: str, manifests: ManifestSet, kinds: Kinds) -> Inspection | str:
    """Or else why it cannot be read."""
    try:
        manifest = parse_record(text, MAX_MANIFEST)
    except ValueError as error:
        return str(error)
    return Inspection(manifest, manifests, kinds)


def _conclude(session: Session, name: str, inspection: Inspection | str) -> Errors:
    if isinstance(inspection, str):
        return {ENVELOPE: (inspection,)}
    return inspection.conclude(partial(versions.landed_among, session, name))


def _land(
    session: Session,
    manifests: ManifestSet,
    inspection: Inspection,
    delivery: Delivery,
    replay: tuple[str, datetime] | tuple[None, None],
) -> None:
    records = inspection.records.values()
    columns = {
        "id": list(inspection.records),
        "kind": [record.kind for record in records],
        "record": [json_text(record.body) for record in records],
        "digest": [digest_of(record.body) for record in records],
    }
    table = pa.table(columns, pa.schema(dict.fromkeys(columns, pa.string())))
    versions.land(
        session,
        manifests,
        pa.Table.from_batches(table.to_batches(2048), table.schema),
        delivery,
        replay,
    )


def _listed(errors: Errors) -> Iterator[str]:
    return (f"{label}: {error}" for label, own in errors.items() for error in own)


def _rejection(errors: Errors) -> Failure:
    if list(errors) == [ENVELOPE]:
        cause = f"Nothing landed: {errors[ENVELOPE][0]}."
        return Failure("permanent", cause, "Export its dead letter, fix it and replay it.")
    more = f" and {len(errors) - 5:,} more" if len(errors) > 5 else ""
    return Failure(
        "permanent",
        f"Nothing landed, because of {', '.join(label[:120] for label in [*errors][:5])}{more}.",
        "Export its dead letter, fix it and replay it.",
    )
