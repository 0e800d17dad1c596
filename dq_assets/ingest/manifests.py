"""Ingests one manifest: all of it lands, or it becomes one dead letter."""

from dataclasses import replace
from pathlib import Path

from dq_assets.errors import UnreadableError
from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.corrections import failed_versions
from dq_assets.ingest.feeds import notes_of
from dq_assets.ingest.formats.content import open_text, raw_of, unreadable_as
from dq_assets.ingest.formats.records import storable
from dq_assets.ingest.inbox import unchanged
from dq_assets.ingest.inspection import ENVELOPE, MAX_MANIFEST, Errors, Inspection, error_lines
from dq_assets.ingest.ordering import place
from dq_assets.ingest.repeats import repeats_last
from dq_assets.model.feeds import Delivery, Ingested, ManifestSet
from dq_assets.model.outcomes import Failure, Validity
from dq_assets.validation.kinds import SchemaRegistry
from dq_assets.warehouse import Session, dead_letters, deliveries, feed_letters, versions


def ingest_file(manifests: ManifestSet, file: IncomingFile) -> Ingested:
    with unchanged(file.path, file.stat):
        raw, inspection = _read(file.path, manifests)
    with file.transaction() as session:
        dead_letters.resolve_unclaimed(session, file.content.digest)
        if errors := inspection.errors(session):
            delivery = place(session, file.delivery, file)
            return _reject(session, delivery, raw, inspection, errors)
        replaced = failed_versions(file, inspection.identities, lands=True)
        delivery = place(session, file.delivery, file, replaced)
        if repeats_last(delivery, file):
            delivery = delivery.with_detail(nothing_new=True)
        versions.land(session, manifests, inspection.to_arrow(), delivery)
        deliveries.record(session, replace(delivery, valid=1))
    validity, notes = Validity(len(inspection.records), 0, 1), tuple(notes_of(delivery, replaced))
    return Ingested(delivery.name, delivery.file, "landed", validity, notes=notes)


def _read(path: Path, manifests: ManifestSet) -> tuple[str, Inspection]:
    """Returns the manifest's text, as its dead letter would hold it, and its inspection."""
    try:
        with unreadable_as("JSON"), open_text(path) as file:
            text = file.read(MAX_MANIFEST + 1)
        if len(text) > MAX_MANIFEST:
            raise UnreadableError(f"it is longer than {MAX_MANIFEST:,} characters; split it")
    except UnreadableError as error:
        return raw_of(path), Inspection(manifests, unreadable=error.cause)
    kinds = SchemaRegistry(manifests.schemas, manifests.authority)
    return storable(text, MAX_MANIFEST), Inspection.of(text, manifests, kinds)


def _reject(
    session: Session, delivery: Delivery, raw: str, inspection: Inspection, errors: Errors
) -> Ingested:
    reason = "unreadable" if inspection.unreadable else "invalid"
    feed_letters.add_for_file(session, delivery, reason, raw, error_lines(errors))
    labels = list(errors)
    if labels == [ENVELOPE]:
        cause = f"Nothing landed: {errors[ENVELOPE][0]}."
    else:
        named = ", ".join(label[:120] for label in labels[:5])
        more = f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
        cause = f"Nothing landed, because of {named}{more}."
    rejected = replace(delivery, status="rejected", invalid=1, open=1)
    deliveries.record(session, rejected.with_detail(cause=cause, sample=inspection.sample(errors)))
    failure = Failure("permanent", cause, "Export its dead letter, fix it and replay it.")
    return Ingested(delivery.name, delivery.file, "rejected", None, failure, errors)
