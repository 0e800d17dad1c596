"""The jobs that list, dismiss and replay dead letters, and the one that accepts a refused file.

Each run says what it did. Where there is a next step, it links to that, filled in.
"""

import tempfile
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import Field

from dq_assets.errors import UsageError
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.model.ingested import Replayed
from dq_assets.model.outcomes import Outcome, Sample
from dq_assets.model.plurals import count
from dq_assets.orchestration import metadata
from dq_assets.orchestration.launchpad import link_to_own_job
from dq_assets.orchestration.run_logs import log_or_fail
from dq_assets.project import DeadLetters, Project, load_fix

_LISTED = 1000  # dead letters in a run's table
_IDS_IN_LINK = 50
_OTHERS = {  # outcomes of a replay
    "added": "New records",
    "invalid": "Still invalid",
    "refused": "Cannot be replayed",
    "skipped": "Skipped",
}
_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_LARGEST_DOWNLOAD = 10**6  # bytes. Chromium takes a URL of 2 MB
_NO_DOWNLOAD = "Set `file` to export the sheet, or set `rejects` on the feed in dq.yaml."


class LettersConfig(dg.Config):
    names: list[str] = Field(default=[], description="Feeds or elements. Leave empty for all.")
    origin: str = Field(default="", description="Only the dead letters from files of this name.")
    received_at: str = Field(
        default="", description="Only the dead letters from the file that arrived at this time."
    )
    first_day: str = Field(default="", description="The first day, such as 2026-04-27.")
    last_day: str = ""

    def letters(self, project: Project, otherwise: Iterable[str] = ()) -> DeadLetters:
        return project.dead_letters(
            *self.names or otherwise,
            start=self.first_day or None,
            end=self.last_day or None,
            origin=self.origin or None,
            received_at=self.received_at or None,
        )


class ListConfig(LettersConfig):
    file: str = Field(
        default="", description="Export the dead letters to this new file, relative to dq.yaml."
    )
    sheet: bool = Field(
        default=False, description="Show a link that downloads the dead letters as a spreadsheet."
    )


class DismissConfig(LettersConfig):
    names: list[str] = Field(min_length=1, description="Feeds or elements. * means all.")
    ids: list[str] = Field(default=[], description="Only the dead letters with these ids.")
    dry_run: bool = Field(default=False, description="List the dead letters, and change nothing.")
    undo: bool = Field(default=False, description="Reopen dead letters that were dismissed.")
    expect: int = Field(
        default=0,
        description="Fail unless exactly this many dead letters would change. 0 means any number.",
    )


class ReplayConfig(LettersConfig):
    file: str = Field(default="", description="A mended sheet or export, relative to dq.yaml.")
    fix: str = Field(
        default="",
        description="A function that fixes a record: SCRIPT.py:FUNC, relative to dq.yaml.",
    )
    dry_run: bool = False


class AcceptConfig(dg.Config):
    names: list[str] = Field(min_length=1, max_length=1, description="The feed.")
    origin: str = Field(description="The `origin` of the refused file's dead letter.")
    received_at: str = Field(description="The `received_at` of the refused file's dead letter.")


def list_letters(context: dg.OpExecutionContext, project: Project, config: ListConfig) -> None:
    """Lists open dead letters, with their origins and errors. It can also export them."""
    if config.file:
        path = project.config.path.parent / config.file
        _export(config.letters(project), path)
        context.log.info(f"Mend {path}, and give it to the job dq_replay as `file`.")
    if config.sheet:
        context.add_output_metadata({"download": _download(config, project)})
        context.log.info(
            "Click the long link below. Mend the red cells, and put the sheet into the inbox."
        )
    letters = islice(config.letters(project).export(), _LISTED + 1)
    samples = [Sample(x["raw"], x["errors"], x["origin"], x["id"], x["name"]) for x in letters]
    if len(samples) > _LISTED:
        context.log.warning(f"These are the first {_LISTED:,}. An export to `file` has them all.")
    context.add_output_metadata({"dead_letters": _table(samples[:_LISTED], project)})


def _export(letters: DeadLetters, path: Path) -> None:
    """Writes a sheet, or with any other ending JSON Lines. It overwrites nothing."""
    if path.exists():
        raise UsageError(f"{path}: File exists.", "Name a new file.")
    if path.suffix.lower() in (".xlsx", ".csv"):
        letters.save(path)
        return
    try:
        with path.open("xb") as file:
            letters.write(file)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.", "Name a new file.") from None


def _download(config: ListConfig, project: Project) -> dg.MetadataValue[str]:
    """A sheet as a `data:` URL, since Dagster serves no files. So the run's log holds it."""
    if len(config.names) != 1 or config.names[0] not in project.config.intakes:
        raise UsageError(
            "a sheet holds the dead letters of one feed.", "Name that feed in `names`."
        )
    if config.names[0] in project.config.sensitive_feeds:
        raise UsageError("the feed is sensitive, and Dagster would store its sheet.", _NO_DOWNLOAD)
    (letters := config.letters(project)).require_open()
    with tempfile.TemporaryDirectory() as folder:
        letters.save(path := Path(folder, "letters.xlsx"))
        if path.stat().st_size > _LARGEST_DOWNLOAD:
            raise UsageError("the sheet is too large for a run's log.", _NO_DOWNLOAD)
        return dg.MetadataValue.url(f"data:{_XLSX};base64,{b64encode(path.read_bytes()).decode()}")


def _table(samples: Sequence[Sample], project: Project) -> Any:
    sensitive = project.config.sensitive_feeds
    if sensitive:  # a file that no feed claims may be a misnamed one of theirs
        sensitive = {**sensitive, UNCLAIMED: []}
    rows = [
        {
            "origin": sample.origin[:200],
            "errors": "; ".join(sample.errors)[:500],
            "raw": sample.raw[:500],
            "name": sample.name,
            "id": sample.id,
        }
        for sample in (s.hidden(sensitive[s.name]) if s.name in sensitive else s for s in samples)
    ]
    return metadata.table(rows) if rows else "none"


def dismiss(context: dg.OpExecutionContext, project: Project, config: DismissConfig) -> None:
    """Closes dead letters without a replay, or with `undo` reopens them. They stay in the table."""
    change = partial(config.letters(project).dismissal, config.ids, undo=config.undo)
    if config.expect and not config.dry_run and (n := change(dry_run=True).count) != config.expect:
        raise UsageError(
            f"this would change {count(n, 'dead letter')}, and not the {config.expect:,} expected.",
            "Nothing was changed. Launch the job with `dry_run: true` to list them.",
        )
    done = change(dry_run=config.dry_run)
    hint = " To go on, open `to_confirm` below." if config.dry_run and done.count else ""
    context.log.info(f"{done}{hint}")
    values: metadata.Metadata = {"result": str(done)}
    if done.count:
        chosen = config.model_dump(exclude_defaults=True, exclude={"dry_run", "undo", "expect"})
        if done.count <= _IDS_IN_LINK:  # so that it takes no letter but those that it has shown
            chosen["ids"] = [sample.id for sample in done.samples]
        else:
            chosen["expect"] = done.count
        is_undo_next = config.undo == config.dry_run
        text = f"{'Reopen' if is_undo_next else 'Dismiss'} {count(done.count, 'dead letter')}"
        chosen |= {"undo": True} if is_undo_next else {}
        values["to_confirm" if config.dry_run else "to_undo"] = link_to_own_job(
            context, text, chosen
        )
    # The table comes last, since the log cuts a long entry off.
    context.add_output_metadata(values | {"dead_letters": _table(done.samples, project)})


def accept(context: dg.OpExecutionContext, project: Project, config: AcceptConfig) -> None:
    """Loads a snapshot file that was refused as too small, empty or cut off, and no other file."""
    ingested = project.accept(config.names[0], config.origin, config.received_at)
    context.log.info(str(ingested))
    context.add_output_metadata({"result": str(ingested)})


def replay(context: dg.OpExecutionContext, project: Project, config: ReplayConfig) -> None:
    """Validates fixed dead letters and loads them. The run fails if any stays open."""
    home = project.config.path.parent
    chosen = config.letters(project, otherwise=project.config.intakes)
    if not config.file and (config.origin or config.received_at):
        chosen.require_open()
    letters = home / config.file if config.file else chosen.export()
    fix = load_fix(config.fix, home) if config.fix else None
    counts, not_landed, outcomes = Counter[str](), list[Replayed](), list[Outcome]()
    for result in project.iter_replay(letters, fix, config.dry_run):
        if not isinstance(result, Replayed):
            outcomes.append(result)
            continue
        counts[result.outcome] += 1
        if result.outcome in ("invalid", "refused") and len(not_landed) < _LISTED:
            not_landed.append(result)
    summary = _replay_summary(counts, config.dry_run)
    values: metadata.Metadata = {
        "would_replay" if config.dry_run else "replayed": counts["replayed"]
    }
    values |= {outcome: n for outcome, n in counts.items() if outcome != "replayed"}
    context.log.info(summary)
    context.add_output_metadata({"result": summary, **values})
    log_or_fail(context, outcomes)
    if not_landed:
        rows = [
            {"origin": r.origin, "errors": "; ".join(r.errors)[:1000], "id": r.id}
            for r in not_landed
        ]
        lines = [f"{row['origin'] or row['id']}: {row['errors']}" for row in rows[:5]]
        next_step = "The feed's check `schema` says how to fix or dismiss the open dead letters."
        values["left_open"] = metadata.table(rows)
        raise dg.Failure("\n".join([summary, *lines, next_step]), values, allow_retries=False)


def _replay_summary(counts: Counter[str], dry_run: bool) -> str:
    if not counts.total():
        return "There is no open dead letter to replay."
    letters = count(counts.total() - counts["added"], "dead letter")
    landed = "would land. Nothing was changed" if dry_run else "landed"
    rest = (
        f"{label}: {counts[outcome]:,}." for outcome, label in _OTHERS.items() if counts[outcome]
    )
    return " ".join([f"{counts['replayed']:,} of {letters} {landed}.", *rest])
