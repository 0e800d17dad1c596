"""`history` and `refresh` in `defaults`, and the mistakes in a `refresh`."""

from datetime import timedelta

import pytest

from dq_assets.errors import ConfigError


def test_a_default_history_or_refresh_is_for_the_tables_that_can_have_it(lab):
    lab.save(defaults={"history": True, "refresh": "2h"})
    lab.declare_table("orders", columns={"sku": None, "qty": {"history": True}})
    lab.declare_table("hourly", every="hour")
    lab.declare_table("plain", history=False, refresh="never")
    lab.declare_table("keyless", key=[], columns="*", refresh="never")
    lab.attribute("SELECT 1, 2", refresh="5m")
    lab.link("SELECT 1, 2", "N:1", refresh="never")
    elements = lab.project().elements()
    assert {e.name for e in elements if e.history} == {"orders", "orders__qty", "hourly", "things"}
    minutes = {e.synced_with: e.refresh / timedelta(minutes=1) for e in elements if e.refresh}
    assert minutes == {"orders": 120, "things": 120, "value": 5}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"refresh": "15s"}, "at least 1m and less than a day"),
        ({"refresh": "24h"}, "at least 1m and less than a day"),
        ({"refresh": "1h", "every": "hour"}, "`refresh` must be shorter than one hour"),
    ],
)
def test_a_refresh_must_fit_between_two_periods(lab, spec, message):
    lab.declare_table("orders", **spec)
    with pytest.raises(ConfigError, match=rf"dq.yaml:\d+ .*{message}"):
        lab.project()
