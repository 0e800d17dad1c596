"""Ingests one manifest: all of it lands, or it becomes one dead letter."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from dq_assets.errors import UnreadableError
from dq_assets.ingest.context import IncomingFile
from dq_assets.ingest.deliveries.classifier import repeats_last
from dq_assets.ingest.deliveries.corrections import failed_versions, record_hash
from dq_assets.ingest.deliveries.fixed_files import KEEPS_PLACE
from dq_assets.ingest.deliveries.ordering import in_place_of, moves_back_to, place
from dq_assets.ingest.feeds import notes_of
from dq_assets.ingest.formats.content import open_text, raw_of, unreadable_as
from dq_assets.ingest.formats.records import storable
from dq_assets.ingest.inbox import unchanged
from dq_assets.ingest.inspection import ENVELOPE, MAX_MANIFEST, Errors, Inspection, error_lines
from dq_assets.model.feeds import Delivery, Ingested, ManifestSet
from dq_assets.model.outcomes import Failure, Validity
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
        if errors := inspection.errors(session):
            delivery = place(session, file.delivery, file)
            return _reject(session, delivery, raw, inspection, errors)
        replaced = failed_versions(file, inspection.identities, lands=True)
        delivery = place(session, file.delivery, file, replaced)
        originals = (d for d in replaced if _is_fixed_copy(d, file, inspection))
        if original := next((d for d in originals if moves_back_to(session, file, d)), None):
            delivery = in_place_of(original, delivery)
        if repeats_last(delivery, file):
            delivery = delivery.with_detail(nothing_new=True)
        erased = versions.land(session, manifests, inspection.to_arrow(), delivery)
        deliveries.record(session, replace(delivery, valid=1))
    notes = (*notes_of(delivery, replaced), *([KEEPS_PLACE] if original else []))
    notes += (f"Left out: {erased:,} of forgotten keys.",) if erased else ()
    validity = Validity(len(inspection.records) - erased, 0, 1)
    return Ingested(delivery.name, delivery.file, "landed", validity, notes=notes)


def _is_fixed_copy(old: Delivery, file: IncomingFile, inspection: Inspection) -> bool:
    """Whether a manifest has the name of one that it replaces, and its sound records unchanged."""
    if old.status != "rejected" or old.sent_as != file.delivery.file:
        return False
    if not old.detail.get("sample"):  # it could not be read, so there is nothing to compare
        return True
    return old.detail.get("checksum") == _checksum(inspection, old.detail.get("at_fault", ()))


def _checksum(inspection: Inspection, at_fault: Collection[str]) -> list[int]:
    """Counts the records and sums their hashes, apart from those whose labels have these hashes."""
    skipped = set(at_fault)
    sound = [r for r in inspection.records.values() if record_hash(r.label) not in skipped]
    return [len(sound), sum(int(record_hash(record.sent), 16) for record in sound)]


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
    rejected = replace(delivery, status="rejected", invalid=1, open=1)
    at_fault = [record_hash(label) for label in errors]
    rejected = rejected.with_detail(at_fault=at_fault, checksum=_checksum(inspection, at_fault))
    deliveries.record(session, rejected.with_detail(cause=cause, sample=inspection.sample(errors)))
    failure = Failure("permanent", cause, "Export its dead letter, fix it and replay it.")
    return Ingested(delivery.name, delivery.file, "rejected", None, failure, shown)
