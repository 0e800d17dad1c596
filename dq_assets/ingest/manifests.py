"""Ingests one manifest: all of it lands, or it becomes one dead letter."""

from dataclasses import replace
from pathlib import Path

from dq_assets.errors import UnreadableError
from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries import classifier
from dq_assets.ingest.deliveries.corrections import record_hash
from dq_assets.ingest.deliveries.fixed_files import manifest_checksum
from dq_assets.ingest.deliveries.ordering import place
from dq_assets.ingest.deliveries.replacing import notes_of, take_over
from dq_assets.ingest.deliveries.verdicts import Corrects, New
from dq_assets.ingest.formats.content import open_text, raw_of, unreadable_as
from dq_assets.ingest.formats.records import storable
from dq_assets.ingest.inbox import unchanged
from dq_assets.ingest.inspection import ENVELOPE, MAX_MANIFEST, Errors, Inspection, error_lines
from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import ManifestSet
from dq_assets.model.ingested import Ingested
from dq_assets.model.outcomes import Failure, Validity
from dq_assets.model.plurals import count
from dq_assets.privacy import forgotten
from dq_assets.validation.kinds import SchemaRegistry
from dq_assets.warehouse import Session
from dq_assets.warehouse.feeds import deliveries, versions
from dq_assets.warehouse.letters import dead_letters, feed_letters


def ingest_file(manifests: ManifestSet, file: IncomingFile) -> Ingested:
    with unchanged(file.path, file.stat):
        raw, inspection = _read(file.path, manifests)
    with file.transaction() as session:
        dead_letters.resolve_unclaimed(session, file.content.digest)
        delivery = place(session, file.delivery, file)
        if errors := inspection.errors(session):
            return _reject(session, delivery, raw, inspection, errors)
        match classifier.of_manifest(file, inspection):
            case New(nothing_new):
                delivery = replace(delivery, nothing_new=nothing_new)
                notes = notes_of(delivery)
            case Corrects() as verdict:
                delivery = take_over(session, verdict, delivery)
                notes = notes_of(delivery, verdict.superseded, verdict.original is not None)
        erased = versions.land(session, manifests, inspection.to_arrow(), delivery)
        deliveries.record(session, replace(delivery, valid=1))
    notes += [f"Left out: {count(erased, 'record')} with a forgotten key."] if erased else []
    validity = Validity(len(inspection.records) - erased, 0, 1)
    return Ingested(delivery.name, delivery.file, "landed", validity, notes=tuple(notes))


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
    erased = forgotten.read(session, delivery.name)
    shown = {label: found for label, found in errors.items() if not erased.has({"id": label})}
    if len(shown) < len(errors):
        shown["a forgotten id"] = (forgotten.WITHHELD,)
    labels = list(shown)
    if labels == [ENVELOPE]:
        cause = f"Nothing landed: {errors[ENVELOPE][0]}."
    else:
        named = ", ".join(label[:120] for label in labels[:5])
        more = f" and {len(labels) - 5:,} more" if len(labels) > 5 else ""
        cause = f"Nothing landed, because of {named}{more}."
    rejected = replace(delivery, status="rejected", invalid=1, open=1, cause=cause)
    at_fault = [record_hash(label) for label in errors]
    checksum, sample = manifest_checksum(inspection, at_fault), inspection.sample(errors)
    rejected = replace(rejected, at_fault=at_fault, checksum=checksum, sample=sample)
    deliveries.record(session, replace(rejected, rules="" if labels == [ENVELOPE] else "schemas"))
    failure = Failure(
        "permanent", cause, "Export the manifest's dead letter, fix it and replay it."
    )
    return Ingested(delivery.name, delivery.file, "rejected", None, failure, shown)
