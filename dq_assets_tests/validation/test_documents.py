"""Which documents can land, which mean "not set", and how a schema judges their numbers."""

import json

import pyarrow as pa
import pytest

from dq_assets.batches import documents
from dq_assets.model.elements import JsonSchema
from dq_assets.validation.json_schema import SchemaValidator


def test_only_brackets_outside_strings_count_as_depth():
    deep = "[" * 200 + "1" + "]" * 200
    shallow = [json.dumps(value) for value in (["\\", '"' + "[" * 500], [{"a": []}] * 500)]
    too_deep = [f'["]]", "\\\\", {deep}]', f'{{"\\"": {deep}}}']
    texts = pa.array([None, deep, *shallow, *too_deep])
    assert documents.unstorable(texts, is_checked=True).to_pylist() == [False] * 4 + [True] * 2


def test_checked_documents_are_not_parsed(monkeypatch):
    monkeypatch.setattr(documents, "orjson", None)
    texts = pa.array([json.dumps([{"info": "finance", "n": 1.5}] * 500), "null", None])
    assert documents.unstorable(texts, is_checked=True).true_count == 0


def test_unset_documents_match_apart_from_white_space():
    matching = ["{}", " {\n} ", '{"a b":[1]}', '"N/A"', "null"]
    others = ['{"ab": [1]}', "[{}]", '"null"', None]
    found = documents.is_any_of(pa.array(matching + others), ["{}", '{"a b": [1]}', "N/A", "null"])
    assert found.to_pylist() == [True] * 5 + [False] * 4


@pytest.mark.parametrize(
    ("rule", "valid", "invalid"),
    [
        ({"multipleOf": 0.01}, "19.99", "19.990000000000000001"),
        ({"maximum": 2**64}, str(2**64), str(2**64 + 1)),
        ({"exclusiveMinimum": 0}, "1e-400", "0e0"),
        ({"maximum": 1}, "-" + "1" * 5000, "1" * 5000),
        ({"maximum": 1}, "1", "1e" + "9" * 30),
    ],
    ids=range(5),
)
def test_a_schema_sees_every_digit(rule, valid, invalid):
    validator = SchemaValidator(JsonSchema({"items": rule}))
    texts = pa.array([f"[{valid}]", f"[{invalid}]", None])
    assert validator.accepts_documents(texts).to_pylist() == [True, False, True]
    assert validator.document_errors(f"[{invalid}]", "doc")[0].startswith("doc")
