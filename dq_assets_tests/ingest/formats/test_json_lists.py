"""JSON documents that have their records in several lists."""

import json

from dq_assets_tests.support.tables import INTEGER, TEXT, ingest_file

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


def test_the_lists_that_records_leaves_out_are_named(lab):
    ingested = ingest_file(lab, "a.json", json.dumps(SALES), SCHEMA, records="north.2025")
    assert str(ingested).endswith(
        "Left out: 2 items of the list north.2026 (not in `records`); "
        "1 item of the list south.east.2026 (not in `records`)."
    )


def test_infer_refuses_like_lists_that_no_path_matches(lab):
    path = lab.drop("a.json", json.dumps({"north": [{"n": 1}], "south": {"east": [{"n": 2}]}}))
    assert "north, south.east are alike" in lab.dq("schema", "infer", path).stderr
    whole = lab.dq("schema", "infer", path, "--set", "records: .")
    assert list(json.loads(whole.stdout)["properties"]) == ["north", "south"]
