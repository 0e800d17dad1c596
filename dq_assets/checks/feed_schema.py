"""A feed's check `schema`: whether all its files have landed, with few enough dead letters."""

import shlex
from collections.abc import Iterator, Sequence
from functools import partial

from dq_assets.checks.base import Check, CheckResult, Finding
from dq_assets.checks.feed_actions import SEND_AGAIN, actions, dismiss_link, name_of
from dq_assets.checks.lag import failure_finding
from dq_assets.checks.markdown import JobLink, escape, no_link
from dq_assets.checks.schema import dead_letter_tables, validity_metadata
from dq_assets.checks.state import IntakeState
from dq_assets.model.deliveries import DayTotal, Delivery
from dq_assets.model.feeds import STDIN, Feed, Inbox, Intake
from dq_assets.model.outcomes import Failure, Validity
from dq_assets.model.plurals import count
from dq_assets.model.problems import Problem
from dq_assets.outputs.rejects.names import sheet_of
from dq_assets.privacy.disclosure import WHERE_TO_READ
from dq_assets.runtime.backoff import FAILURE_GRACE

_DESCRIBED = 5  # bad files. The rest are in a table
_LISTED = 20  # missing files
_REPLAY = (
    "Run `dq dead-letters list` to see the dead letters. Then export, fix and replay them, or "
    "dismiss them."
)


class FeedSchemaCheck(Check[IntakeState]):
    name = "schema"
    asset_type = Inbox
    description = "Every file was loaded, with no more open dead letters than `min_valid` allows."

    def evaluate(self, state: IntakeState, link: JobLink) -> CheckResult:
        findings = []
        if state.last_failure:
            alert = _failure_alert(state, state.last_failure.failure)
            # Its remedy may quote a file's name, which must not choose a job to link to.
            findings.append(failure_finding(state.name, state.last_failure, no_link, alert))
        if missing := [d for d in state.summary.unresolved if d.status == "missing"]:
            findings.append(_missing_finding(state.asset, missing, link))
        judged = [(d, _problem(state, d)) for d in state.summary.unresolved if d not in missing]
        bad = [(delivery, problem) for delivery, problem in reversed(judged) if problem]
        findings += _file_findings(state, bad, link)
        if state.status.validity is None:
            return CheckResult(findings)
        intake = state.config.intakes[state.name]
        metadata = validity_metadata(state.status.validity, not isinstance(intake, Feed))
        if isinstance(intake, Feed) and intake.mode == "snapshot":
            del metadata["valid"]  # the sum of a day's snapshots, which replace each other
        if len(bad) > _DESCRIBED:
            metadata["files_in_trouble"] = [{"file": p.full_detail} for _, p in bad[:200]]
        tolerated = [delivery for delivery, problem in reversed(judged) if not problem]
        paragraphs = [
            _tolerated(state, d, link) for d in tolerated[: max(_DESCRIBED - len(bad), 0)]
        ]
        footer = "\n\n".join([*paragraphs, *_repeats(state), _totals(state, link)])
        has_letters = any(day.open for day in state.summary.days)
        details = partial(dead_letter_tables, state.context, state.name) if has_letters else None
        return CheckResult(findings, "", metadata, footer, details)


def _failure_alert(state: IntakeState, failure: Failure) -> Problem | None:
    """A transient failure is alerted only when it has lasted, or has made the feed late."""
    if failure.kind == "transient" and not state.status.lag and state.failing_for < FAILURE_GRACE:
        return None
    headline, detail = (
        "a file cannot be ingested",
        f"{failure.public_cause} None of its records was loaded.",
    )
    if state.last_failure and state.last_failure.is_of_listing:
        headline, detail = "its inbox cannot be read", failure.public_cause
    return Problem.of(state.asset, "failure", headline, detail, failure.public_remedy)


def _problem(state: IntakeState, delivery: Delivery) -> Problem | None:
    """The problem of a file with open letters, unless `min_valid` allows that many."""
    inbox = state.asset
    # Letters that were replayed or dismissed no longer count against their file.
    valid = delivery.valid + delivery.invalid - delivery.open
    validity = Validity(valid, delivery.open, inbox.min_valid)
    detail, remedy = "None of its records was loaded.", _REPLAY
    if delivery.status == "refused":
        headline, remedy = "a file was refused", delivery.remedy
        if not delivery.may_be_forced and delivery.file != STDIN:
            dismiss = f"dq dead-letters dismiss {inbox.name} --origin {shlex.quote(delivery.file)}"
            remedy = f"{remedy} {SEND_AGAIN} run `{dismiss}`."
    elif delivery.status == "rejected":
        headline = "a manifest was rejected"
    elif not validity.passed:
        headline, detail = "too many invalid records", str(validity)
    else:
        return None
    if sheet := sheet_of(state.context, delivery):
        mend = f"Mend the sheet {sheet}, and put it into the feed's inbox."
        remedy = mend if delivery.status == "landed" else f"{remedy} Its errors are in {sheet}."
    raw_cause = delivery.cause  # it may quote a record, so alerts leave it out
    return Problem.of(
        inbox,
        "delivery",
        headline,
        detail=f"{delivery.file}: {detail}",
        remedy=f"{remedy} {WHERE_TO_READ}" if raw_cause else remedy,
        cause=f"{inbox.name} {delivery.digest[:16]}",
        evidence=f"{delivery.file}: {raw_cause}" if raw_cause else "",
    )


def _file_findings(
    state: IntakeState, bad: Sequence[tuple[Delivery, Problem]], link: JobLink
) -> Iterator[Finding]:
    """Each file is alerted, and the newest few are shown with what can be done about them."""
    for delivery, problem in bad[:_DESCRIBED]:
        headline = f"**{problem.headline.capitalize()}** on {delivery.day}."
        text = f"{headline} {escape(problem.full_detail)}\n\n{actions(state, delivery, link)}"
        yield Finding("error", text, problem)
    if rest := bad[_DESCRIBED:]:
        yield Finding("error", f"There are also problems with {count(len(rest), 'earlier file')}.")
        yield from (Finding("error", "", problem) for _, problem in rest)


def _missing_finding(inbox: Inbox, missing: Sequence[Delivery], link: JobLink) -> Finding:
    """One finding for all files that the warehouse has lost."""
    ordered = sorted(missing, key=lambda delivery: delivery.received_at)
    named, cause = ordered[:_LISTED], "The warehouse was restored, or the feed's table was dropped."
    more = f"and {len(ordered) - _LISTED:,} more" if len(ordered) > _LISTED else ""
    files = [f"{'the stream' if d.file == STDIN else d.file} of {d.day}" for d in named]
    detail = f"{cause} Missing: {', '.join(filter(None, [*files, more]))}."
    remedy = (
        "Run `dq ingest` to load the files that are still in the inbox, and have the others sent "
        "again. Each lost file has a dead letter with the reason `missing`. If you no longer want "
        "a file, dismiss its dead letter."
    )
    alert = Problem.of(inbox, "delivery", "the warehouse has lost records", detail, remedy)
    items = [f"{name_of(d)}, or {dismiss_link('dismiss it', d, link)}" for d in named]
    text = (
        f"**The warehouse has lost records.** {cause} Files that are still in the inbox are "
        "loaded again when the feed is materialized. If they are gone, have them sent again:\n\n"
    )
    return Finding("error", text + "\n".join(f"- {i}" for i in [*items, more] if i), alert)


def _tolerated(state: IntakeState, delivery: Delivery, link: JobLink) -> str:
    letters = count(delivery.open, "open dead letter")
    text = f"`min_valid` allows the {letters} of {name_of(delivery)}."
    return f"{text}\n\n{actions(state, delivery, link)}"


def _repeats(state: IntakeState) -> Iterator[str]:
    """Names the files that were skipped, unless a later day has had a delivery."""
    last = max(state.repeats, key=lambda repeats: repeats.day, default=None)
    if last and str(last.day) >= (state.status.last_period or ""):
        yield f"Skipped on {last.day}: {count(last.count, 'repeat')}. {escape(last.lines)}"


def _totals(state: IntakeState, link: JobLink) -> str:
    days, sentences = state.summary.days, []
    if last := next((day for day in reversed(days) if day.is_delivered), None):
        sentences.append(_last_day(state.config.intakes[state.name], last))
    if still_open := sum(day.open for day in days):
        since = min(day.day for day in days if day.open)
        letters = link(count(still_open, "open dead letter"), "dead_letters", state.name)
        return " ".join([*sentences, f"The feed has {letters}, since {since}."])
    return " ".join([*sentences, "No dead letter is open."])


def _last_day(intake: Intake, day: DayTotal) -> str:
    """A day's snapshots replace each other, so the sum of their records would mean nothing."""
    if not isinstance(intake, Feed):
        return f"On {day.day}, {count(day.landed, 'manifest')} landed."
    if intake.mode != "snapshot":
        return f"On {day.day}, {count(day.landed, 'record')} landed."
    deleted = f" That day, the table lost {count(day.deleted, 'row')}." if day.deleted else ""
    return f"The last snapshot that landed came on {day.day}.{deleted}"
