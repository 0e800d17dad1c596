import pytest

from dq_assets_tests.support.daemon import dq_dev
from dq_assets_tests.support.lab import label, stamp
from dq_assets_tests.support.runs import YESTERDAY as Y


@pytest.mark.on("postgres")
def test_a_backfill_runs_oldest_first_and_stops_only_the_element_that_fails(lab):
    lab.items()
    lab.db.run(
        "CREATE INDEX ON items (id)", f"ALTER DATABASE {lab.db.name} SET enable_seqscan = off"
    )
    lab.attribute("SELECT id, 1 / (length(sku) - 1) AS fragile FROM items", changed_at="at_")
    lab.sync("*", Y - 3)
    lab.db.run(
        f"UPDATE items SET sku = 'DAY-1', at_ = {stamp(Y - 2)} WHERE id = 1",
        f"UPDATE items SET sku = '0', at_ = {stamp(Y - 1)} WHERE id = 2",  # a division by zero
    )
    days = [label(Y - 2), label(Y - 1), label(Y)]
    with dq_dev(lab) as dev:
        [run] = dev.backfill(["things", "sku", "value"], days)
        assert run.is_failure
        assert dev.materialized("sku") == [(day, "applied") for day in days]
        assert dev.materialized("value") == [(days[0], "applied")]
        assert [day for day, _ in dev.materialized("things")] == days
