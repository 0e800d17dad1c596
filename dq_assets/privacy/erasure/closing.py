"""The steps that follow an erasure's commit. Each yields the places that it could not reach.

A failure of one step stops no other, so that as much as possible is erased.
"""

from collections.abc import Collection, Iterator

from dq_assets.config.settings import Config
from dq_assets.errors import DqError
from dq_assets.maintenance.leftovers import leftovers
from dq_assets.model.elements import HISTORY_SUFFIX
from dq_assets.model.outcomes import Failure
from dq_assets.model.plurals import count
from dq_assets.model.wide import CHANGES_SUFFIX
from dq_assets.outputs import abandoned
from dq_assets.outputs.publish import publish_erasure
from dq_assets.outputs.rejects import upkeep as rejects
from dq_assets.privacy.erasure import storage
from dq_assets.privacy.erasure.elements import holders_of
from dq_assets.privacy.erasure.links import Unfollowed, known_leftovers
from dq_assets.privacy.erasure.rows import Subject
from dq_assets.privacy.erasure.search import search
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import history
from dq_assets.warehouse.history import keys as history_keys
from dq_assets.warehouse.store import quote

AGAIN = "and run `dq forget` again."


def unsearchable_leftovers(
    context: ProjectContext, anchors: Collection[str], linking: Collection[str]
) -> Iterator[str]:
    """Names the leftovers that are not known to have these anchors' ids, and may link to them.

    `linking` has the tables without a key that have a foreign key to one of the anchors.
    """
    declared, entries = context.config.elements, context.warehouse.ledger()
    known = {name for anchor in anchors for name in holders_of(anchor, declared, entries)}
    renamed = {  # the old names of tables that link, under which no link is followed
        name
        for link in declared.values()
        if link.table and link.kind == "link" and link.anchors[1] in anchors
        for name in holders_of(link.anchor, declared, entries).keys() - declared.keys()
    }
    # An anchor that came after a followed leftover may be that table, by an unproven rename.
    loaded = [entries[name].loaded_at for name in anchors if name in entries and name in declared]
    followed = known_leftovers(context.config, entries)
    known |= {name for name in followed if all(at <= entries[name].loaded_at for at in loaded)}
    known |= {name + HISTORY_SUFFIX for name in known - renamed}
    known |= {name + CHANGES_SUFFIX for name in entries}  # which are as searchable as their anchors
    known |= _ended_histories(context, anchors, linking)
    if left := [name for name in leftovers(context) if name not in known]:
        yield (
            f"the leftover tables {', '.join(left)}, which cannot be searched. "
            f"Remove them with `dq drop`, {AGAIN}"
        )


def _ended_histories(
    context: ProjectContext, anchors: Collection[str], linking: Collection[str]
) -> set[str]:
    """The histories of the tables that have lost their keys, and never linked to the anchors."""
    keyless = (e for e in context.config.elements.values() if e.is_keyless)
    with context.warehouse.read() as session:
        return {
            table.history_name
            for table in keyless
            if session and table.name not in linking
            if all(
                era.anchor not in anchors
                for eras in history_keys.read(session, table.name).values()
                for era in eras
            )
        }


def unfollowed_pasts(
    context: ProjectContext, keys: Collection[Unfollowed], unsynced: Collection[str]
) -> Iterator[str]:
    """Names the foreign keys that cannot be followed, if their tables may have any row's past."""
    with context.warehouse.read_session() as session:
        histories = history.stored(session) if session else {}
        for key in keys:
            ended = f"{quote(key.child + HISTORY_SUFFIX)} WHERE valid_to IS NOT NULL"
            if key.child not in context.config.elements:
                yield f"{key}. Remove that leftover with `dq drop`, {AGAIN}"
            elif key.child in unsynced:
                yield f"{key}, since its sync failed. Fix that, {AGAIN}"
            elif session and key.child in histories and session.count(ended):
                yield (
                    f"{key}. dq cannot follow that foreign key. Look up the keys of those rows in "
                    f"{key.child}{HISTORY_SUFFIX}, and run "
                    f"`dq forget {key.child} KEY... --linked`."
                )


def erase_bytes(context: ProjectContext, subject: Subject) -> Iterator[str]:
    """Removes what was deleted from the files of the journal and the warehouse."""
    try:
        context.journal.forget_samples()
        if busy := storage.erase_deleted(context, subject):
            yield (
                f"the files of {', '.join(busy)}, which another transaction was using. Wait until "
                f"that transaction has ended, {AGAIN}"
            )
    except DqError as error:
        yield f"the bytes of the deleted rows: {error.cause} Fix that, {AGAIN}"


def search_warehouse(context: ProjectContext, subject: Subject) -> Iterator[str]:
    """Checks the erasure's own work."""
    try:
        with context.warehouse.read_session() as session:
            assert session
            findings = search(session, context.config, subject)
    except DqError as error:
        yield f"the search for what is left, which failed: {error.cause} Fix that, {AGAIN}"
        return
    left_over = leftovers(context) if findings.found else []
    for table, rows in findings.found.items():
        remedy = "Remove this leftover with `dq drop`" if table in left_over else "Run `dq sync`"
        yield f"{table}, where a search still finds {count(rows, 'row')}. {remedy}, {AGAIN}"
    yield from (f"{table}: {why}." for table, why in findings.unsearched.items())


def replace_copies(context: ProjectContext) -> Iterator[str]:
    """Takes what was erased out of the published copy, the lake and the outputs."""
    abandoned.delete_working_files(context)
    for sink, error in publish_erasure(context):
        why = Failure.of(error).message if error else "it is busy, or a table is not verified yet."
        yield (
            f"{sink.title}, for now: {why} The data is erased there by the next update that "
            "completes."
        )


def former_exports(context: ProjectContext) -> list[str]:
    return abandoned.unreached(context, lambda _: True)


def former_rejects(context: ProjectContext, subject: Subject) -> Iterator[str]:
    """Names the folders that had a feed's sheets, on servers that we no longer log in to."""
    for own in rejects.places(context):
        if subject.records and subject.records.name == own.name:
            yield from (f"the sheets that were left in {folder}" for folder in own.lost)


def keys_left_for_readers(context: ProjectContext, subject: Subject) -> Iterator[str]:
    """Names the changes that have the keys. An anchor that reads a feed may have them as ids."""
    elements = context.config.elements.values()
    reading = {e.name for e in elements if subject.records and e.source.is_warehouse}
    for name, entry in sorted(context.journal.ledger.all().items()):
        if entry.has_changes and (name in subject.anchors or name in reading):
            yield (
                f"each deleted row's key in {name}{CHANGES_SUFFIX} and in .dq/changes, by which "
                "its readers erase theirs"
            )


def advice(config: Config, subject: Subject, unfollowed: Collection[Unfollowed]) -> Iterator[str]:
    """Yields the places that are not ours to erase, and so leave the exit code alone."""
    yield "the files in the inbox, and the supplier" if subject.records else "the source"
    yield from (f"{key}, which is not followed" for key in unfollowed)
    yield "backups, exports, and your own tables and copies"
    yield "Dagster's event log, for columns that were not marked `sensitive` at the time"
    if not config.warehouse.is_file:
        yield "PostgreSQL's write-ahead log, its archives and standbys"
        yield "PostgreSQL's server log, which may quote statements and rows"
        yield "the folder .dq on other machines"
    if config.lake and not config.lake.folder:
        yield "the bucket's noncurrent versions and unfinished uploads"
    for output in config.outputs:
        yield f"what the output {output} keeps of deleted rows, such as time travel and backups"
        yield f"any other database that the credentials of the output {output} once named"
