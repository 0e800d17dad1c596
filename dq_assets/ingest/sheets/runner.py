"""The two ways in which a mended sheet comes back: through a feed's inbox, or by `dq replay`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from dq_assets.errors import UsageError
from dq_assets.ingest.arrivals import hide_stored_values
from dq_assets.ingest.context import IncomingFile, IngestContext
from dq_assets.ingest.dead_letters import Fix, read_letters
from dq_assets.ingest.deliveries.ordering import place
from dq_assets.ingest.feeds import record_delivery
from dq_assets.ingest.formats.content import raw_of
from dq_assets.ingest.inbox import unchanged
from dq_assets.ingest.replay import replay
from dq_assets.ingest.sheets import additions
from dq_assets.ingest.sheets.mending import Mending
from dq_assets.ingest.sheets.reader import NO_IDS, MendedSheet, read_sheet
from dq_assets.ingest.sheets.strays import ENDINGS
from dq_assets.model.feeds import Feed
from dq_assets.model.ingested import Ingested, Replayed, replay_summary
from dq_assets.model.lines import origin_of
from dq_assets.model.outcomes import Sample, Validity
from dq_assets.outputs.sheets.cells import LETTER
from dq_assets.privacy.disclosure import HIDDEN
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse.feeds import deliveries
from dq_assets.warehouse.letters import dead_letters, feed_letters

_NO_FEED = (
    "the sheet's dead letters do not show which feed this row is for. Use `dq ingest FEED FILE`."
)


def ingest_if_sheet(feed: Feed, file: IncomingFile) -> Ingested | None:
    """Replays a file of a feed's inbox, or returns None if it is no sheet of dead letters."""
    name, project = feed.inbox.name, file.context.project
    with unchanged(file.path, file.stat):
        sheet = read_sheet(file.path, project.config.feeds, feed.inbox.sensitive)
    if sheet is None:
        return None
    if sheet.refusal:
        return _refuse(feed, file, *sheet.refusal)
    mending = Mending(file.context, sheet, [feed])
    results = list(mending.replay(dry_run=False))
    with project.warehouse.read_session() as session:  # the replay has changed their counts
        earlier = deliveries.related(session, file.delivery, file.starts) if session else []
    file = replace(file, earlier=earlier)
    if name not in mending.owners:
        sharing = {
            f.inbox.name for f in project.config.feeds if f.inbox.folder == feed.inbox.folder
        }
        owners = ", ".join(sorted(mending.owners))
        if mending.owners & sharing:
            return _pass_on(feed, file, owners)
        if mending.owners:
            cause = f"the sheet holds the dead letters of {owners}, and not those of this feed."
            return _refuse(
                feed,
                file,
                cause,
                "Put the sheet into the inbox of the feed that it was exported from.",
            )
        if len(sharing) > 1 and sheet.rows and file.location.parent == feed.inbox.folder:
            cause = (
                "several feeds share this folder, and the sheet has no dead letter that shows "
                "which feed it is for."
            )
            return _refuse(
                feed, file, cause, "Keep at least one of the exported rows in the sheet."
            )
    with file.transaction() as session:
        results += additions.land(session, feed, file, mending, mending.misfits)
    return _ingested(feed, file, results)


def _ingested(feed: Feed, file: IncomingFile, results: list[Replayed]) -> Ingested:
    counts = Counter[str](result.outcome for result in results)
    left = [result for result in results if result.outcome in ("invalid", "refused")]
    samples = tuple(Sample(HIDDEN, r.errors, r.origin) for r in left[: dead_letters.SAMPLES])
    validity = Validity(counts["replayed"] + counts["added"], len(left), 1.0, samples)
    notes = (replay_summary(counts),)
    return Ingested(feed.inbox.name, file.delivery.file, "replayed", validity, notes=notes)


def _pass_on(feed: Feed, file: IncomingFile, owners: str) -> Ingested:
    """Records the sheet as seen. Another feed that shares the folder will replay it."""
    with file.transaction() as session:
        nothing = Mending(file.context, MendedSheet([], "", True), [feed])
        additions.land(session, feed, file, nothing, ())
    note = f"It has the dead letters of {owners}, and none of this feed."
    return Ingested(feed.inbox.name, file.delivery.file, "known", notes=(note,))


def _refuse(feed: Feed, file: IncomingFile, cause: str, remedy: str) -> Ingested:
    """Makes one dead letter of a sheet. It keeps none of the text, which may be another feed's."""
    with file.transaction() as session:
        delivery = replace(place(session, file.delivery, file), cause=cause, remedy=remedy)
        feed_letters.add_for_file(session, delivery, "unreadable", "", [f"{cause} {remedy}"])
        refused = replace(delivery, status="refused", invalid=1, open=1, is_sheet=True)
        return record_delivery(session, feed, refused)


def replay_file(
    project: ProjectContext, path: Path, fix: Fix | None, dry_run: bool
) -> Iterator[Replayed]:
    """Replays an export, which is a sheet or JSON Lines."""
    if not path.is_file():
        raise UsageError(f"there is no file {path}.", "Make one with `dq dead-letters export`.")
    if sheet := read_sheet(path, project.config.feeds, bool(project.config.sensitive_feeds)):
        if fix:
            remedy = "Export the dead letters as .jsonl, or leave the fix out."
            raise UsageError("a fix function applies to JSON Lines, and not to a sheet.", remedy)
        return _replay_sheet(project, path, sheet, dry_run)
    if path.suffix.lower() in ENDINGS and raw_of(path).lstrip()[:1] not in ("{", ""):
        cause = f"{path.name} cannot be opened as a sheet, or has no column {LETTER}."
        raise UsageError(cause, NO_IDS[1])
    return replay(project, read_letters(path), fix, dry_run)


def _replay_sheet(
    project: ProjectContext, path: Path, sheet: MendedSheet, dry_run: bool
) -> Iterator[Replayed]:
    """Replays a sheet of any feed's letters. A row that fits none is reported, and not stored."""
    if sheet.refusal:
        raise UsageError(*sheet.refusal)
    context, feeds = IngestContext(project), project.config.feeds

    def refused(line: int, letter: str, why: str) -> Replayed:
        return Replayed(letter, "", "refused", (why,), origin_of("the sheet", line, sheet.tabs))

    try:
        hide_stored_values(project)
        mending = Mending(context, sheet, feeds)
        yield from mending.replay(dry_run)
        yield from (refused(m.row.line, m.row.letter, f"{m.why}.") for m in mending.misfits)
        chosen = [feed for feed in feeds if feed.inbox.name in mending.owners or len(feeds) == 1]
        if len(chosen) != 1:
            yield from (refused(row.line, "", _NO_FEED) for row in mending.added)
        elif mending.added or chosen[0].rejects:  # which may hold this file, edited in place
            yield from _land_added(context, chosen[0], path.resolve(), mending, dry_run)
    finally:
        project.warehouse.release()


def _land_added(
    context: IngestContext, feed: Feed, path: Path, mending: Mending, dry_run: bool
) -> list[Replayed]:
    file = context.identify(feed.inbox.name, path, path)
    rolled_back = context.project.warehouse.transaction(feed.inbox.name)
    with rolled_back if dry_run else file.transaction() as session:
        return additions.land(session, feed, file, mending, ())
