"""When a feed's sheets are due, and what a failure means.

A failure stops nothing else. It is recorded in the journal and alerted, and the daemon or the next
command that changes the warehouse tries again.
"""

from contextlib import suppress
from dataclasses import dataclass

from dq_assets.errors import DqError, StorageError
from dq_assets.model.feeds import Feed
from dq_assets.model.locations import Location, RemotePath, split_url
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import LastFailure
from dq_assets.runtime.context import ProjectContext, fingerprint

_BUSY = "another process is writing the sheets."


@dataclass(frozen=True)
class Places:
    """Where a feed's sheets belong, and where else the journal knows of some."""

    name: str
    feed: Feed | None  # if it still has `rejects`
    former: list[Location]
    lost: list[str]  # former folders on a server that dq.yaml no longer names

    @property
    def title(self) -> str:
        return f"rejects of {self.name}"

    @property
    def key(self) -> str:
        """The journal's name for its failure and its progress."""
        return f"({self.title})"


def places(context: ProjectContext) -> list[Places]:
    config, notes = context.config, context.journal.rejects.all().values()
    feeds = {feed.inbox.name: feed for feed in config.feeds if feed.rejects}
    named = [*(i.inbox.folder for i in config.intakes.values()), *(f.rejects for f in config.feeds)]
    servers = {str(place.server): place.server for place in named if isinstance(place, RemotePath)}
    found = []
    for name in sorted({*feeds, *(note.feed for note in notes)}):
        found.append(own := Places(name, feed := feeds.get(name), [], []))
        used = {note.folder for note in notes if note.feed == name}
        for folder in sorted(used - {str(feed and feed.rejects)}):
            if not (url := split_url(folder)):
                own.former.append(config.path.parent / folder)
            elif url[0] in servers:
                own.former.append(RemotePath(servers[url[0]], url[1]))
            else:
                own.lost.append(folder)
    return found


def update_all(context: ProjectContext) -> None:
    with suppress(DqError):  # a journal that cannot be used is alerted by itself
        for own in places(context):
            is_done = context.warehouse.exists() and isinstance(_update(context, own), list)
            if is_done and _is_due(context, own):
                _update(context, own)  # for a run that ended meanwhile, and found the lock taken


def erase(context: ProjectContext, name: str) -> list[str]:
    """Writes a feed's sheets again after an erasure, and says which may still have the data."""
    unreached = []
    for own in (own for own in places(context) if own.name == name):
        result = _update(context, own, is_erasing=True)
        if not isinstance(result, list):
            why = Failure.of(result).message if result else _BUSY
            unreached.append(f"the {own.title}, for now: {why} Then run `dq forget` again.")
        elif result:
            sheets = ", ".join(map(str, result))
            unreached.append(
                f"the sheets that somebody has edited in place: {sheets}. Replay or delete them, "
                "and run `dq forget` again."
            )
    return unreached


def is_any_due(context: ProjectContext) -> bool:
    has_files = context.journal.feed_summaries.all()
    return bool(has_files) and any(_is_due(context, own) for own in places(context))


def failures(context: ProjectContext) -> dict[str, Failure]:
    """Why a feed's sheets are not as they should be, by a title such as `rejects of orders`."""
    last = context.journal.last_failures.all()
    return {own.title: last[own.key].failure for own in places(context) if own.key in last}


def _is_due(context: ProjectContext, own: Places) -> bool:
    return context.journal.published.get(own.key) != _progress(context, own)


def _progress(context: ProjectContext, own: Places) -> str:
    summary = context.journal.feed_summaries.get(own.name)
    feed = own.feed
    return fingerprint(feed and (str(feed.rejects), feed.schema.document, feed.key), summary)


def _update(
    context: ProjectContext, own: Places, is_erasing: bool = False
) -> list[Location] | DqError | None:
    """Returns the sheets that were left since they are edited, or None if the lock is taken."""
    from dq_assets.outputs.rejects.folder import bring_up_to_date  # which needs Arrow

    journal = context.journal
    try:
        with journal.store.try_lock(own.title) as is_locked:
            if not is_locked:
                return None
            context.ledger()  # which gives a new journal the warehouse's secret
            context.feed_summaries()
            progress = _progress(context, own)
            try:
                edited = bring_up_to_date(context, own.name, own.feed, own.former, is_erasing)
            except OSError as error:
                raise StorageError(f"the sheets cannot be written: {error.strerror}.") from error
            journal.published.put({own.key: progress})
            journal.last_failures.remove(own.key)
            return edited
    except DqError as error:
        with suppress(DqError):
            journal.published.remove(own.key)
            journal.record_failure(own.key, LastFailure(Failure.of(error), context.now(), False))
        return error
    finally:
        context.warehouse.release()
