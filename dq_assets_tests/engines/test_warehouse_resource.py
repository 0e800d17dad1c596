"""`WarehouseResource` applies the settings of `DuckDBResource`, or refuses them."""

import pytest

from dq_assets import DqError, WarehouseResource

pytestmark = pytest.mark.slow

SETTINGS = "SELECT current_setting('default_order'), current_setting('memory_limit')"


@pytest.fixture(autouse=True)
def synced(lab):
    lab.items()
    lab.sync("sku", 0)


def fetch(lab, query="SELECT count(*) FROM sku", **settings):
    resource = WarehouseResource(project=str(lab.folder), **settings)
    with resource.get_connection() as connection, connection.cursor() as cursor:
        return cursor.execute(query).fetchall()


@pytest.mark.both_warehouses
def test_database_is_optional_and_must_name_the_warehouse(lab):
    database = lab.project().config.warehouse.database
    assert fetch(lab) == fetch(lab, database=database) == [(3,)]
    for other in ("other.duckdb", ":memory:"):
        with pytest.raises(DqError, match="`database` is not the project's warehouse"):
            fetch(lab, database=other)


def test_a_relative_database_starts_at_the_project(lab):
    assert fetch(lab, database="warehouse.duckdb") == [(3,)]


def test_connection_config_applies_only_until_the_block_ends(lab):
    config = {"default_order": "DESC", "memory_limit": "1GiB", "threads": 1}
    with lab.project().warehouse.database.shared(write=True, wait=5) as pipeline:
        before = pipeline.execute(SETTINGS).fetchall()
        assert fetch(lab, SETTINGS, connection_config=config) == [("DESC", "1.0 GiB")]
        assert pipeline.execute(SETTINGS).fetchall() == before


@pytest.mark.parametrize("config", [{"access_mode": "READ_ONLY"}, {"no_such_setting": 1}])
def test_a_setting_that_cannot_be_applied_is_named_and_the_file_is_released(lab, config):
    with pytest.raises(DqError, match=f"setting {next(iter(config))!r} cannot be applied"):
        fetch(lab, connection_config=config)
    assert len(lab.table("sku")) == 3


@pytest.mark.parametrize("warehouse", ["postgres"])
def test_postgres_refuses_connection_config(lab):
    with pytest.raises(DqError, match="takes no DuckDB settings"):
        fetch(lab, connection_config={"threads": 1})
