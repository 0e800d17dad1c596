"""A feed's check `volume`: whether a day's number of records is in line with earlier days."""

from collections.abc import Iterator, Mapping
from datetime import date, timedelta
from functools import lru_cache
from statistics import median

from dq_assets.checks import anomalies
from dq_assets.checks.base import Check, CheckResult, Metric
from dq_assets.checks.markdown import JobLink
from dq_assets.checks.state import Asset, IntakeState
from dq_assets.checks.volume import describe_anomaly, volume_metrics, volume_result
from dq_assets.model.deliveries import DayTotal
from dq_assets.model.feeds import Inbox
from dq_assets.model.findings import Observation, Series, Volume
from dq_assets.model.plurals import count

_DAYS_WITH_FILES = 5  # that the past must have


class FeedVolumeCheck(Check[IntakeState]):
    name = "volume"
    description = (
        "The day's number of records is in line with earlier days. The check has no result in the "
        "feed's first week."
    )

    def applies_to(self, asset: Asset) -> bool:
        return isinstance(asset, Inbox) and asset.volume

    def evaluate(self, state: IntakeState, link: JobLink) -> CheckResult:
        return volume_result(state.asset, _judge(state))

    def metrics(self, state: IntakeState) -> Iterator[Metric]:
        return volume_metrics(_judge(state))


def _judge(state: IntakeState) -> Volume | None:
    """Judges the days up to yesterday, and today too if it is far off already."""
    today = state.context.now().astimezone(state.config.zone).date()
    totals = {total.day: total for total in state.summary.days if total.day <= today}
    if not totals or min(totals) == today:
        return None
    first = min(totals) + timedelta(1)  # the first day may hold a backlog
    days = [first + timedelta(n) for n in range((today - first).days)]
    series = _series_of(tuple(_observed(totals, day) for day in days))
    latest = _observed(totals, today - timedelta(1))
    with_today = _extend(series, _observed(totals, today))
    if _is_far_off_already(with_today, totals, today):
        series, latest = with_today, _observed(totals, today)
    label, records = latest
    if series.expected is None:
        return None
    counts = {"records": records, "records_expected": float(series.expected)}
    anomaly = series.anomaly
    found = {"records": describe_anomaly(anomaly, "records")} if anomaly else {}
    notices = tuple(found) if anomaly and anomaly.is_accepted else ()
    return Volume(
        state.name, label, f"{label}: {count(records, 'record')}.", counts, found, "", notices
    )


def _observed(totals: Mapping[date, DayTotal], day: date) -> Observation:
    total = totals.get(day)
    return str(day), total.valid + total.invalid if total else 0


@lru_cache(maxsize=1000)  # each tick of a sensor asks again
def _series_of(days: tuple[Observation, ...]) -> Series:
    series = Series()
    for day in days:
        series = _extend(series, day)
    return series


def _extend(series: Series, day: Observation) -> Series:
    if sum(records > 0 for _, records in series.usual) < _DAYS_WITH_FILES:
        return Series((*series.usual, day)[-anomalies.PAST_DAYS :])
    extended = anomalies.extend(series, day)
    was_silent, anomaly = series.anomaly and series.anomaly.latest[1] == 0, extended.anomaly
    if was_silent and anomaly and anomaly.latest == day and day[1] > anomaly.expected:
        return Series(series.usual, extended.expected)  # the supplier has caught up
    return extended


def _is_far_off_already(series: Series, totals: Mapping[date, DayTotal], today: date) -> bool:
    """Today may get more files, so it is too low only once it has its usual number of them."""
    anomaly = series.anomaly
    if today not in totals or anomaly is None or anomaly.latest != _observed(totals, today):
        return False
    past = (date.fromisoformat(label) for label, _ in series.usual)
    usual_files = median([totals[day].files for day in past if day in totals] or [0])
    return anomaly.latest[1] > anomaly.expected or totals[today].files >= usual_files > 0
