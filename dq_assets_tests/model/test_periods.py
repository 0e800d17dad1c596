from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dq_assets.model.periods import Cadence

BERLIN = Cadence("day", ZoneInfo("Europe/Berlin"))
ODD_ZONES = ["America/Santiago", "America/Havana", "Australia/Lord_Howe", "Asia/Kathmandu", "UTC"]


@pytest.mark.parametrize(("day", "hours"), [("2026-03-29", 23), ("2026-10-25", 25)])
def test_a_day_lasts_as_long_as_its_zone_says(day, hours):
    period = BERLIN.period_named(day)
    assert period.end - period.start == timedelta(hours=hours)


def test_lag_is_in_real_seconds_across_a_change_of_clocks(lab):
    lab.save(timezone="Europe/Berlin")
    lab.items()
    lab.sync("sku", "2026-10-24T00:15")
    assert lab.status("sku", "2026-10-25T12:00").lag == timedelta(hours=13)


@given(
    st.sampled_from(["day", "hour"]),
    st.sampled_from(ODD_ZONES),
    st.integers(0, 365 * 48).map(
        lambda n: datetime(2026, 1, 1, tzinfo=UTC) + n * timedelta(minutes=30)
    ),
)
def test_periods_cover_time_with_no_gap_or_overlap(every, zone, instant):
    cadence = Cadence(every, ZoneInfo(zone))
    period = cadence.period_at(instant)
    assert period.start <= instant < period.end
    assert cadence.period_at(period.end).start == period.end
    assert cadence.last_closed(instant).end == period.start
    assert cadence.period_named(period.label) == period
