"""`${NAME}` and `${NAME:-default}` in `dq.yaml`."""

import json

import pytest

from dq_assets.config import load_config
from dq_assets.errors import ConfigError


def load(folder, **settings):
    (folder / "dq.yaml").write_text(json.dumps(settings))
    return load_config(folder)


@pytest.mark.parametrize(
    ("value", "name"), [(None, "dev.duckdb"), ("", "dev.duckdb"), ("live.duckdb", "live.duckdb")]
)
def test_the_warehouse_is_the_variable_or_else_its_default(tmp_path, monkeypatch, value, name):
    if value is not None:
        monkeypatch.setenv("DQ_WH", value)
    assert load(tmp_path, warehouse="${DQ_WH:-dev.duckdb}").warehouse.path == tmp_path / name


def test_a_default_works_in_every_setting_that_takes_variables(tmp_path):
    config = load(
        tmp_path,
        environment="${UNSET:-dev}",
        publish="copy${UNSET:-}.duckdb",
        heartbeat="${UNSET:-http://127.0.0.1:1/beat}",
        alerts={"default": ["${UNSET:-json://127.0.0.1:1}"]},
        sources={"shop": "mysql://u:$ecret@${UNSET:-127.0.0.1}:${UNSET:-1}/shop"},
        feeds={"orders": {"path": "${UNSET:-inbox}/*", "schema": {"type": "object"}}},
    )
    address = config.sources["shop"].address
    assert (address.password, address.host, address.port) == ("$ecret", "127.0.0.1", 1)
    assert (config.environment, config.publish.name) == ("dev", "copy.duckdb")
    assert config.heartbeat == "http://127.0.0.1:1/beat"
    assert config.alerts == {"default": ("json://127.0.0.1:1",)}
    assert config.intakes["orders"].inbox.folder == tmp_path / "inbox"


@pytest.mark.parametrize(
    "text",
    "${WH-hunter2} ${WH:?hunter2} ${WH:=x} ${env:WH} ${WH ${} ${{WH}} ${A:-${B}} $WH".split(),
)
def test_any_other_form_is_refused_without_being_quoted(tmp_path, text):
    with pytest.raises(ConfigError, match=r"dq\.yaml:1  warehouse: .* not supported") as caught:
        load(tmp_path, warehouse=text)
    assert "${NAME:-default}" in caught.value.remedy
    assert "hunter2" not in str(caught.value)


def test_an_empty_default_cannot_stand_for_a_whole_setting(tmp_path):
    with pytest.raises(ConfigError, match="UNSET is not set"):
        load(tmp_path, warehouse="${UNSET:-}")


def test_a_variables_value_is_not_expanded_again(tmp_path, monkeypatch):
    monkeypatch.setenv("DQ_URL", "mysql://u:a${b:c@127.0.0.1/shop")
    assert load(tmp_path, sources={"s": "${DQ_URL}"}).sources["s"].address.password == "a${b:c"
