"""One run of replay: fix, validate, tag and re-ingest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from dq_assets.batches.columns import json_text
from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.dead_letters import Fix, in_batches
from dq_assets.ingest.manifests import replay_manifests
from dq_assets.ingest.replay import FixedRecord, replay_records
from dq_assets.ingest.runner import ingest_context
from dq_assets.model.feeds import UNCLAIMED, Delivery, Feed, Replayed
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import Session, dead_letters, deliveries

_BATCH = 20_000
_ASKED = "FROM dead_letters WHERE id IN (SELECT id FROM _dq_asked)"


def replay(
    context: ProjectContext, letters: Iterable[Mapping[str, Any]], fix: Fix | None, dry_run: bool
) -> Iterator[Replayed]:
    """Each batch is one transaction, so a replay that is killed can simply be run again."""
    dock = ingest_context(context)
    try:
        for batch in in_batches(letters, _BATCH):
            texts: dict[str, str | Exception | None] = {}
            for letter in batch:
                texts.setdefault(str(letter["id"]), _fixed(letter["raw"], fix))
            yield from _replay_batch(context, dock, texts, dry_run)
    finally:
        context.warehouse.release()


def _fixed(raw: object, fix: Fix | None) -> str | Exception | None:
    text = raw if isinstance(raw, str) else json_text(raw)
    try:
        fixed = fix(text) if fix else text
        return fixed if fixed is None or isinstance(fixed, str) else json_text(fixed)
    except Exception as error:  # noqa: BLE001 - the user's function may raise anything
        return error


def _replay_batch(
    context: ProjectContext,
    dock: IngestContext,
    texts: Mapping[str, str | Exception | None],
    dry_run: bool,
) -> list[Replayed]:
    intakes, results = context.config.intakes, list[Replayed]()
    with context.warehouse.transaction(*intakes) as session:
        session.stage("_dq_asked", pa.table({"id": list(texts)}))
        found, dropped = _look_up(session), deliveries.dropped(session)
        origins = dict(session.rows(f"SELECT id, origin {_ASKED}"))
        mended: defaultdict[str, list[FixedRecord]] = defaultdict(list)
        for id_, text in texts.items():
            name, status, delivery = found.get(id_, ("", "", None))
            if obstacle := _obstacle(context, name, status, delivery, text, name in dropped):
                results.append(Replayed(id_, name, *obstacle))
            elif delivery and isinstance(text, str):
                mended[name].append(FixedRecord(id_, text, delivery))
        for name, some in mended.items():
            if isinstance(intake := intakes[name], Feed):
                own = list(replay_records(session, intake, some, dock, dry_run))
            else:
                own = list(replay_manifests(session, intake, some, dock, dry_run))
            results += own
            if not dry_run:
                _settle(session, name, own)
        if not dry_run:
            context.warehouse.commit_intake(session)
    return [replace(result, origin=origins.get(result.id, "")) for result in results]


def _look_up(session: Session) -> dict[str, tuple[str, str, Delivery | None]]:
    came_with = deliveries.select(
        session, f"(name, received_at) IN (SELECT name, received_at {_ASKED})"
    )
    by_arrival = {(delivery.name, delivery.received_at): delivery for delivery in came_with}
    return {
        id_: (name, status, by_arrival.get((name, at)))
        for id_, name, status, at in session.rows(f"SELECT id, name, status, received_at {_ASKED}")
    }


def _obstacle(
    context: ProjectContext,
    name: str,
    status: str,
    delivery: Delivery | None,
    text: str | Exception | None,
    is_dropped: bool,
) -> tuple[Any, tuple[str]] | None:
    if not name:
        return "refused", ("there is no dead letter with this id.",)
    if status != "open" or text is None:
        return "skipped", ("the fix returned None." if status == "open" else f"it is {status}.",)
    if name in context.config.elements:
        why = (
            "it is a row of an element, so the fix belongs in the source or the query. "
            "The letter then resolves itself at the next sync."
        )
    elif name == UNCLAIMED:
        why = "no feed claims its file. Declare one, or move the file, and run `dq ingest`."
    elif name not in context.config.intakes or delivery is None:
        why = f"{name} is no longer declared."
    elif is_dropped:
        why = "its table was dropped, so run `dq ingest` first, which lands the files again."
    elif delivery.status == "missing":
        why = "it stands for a file whose records were lost, so send that again, or dismiss it."
    elif delivery.status == "refused":
        why = "its whole file was refused, so mend the file or the feed and run `dq ingest`."
    elif isinstance(text, Exception):
        why = f"the fix raised {text!r}."
    else:
        return None
    return "refused", (why,)


def _settle(session: Session, name: str, results: list[Replayed]) -> None:
    columns = {
        "id": [result.id for result in results],
        "replayed": [result.outcome == "replayed" for result in results],
        "errors": pa.array([result.errors for result in results], pa.list_(pa.string())),
    }
    session.stage("_dq_results", pa.table(columns))
    dead_letters.settle(session, "_dq_results")
    deliveries.recount(session, name)
