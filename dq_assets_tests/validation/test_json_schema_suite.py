"""The standard's own cases, for feed records and for an element's values."""

import json
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pytest

from dq_assets.batches.columns import ColumnBatch, arrow_type, json_text
from dq_assets.config.fields import fields_of
from dq_assets.config.schemas import load_schema
from dq_assets.ingest.formats.jsonl import parse_lines
from dq_assets.model.elements import Column
from dq_assets.validation.elements import RowValidator
from dq_assets.validation.records import RecordValidator
from dq_assets_tests.support.lab import shared_data

pytestmark = pytest.mark.slow


@pytest.fixture
def groups(tmp_path):
    """Each schema as the product loads it, with its cases."""
    loaded = []
    for path in sorted(shared_data("json-schema-test-suite").glob("tests/draft2020-12/*.json")):
        for group in json.loads(path.read_text(), parse_float=Decimal):
            text = json_text(group["schema"])
            is_remote = path.stem in ("refRemote", "vocabulary") or (
                path.stem == "dynamicRef" and "localhost:1234" in text
            )
            cases = [c for c in group["tests"] if "only an annotation" not in c["description"]]
            if not is_remote:
                loaded.append((load_schema(group["schema"], tmp_path / "dq.yaml"), cases))
    return loaded


def test_feed_records_are_validated_as_the_standard_says(lab, groups):
    lab.feed()
    feed, wrong = lab.project().config.intakes["orders"], []
    for schema, cases in groups:
        validator = RecordValidator(replace(feed, schema=schema, fields=fields_of(schema)), "")
        batch = parse_lines([json_text(case["data"]) for case in cases], 0)
        valid = validator.validate(batch.records).valid
        wrong += [(schema.document, c) for n, c in enumerate(cases) if c["valid"] != (n in valid)]
    assert wrong == []
    assert sum(len(cases) for _, cases in groups) > 1100


def as_column(value):
    for kind, name in [(bool, "BOOLEAN"), (str, "TEXT"), (int, "BIGINT"), (Decimal, "DOUBLE")]:
        if isinstance(value, kind):
            if name == "BIGINT" and abs(value) >= 2**63:
                name = "DECIMAL(38,0)"
            return name, pa.array([float(value) if name == "DOUBLE" else value], arrow_type(name))
    return None


def test_an_elements_values_are_validated_as_the_standard_says(lab, groups):
    lab.items()
    element, wrong, checked = lab.project().config.elements["sku"], [], 0
    for schema, cases in groups:
        for case in cases:
            if column := as_column(case["data"]):
                columns = [Column("id", "BIGINT", ""), Column("v", column[0], "")]
                validator = RowValidator(replace(element, schema=schema), columns)
                errors = validator.row_errors([ColumnBatch(pa.array([1])), ColumnBatch(column[1])])
                if case["valid"] != (errors.null_count == 1):
                    wrong.append((schema.document, case))
                checked += 1
    assert wrong == []
    assert checked > 400
