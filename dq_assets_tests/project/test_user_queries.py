"""People's own queries on the warehouse, beside the pipeline's work."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from dq_assets import DqError, Failed, WarehouseResource

pytestmark = pytest.mark.slow

GREEDY = "SELECT length(string_agg(md5(range::text), '')) AS n FROM range(3000000)"


def test_a_query_is_not_held_to_the_pipelines_memory_limit(lab):
    lab.items()
    lab.save(memory_limit="40MB")
    lab.sync("sku", 0)
    assert lab.dq("sql", GREEDY, "--csv").stdout.split() == ["n", "96000000"]
    with WarehouseResource(database="", project=str(lab.folder)).get_connection() as connection:
        assert connection.execute(GREEDY).fetchall() == [(96_000_000,)]
    with lab.project().warehouse.read() as session:
        assert session.rows("SELECT current_setting('memory_limit')") == [("38.1 MiB",)]


def test_a_write_inside_a_select_fails_within_the_lock_timeout(lab):
    lab.items()
    lab.feed()
    lab.save(lock_timeout="1s", publish="copy.duckdb")
    lab.sync("*", 0)
    lab.drop("a.jsonl", [{"num": 1, "price": 1}])
    project = lab.project(1)
    with project.select("SELECT * FROM sku") as reader:
        assert all("held open by a select()" in str(outcome) for outcome in project.sync())
        with pytest.raises(DqError, match="held open by a select"):
            project.dead_letters().dismiss()
        assert (len(project.sql("SELECT * FROM things")), len(reader.read_all())) == (3, 3)
    assert not any(isinstance(outcome, Failed) for outcome in project.sync())


@pytest.mark.parametrize("warehouse", ["postgres"])
def test_a_result_from_postgres_keeps_its_types(lab):
    lab.items()
    lab.sync("sku", 0)
    values = {
        "1::smallint": 1,
        "true": True,
        "0.1::float8": 0.1,
        "1 / 8.0": Decimal("0.125"),
        "2.5::numeric(4,2)": Decimal("2.50"),
        "'NaN'::numeric": "NaN",
        "DATE '2026-04-27'": date(2026, 4, 27),
        "DATE 'infinity'": "infinity",
        "TIMESTAMPTZ '2026-04-27 01:00+01'": datetime(2026, 4, 27, tzinfo=UTC),
        "INTERVAL '1 month 2 hours'": "P1MT2H",
        "'\\x00ff'::bytea": b"\0\xff",
        "ARRAY['a,b', NULL]": ["a,b", None],
        "ARRAY[1, 2]": [1, 2],
        "'{\"a\": 1.10}'::jsonb": '{"a": 1.10}',
        "NULL::numeric": None,
        "ARRAY[INTERVAL '1 day']": "{P1D}",
    }
    with lab.project().select(f"SELECT {', '.join(values)}") as reader:
        assert [column[0].as_py() for column in reader.read_all()] == list(values.values())
    assert len(lab.project().sql("SELECT *, 1 / 3.0 FROM sku WHERE false")) == 0
    assert lab.dq("sql", "SELECT").exit_code == 0
