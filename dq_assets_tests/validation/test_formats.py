"""The `format` keyword, in each draft and wherever a schema is used."""

import json
from decimal import Decimal

import pytest

from dq_assets.config.schemas import load_schema
from dq_assets.errors import ConfigError
from dq_assets.validation.json_schema import SchemaValidator

DRAFTS = [
    *(f"http://json-schema.org/draft-0{n}/schema#" for n in (4, 6, 7)),
    *(f"https://json-schema.org/draft/{date}/schema" for date in ("2019-09", "2020-12")),
]
AN_ID = "0e37df36-f698-11e6-8dd4-cb9ced3df976"
RECORD = {
    "$schema": DRAFTS[2],
    "type": "object",
    "properties": {
        "ref": {"type": "string", "format": "uuid"},
        "qty": {"type": "integer", "format": "int32"},
    },
}
GOOD, BAD = {"ref": AN_ID, "qty": 2**31 - 1}, {"ref": "x", "qty": 2**31}
ERRORS = ['qty: 2147483648 is not a "int32" (format)', 'ref: "x" is not a "uuid" (format)']


@pytest.mark.parametrize("draft", DRAFTS)
@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("uuid", [AN_ID, 5], ["x"]),
        ("duration", ["P1D"], ["1 day"]),
        ("int32", [-(2**31), 2**31 - 1, 1.0, True, None], [-(2**31) - 1, 2**31, Decimal("1.5")]),
        ("int64", [2**63 - 1, str(-(2**63))], [2**63, -(2**63) - 1, str(2**63), "many"]),
        ("uint8", [0, 255], [-1, 256]),
        ("float", [1.5, Decimal("3.4e38")], [1e39]),
        ("double", [1e308], [Decimal("1e309")]),
        ("byte", ["", "YQ==", "YWJj"], ["YQ=", "a b"]),
        ("password", ["anything"], []),
    ],
)
def test_a_format_is_checked_in_every_draft(tmp_path, draft, name, good, bad):
    schema = load_schema({"$schema": draft, "format": name}, tmp_path / "dq.yaml")
    validator = SchemaValidator(schema)
    assert [value for value in [*good, *bad] if not validator.is_valid(value)] == bad


def test_an_elements_values_are_checked(lab):
    rows = "SELECT 1 AS id, {} AS v UNION SELECT 2, {}"
    lab.attribute(
        rows.format(f"'{AN_ID}'", "'x'"), "ref", schema={"$schema": DRAFTS[2], "format": "uuid"}
    )
    lab.attribute(rows.format(2**31 - 1, 2**31), "qty", schema={"format": "int32"})
    lab.sync("*", 0)
    assert (lab.table("ref"), lab.table("qty")) == ([(1, AN_ID)], [(1, 2**31 - 1)])


def test_a_feeds_records_are_checked_through_a_reference_into_an_openapi_file(lab):
    (lab.folder / "api.json").write_text(json.dumps({"components": {"schemas": {"Order": RECORD}}}))
    lab.feed({"$ref": "api.json#/components/schemas/Order"})
    lab.drop("a.jsonl", [GOOD, BAD])
    lab.ingest()
    assert lab.records() == [tuple(GOOD.values())]
    [(errors,)] = lab.sql("SELECT errors FROM dead_letters")
    assert sorted(errors) == ERRORS


def test_a_manifests_records_are_checked(lab):
    (lab.folder / "schemas").mkdir()
    (lab.folder / "schemas/part.json").write_text(json.dumps(RECORD))
    lab.declare("manifests", "parts", path="inbox/parts/*", schemas="schemas")
    records = [{"id": "a", "kind": "part", **GOOD}, {"id": "b", "kind": "part", **BAD}]
    lab.drop("a.json", json.dumps({"MasterData": records}), "parts")
    [result] = lab.ingest()
    assert {id_: sorted(errors) for id_, errors in result.invalid_records.items()} == {"b": ERRORS}


@pytest.mark.parametrize(
    ("name", "remedy"), [("datetime", "Did you mean 'date-time'?"), ("phone", "`pattern`")]
)
def test_an_unknown_format_is_refused_with_a_remedy(tmp_path, name, remedy):
    with pytest.raises(ConfigError) as caught:
        load_schema({"items": {"format": name}}, tmp_path / "dq.yaml")
    assert caught.value.cause == f"the schema has an unknown format {name!r}."
    assert remedy in caught.value.remedy
