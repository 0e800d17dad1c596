"""What a feed's check offers to do about the dead letters of one file.

An action is offered only if it can work, going by what was stored of the file. Its link is filled
in for that file alone, and one that closes letters starts as a dry run.
"""

from collections.abc import Iterator
from itertools import chain

from dq_assets.checks.markdown import JobLink, escape, format_remedy, no_link
from dq_assets.checks.state import IntakeState
from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import STDIN, Feed
from dq_assets.outputs.rejects import upkeep
from dq_assets.outputs.rejects.names import sheet_of
from dq_assets.remote.files import GONE
from dq_assets.runtime import file_names

_DOWNLOADED = 2000  # letters. The sheet of more would be too large for a run's log
SEND_AGAIN = (
    "If the file is sent again under the same name, the new file replaces this one. If it was "
    "sent under another name, or you no longer want it,"
)


def selection(delivery: Delivery) -> dict[str, str]:
    """The run config that chooses a file's letters, or those of a stream's day."""
    if delivery.file == STDIN:
        return {"origin": STDIN, "first_day": str(delivery.day), "last_day": str(delivery.day)}
    return {"origin": delivery.file, "received_at": delivery.received_at.isoformat()}


def dismiss_link(text: str, delivery: Delivery, link: JobLink) -> str:
    return link(text, "dismiss", delivery.name, **selection(delivery), dry_run=True)


def actions(state: IntakeState, delivery: Delivery, link: JobLink) -> str:
    """A Markdown list of what can be done about a file that was refused, or has open letters."""
    intake = state.config.intakes[state.name]
    if delivery.may_be_forced:
        offers = _for_refused_snapshot(state, delivery, link)
    elif delivery.status == "refused":
        offers = _for_refused_file(delivery, link)
    elif isinstance(intake, Feed):
        offers = chain([_mend(state, delivery, link)], _for_records(intake, delivery, link))
    else:
        offers = _for_manifest(delivery, link)
    return "\n".join(f"- {offer}" for offer in offers)


def _for_refused_snapshot(state: IntakeState, refused: Delivery, link: JobLink) -> Iterator[str]:
    yield "Ask the supplier for the whole file. This error ends when the next snapshot is loaded."
    key = file_names.known(state.context).journal_key_of_name(refused.name, refused.file)
    seen = state.context.journal.seen_files.get(key)
    if seen and (seen.stat == GONE or seen.digest != refused.digest):
        yield (
            "This file is no longer in the inbox. If you are sure that it was right, have it sent "
            "again unchanged."
        )
    else:
        accept = link("accept this file", "accept", refused.name, **selection(refused))
        yield (
            f"If you are sure that the file is right, {accept}. It then replaces the table's rows."
        )
    yield f"To keep the table as it is, {dismiss_link('dismiss this file', refused, link)}."


def _for_refused_file(refused: Delivery, link: JobLink) -> Iterator[str]:
    yield format_remedy(refused.remedy, refused.name, no_link)  # it may quote the file
    if refused.rules:  # it was read, and halted
        yield _list(refused, link)
    dismiss = dismiss_link("dismiss this file", refused, link)
    yield (
        f"If you no longer want it, {dismiss}."
        if refused.file == STDIN
        else f"{SEND_AGAIN} {dismiss}."
    )


def _mend(state: IntakeState, delivery: Delivery, link: JobLink) -> str:
    """How to get the letters as a sheet, and hand it in."""
    name, back = delivery.name, "put it into the feed's inbox"
    if not state.asset.pattern:
        back = "give it to the job `dq_replay` as `file`"
    sheet = sheet_of(state.context, delivery)
    if sheet and f"rejects of {name}" not in upkeep.failures(state.context):
        return f"Mend the sheet {escape(str(sheet))}, and {back}."
    if state.asset.sensitive:
        remedy = (
            "fix the problem with `rejects` that the check `health` reports"
            if sheet
            else "set `rejects` on the feed"
        )
        return f"Dagster does not hold a sensitive feed's values. To get a sheet of them, {remedy}."
    if delivery.open <= _DOWNLOADED:
        download = link("Download a sheet", "dead_letters", name, **selection(delivery), sheet=True)
        return f"{download}, mend it, and {back}."
    file = f"{name}_{delivery.received_at:%Y-%m-%d_%H%M%S}.xlsx"
    export = link("Export a sheet", "dead_letters", name, **selection(delivery), file=file)
    return f"{export} to the project's folder, mend it, and {back}."


def _for_records(feed: Feed, delivery: Delivery, link: JobLink) -> Iterator[str]:
    if delivery.file != STDIN:
        yield "Or have the whole file fixed and sent again under the same name."
    yield _list(delivery, link)
    replay = link("replay them as they are", "replay", delivery.name, **selection(delivery))
    if delivery.cut_off:
        yield (
            "The file ends in the middle of a line. If you are sure that the last row is "
            f"complete, {replay}."
        )
    elif delivery.rules != feed.rules:
        yield f"The feed's settings may have changed since. If they allow these records, {replay}."
    yield f"If you no longer want these records, {dismiss_link('dismiss them', delivery, link)}."


def _for_manifest(rejected: Delivery, link: JobLink) -> Iterator[str]:
    yield f"{link('Read its errors', 'dead_letters', rejected.name, **selection(rejected))}."
    yield "Have the manifest fixed and sent again under the same name."
    if rejected.rules:
        replay = link("replay it as it is", "replay", rejected.name, **selection(rejected))
        yield (
            "If the records that it refers to have since been loaded, or a schema has changed, "
            f"{replay}."
        )
    yield f"If you no longer want it, {dismiss_link('dismiss it', rejected, link)}."


def _list(delivery: Delivery, link: JobLink) -> str:
    listed = link("List the bad records", "dead_letters", delivery.name, **selection(delivery))
    return f"{listed}, with their errors and ids."


def name_of(delivery: Delivery) -> str:
    """A file and its day, as Markdown."""
    return escape(f"{'the stream' if delivery.file == STDIN else delivery.file} of {delivery.day}")
