"""JSON documents that have their records in several lists."""

import json

import pytest

from dq_assets_tests.support.tables import INTEGER, TEXT, ingest_each, ingest_file

SALES = {
    "north": {"2025": [{"n": 1}], "2026": [{"n": 2}, {"n": 3}]},
    "south.east": {"2025": [], "2026": [{"n": 4}]},
}
SCHEMA = {"properties": {"region": TEXT, "year": INTEGER, "n": INTEGER}}


def test_init_drafts_wildcards_under_which_all_lists_land_with_their_keys(lab):
    (sample := lab.folder / "sales.json").write_text(json.dumps(SALES))
    assert "records: '{key_1}.{key_2}'" in lab.dq("init", "--feed", sample).stdout
    lab.drop("a.json", json.dumps(SALES | {"west": {"2027": [{"n": 5}]}}), "sales")
    lab.ingest()
    assert lab.sql("SELECT key_1, key_2, n FROM sales ORDER BY n") == [
        ("north", "2025", 1),
        ("north", "2026", 2),
        ("north", "2026", 3),
        ("south.east", "2026", 4),
        ("west", "2027", 5),
    ]


def test_a_key_gets_its_fields_type_and_stays_with_a_dead_letter(lab):
    document = {"north": {"2025": [{"n": "?"}, {}], "old": [{"n": 2}]}}
    ingest_file(lab, "a.json", json.dumps(document), SCHEMA, records="{region}.{year}")
    lab.project().replay(lab.project().dead_letters().export(), lambda r: r.replace('"?"', "1"))
    assert set(lab.records()) == {("north", 2025, 1), ("north", 2025, None)}
    assert lab.sql("SELECT raw FROM dead_letters WHERE status = 'open'") == [
        ('{"region": "north", "year": "old", "n": 2}',)
    ]


def test_without_records_the_file_is_refused_and_its_remedy_lands_it(lab):
    refused = ingest_file(lab, "a.json", json.dumps(SALES), SCHEMA)
    assert "`records: '*.*'`" in refused.failure.remedy
    assert ingest_file(lab, "a.json", json.dumps(SALES), SCHEMA, records="*.*").validity.valid == 4


def test_a_like_list_beside_records_refuses_the_file_until_the_feed_leaves_it_out(lab):
    schema, settings = {"properties": {"n": INTEGER}}, {"records": "north.2025"}
    refused = ingest_file(lab, "a.json", json.dumps(SALES), schema, **settings)
    assert "its list north.2026 has the schema's fields too" in refused.failure.cause
    ingested = ingest_file(
        lab, "a.json", json.dumps(SALES), schema, skip_lists="*.2026", **settings
    )
    assert str(ingested).endswith(
        "Left out: 2 items of the list north.2026 (not in `records`); "
        "1 item of the list south.east.2026 (not in `records`)."
    )


def test_infer_refuses_like_lists_that_no_path_matches(lab):
    path = lab.drop("a.json", json.dumps({"north": [{"n": 1}], "south": {"east": [{"n": 2}]}}))
    assert "south.east looks like another" in lab.dq("schema", "infer", path).stderr
    whole = lab.dq("schema", "infer", path, "--set", "records: .")
    assert list(json.loads(whole.stdout)["properties"]) == ["north", "south"]


def test_infer_leaves_out_the_other_lists_that_its_wildcard_would_match(lab):
    document = {"north": [{"n": 1}], "south": [{"n": 22222222}], "links": [{"to": "x"}]}
    said = lab.dq("schema", "infer", lab.drop("a.json", json.dumps(document))).stderr
    assert said.startswith("2 records would land.")
    assert said.endswith("    records: '{key_1}'\n    skip_lists: [links]\n")


@pytest.mark.parametrize("south", [[None, {"n": 2}], [{}, {"n": 2}]])
def test_a_like_list_is_known_by_its_first_filled_item(lab, south):
    document = json.dumps({"north": [{"n": 1}], "south": south})
    refused = ingest_file(lab, "a.json", document, {"properties": {"n": INTEGER}})
    assert "its list south has the schema's fields too" in refused.failure.cause


def test_a_lone_record_in_place_of_a_list_refuses_the_file(lab):
    document = {"north": [{"n": 1}], "meta": {"page": 1}}
    texts = [json.dumps(document), json.dumps(document | {"south": {"n": 2}})]
    landed, refused = ingest_each(lab, texts, {"properties": {"n": INTEGER}}, "json", records="*")
    assert (landed.validity.valid, "south holds a single record" in refused.failure.cause) == (
        1,
        True,
    )
