from decimal import Decimal

import pandera.errors
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dq_assets.model.elements import JsonSchema
from dq_assets.validation.fast_path import surely_valid
from dq_assets.validation.json_schema import SchemaValidator, as_json

PIECES = (
    r"a b - \s \S \d \w \W . ^ $ * + ? | ( ) (?: (?= [a-c] [^a] [\d-] [\s] {2} {1,} \. \b".split()
)
NUMBERS = st.sampled_from([0, 1, -1, 5, 2**53, 2**53 + 1, Decimal("0.1"), Decimal("19.99")])
KEYWORDS = {
    "type": st.sampled_from(["string", "integer", "number", "boolean", ["string", "null"]]),
    "minimum": NUMBERS,
    "exclusiveMaximum": NUMBERS,
    "multipleOf": st.sampled_from([1, 2, 10, Decimal("0.01"), Decimal("0.1"), Decimal("1E+1")]),
    "maxLength": st.integers(0, 3),
    "enum": st.just(["a", 5, None]),
    "format": st.sampled_from(["date", "date-time", "email", "int32", "uint64", "float", "byte"]),
}
WORDS = st.text("ab1 -.\n\r\té٣\u00a0", max_size=4)
COLUMNS = st.one_of(
    st.lists(WORDS).map(lambda v: pa.array(v, pa.string())),
    st.lists(st.sampled_from([0, -1, 5, 10, 2**53, 2**53 + 1])).map(
        lambda v: pa.array(v, pa.int64())
    ),
    st.lists(st.decimals(-20, 20, places=2)).map(lambda v: pa.array(v, pa.decimal128(4, 2))),
    st.lists(st.floats() | st.just(0.1)).map(lambda v: pa.array(v, pa.float64())),
    st.lists(st.sampled_from([0.1, 19.99, 5.0])).map(lambda v: pa.array(v, pa.float32())),
    st.lists(st.dates()).map(lambda v: pa.array(v, pa.date32())),
    st.lists(st.datetimes()).map(lambda v: pa.array(v, pa.timestamp("us"))),
)


def assert_agree(document, values):
    judge = SchemaValidator(JsonSchema(document))
    assert judge.accepts(values).to_pylist() == [not judge.errors(v) for v in as_json(values)]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(list(KEYWORDS)), max_size=2), COLUMNS, st.data())
def test_a_column_gets_the_verdicts_that_its_values_get_one_by_one(words, values, data):
    assert_agree({word: data.draw(KEYWORDS[word]) for word in words}, values)


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), st.lists(WORDS, min_size=20))
def test_patterns_mean_what_json_schema_says(pattern, words):
    try:
        SchemaValidator(JsonSchema({"pattern": pattern}))
    except ValueError:
        assume(False)
    assert_agree({"pattern": pattern}, pa.array(words))


def test_an_everyday_schema_needs_no_validator_call():
    schema = {"type": "string", "pattern": "^[A-Z0-9-]+$", "maxLength": 9}
    assert surely_valid(schema, pa.array(["SKU-1", "sku"])).to_pylist() == [True, False]


def test_the_pandera_schema_holds_the_kinds_rules_and_the_json_schema(lab):
    lab.items(schema={"pattern": "^S"})
    lab.sync("sku", 0)
    schema, frame = lab.project().pandera_schema("sku"), lab.project().sql("FROM sku ORDER BY id")
    assert len(schema.validate(frame)) == 3
    frame.loc[0, "id"], frame.loc[2, "sku"] = 2, "bad"
    with pytest.raises(pandera.errors.SchemaErrors) as caught:
        schema.validate(frame, lazy=True)
    assert set(caught.value.failure_cases["check"]) == {"field_uniqueness", "json_schema"}


def test_panderas_off_switch_does_not_bypass_validation(lab, monkeypatch):
    lab.items(schema={"pattern": "1"})
    monkeypatch.setenv("PANDERA_VALIDATION_ENABLED", "False")
    lab.spawn("sync").communicate()
    assert lab.table("sku") == [(1, "S1")]
