import random
from decimal import Decimal

import pandas as pd
import pandera.errors
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dq_assets.model.elements import JsonSchema
from dq_assets.validation.fast_path import surely_valid
from dq_assets.validation.json_schema import SchemaValidator, as_json
from dq_assets_tests.support.lab import ordered

pytestmark = pytest.mark.slow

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
    validator = SchemaValidator(JsonSchema(document))
    one_by_one = [not validator.errors(value) for value in as_json(values)]
    assert validator.accepts(values).to_pylist() == one_by_one


@settings(max_examples=400)
@given(st.lists(st.sampled_from(list(KEYWORDS)), max_size=2), COLUMNS, st.data())
def test_a_column_is_validated_as_its_values_are_one_by_one(keywords, values, data):
    assert_agree({keyword: data.draw(KEYWORDS[keyword]) for keyword in keywords}, values)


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


def declare(lab, kind, rows):
    """Declares the element `subject` over `rows`, as an anchor, attribute or link cardinality."""
    values = ", ".join(f"({a}, {b})".replace("None", "NULL") for a, b in rows)
    lab.db.run("CREATE TABLE pairs (a BIGINT, b BIGINT)", f"INSERT INTO pairs VALUES {values}")
    query = "SELECT a FROM pairs" if kind == "anchor" else "SELECT a, b FROM pairs"
    if kind == "anchor":
        lab.declare("anchors", "subject", query=query, schema={"maximum": 150})
    elif kind == "attribute":
        lab.attribute(query, "subject", schema={"maximum": 150})
    else:
        lab.link(query, kind, "subject")


def rejected_by_pandera(lab, rows):
    schema = lab.project().pandera_schema("subject")
    columns = zip(schema.columns, zip(*rows, strict=True), strict=True)
    table = pa.table({name: pa.array(values, pa.int64()) for name, values in columns})
    try:
        schema.validate(table.to_pandas(types_mapper=pd.ArrowDtype), lazy=True)
    except pandera.errors.SchemaErrors as errors:
        return {rows[index] for index in errors.failure_cases["index"]}
    return set()


@pytest.mark.both_warehouses
@pytest.mark.parametrize("kind", ["anchor", "attribute", "1:1", "N:1", "1:N", "M:N"])
def test_the_dead_letters_are_the_rows_that_the_pandera_schema_rejects(lab, kind):
    """That is, of the query's distinct rows, less those in which a NULL means "not set"."""
    rng = random.Random(16)
    ids = [*[None] * 10, *range(200)]
    rows = [(rng.choice(ids), rng.choice(ids)) for _ in range(150)]
    rows += rng.sample(rows, 20)
    declare(lab, kind, rows)
    [element] = lab.project().elements("subject")
    distinct = {row[: element.width] for row in rows}
    candidates = ordered(r for r in distinct if all(r[i] is not None for i in element.optional))
    rejected = rejected_by_pandera(lab, candidates)
    lab.sync("subject", 0)
    assert ordered(lab.letters(name="subject")) == ordered(rejected)
    assert lab.table("subject") == ordered(set(candidates) - rejected) != []
    assert rejected or kind == "M:N"


@pytest.mark.parametrize("kind", ["attribute", "M:N"])
def test_a_sync_drops_the_repeats_and_unset_values_that_the_pandera_schema_rejects(lab, kind):
    rows = [(1, 5), (1, 5), (2, None), (3, 7)]
    declare(lab, kind, rows)
    assert rejected_by_pandera(lab, rows) == {(1, 5), (2, None)}
    lab.sync("subject", 0)
    assert (lab.table("subject"), lab.letters()) == ([(1, 5), (3, 7)], [])


def test_panderas_off_switch_does_not_bypass_validation(lab, monkeypatch):
    lab.items(schema={"pattern": "1"})
    monkeypatch.setenv("PANDERA_VALIDATION_ENABLED", "False")
    lab.spawn("sync").communicate()
    assert lab.table("sku") == [(1, "S1")]
