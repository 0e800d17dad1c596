import copy
import json
import random

import pytest

from dq_assets_tests.support.lab import shared_data
from dq_assets_tests.support.manifests import declare_parts, landed, part, send

pytestmark = pytest.mark.both_warehouses


@pytest.fixture
def osdu(lab):
    schemas = str(shared_data("osdu-schemas"))
    lab.declare(
        "manifests",
        "wells",
        path="inbox/wells/*",
        schemas=schemas,
        external=["*:reference-data--*"],
    )


@pytest.fixture
def plain(lab):
    declare_parts(lab)


def sample(name):
    return json.loads((shared_data("osdu-manifests") / "data_integrity" / name).read_text())


def master(entity, key, **data):
    return {
        "id": f"p:master-data--{entity}:{key}",
        "kind": f"osdu:wks:master-data--{entity}:1.0.0",
        "acl": {"owners": [], "viewers": []},
        "legal": {"legaltags": [], "otherRelevantDataCountries": []},
        "data": data,
    }


@pytest.mark.usefixtures("osdu")
class TestOsdu:
    @pytest.mark.parametrize("name", ["valid_data.json", "valid_data_ids_with_colon.json"])
    def test_a_valid_manifest_lands_with_its_surrogate_keys_rewritten(self, lab, name):
        assert send(lab, sample(name)).outcome == "landed"
        dataset, product, component = sorted(landed(lab).items())
        assert dataset[0].startswith("osdu:dataset--File.Generic:")
        assert product[1][1]["data"]["Components"] == [f"{component[0]}:"]
        assert component[1][1]["data"]["Datasets"] == [f"{dataset[0]}:"]

    @pytest.mark.parametrize(
        ("name", "invalid"),
        [
            ("invalid_wp.json", {"surrogate-key:wpc-2", "Data.WorkProduct"}),
            ("valid_wp_invalid_wpc.json", {"surrogate-key:wpc-2"}),
            ("valid_data_real_ids.json", {"surrogate-key:wpc-1", "Data.WorkProduct"}),
        ],
    )
    def test_an_invalid_manifest_is_one_dead_letter_and_nothing_lands(self, lab, name, invalid):
        rejected = send(lab, sample(name))
        assert (rejected.outcome, set(rejected.invalid_records), landed(lab)) == (
            "rejected",
            invalid,
            {},
        )
        assert [json.loads(raw) for (raw,) in lab.sql("SELECT raw FROM dead_letters")] == [
            sample(name)
        ]

    def test_schemas_that_kinds_refer_to_are_applied(self, lab):
        well = master("Well", 1, FacilityName=5)
        del well["acl"]["owners"]
        assert sorted(send(lab, {"MasterData": [well]}).invalid_records[well["id"]]) == [
            'acl.owners: "owners" is a required property (required)',
            'data.FacilityName: 5 is not of type "string" (type)',
        ]

    def test_ids_are_stable_and_no_two_manifests_share_one_by_accident(self, lab):
        manifest = sample("valid_data.json")
        send(lab, manifest)
        before = lab.table("wells")
        assert send(lab, dict(reversed(manifest.items())), day=1).outcome == "landed"
        assert lab.table("wells") == before
        manifest["Data"]["Datasets"][0]["data"]["Name"] = "another file"
        send(lab, manifest)
        assert [version for version, _ in landed(lab).values()] == [1] * 6

    @pytest.mark.parametrize(
        ("key", "reference", "resolves"),
        [
            ("a", "a:", True),
            ("a", "a:123", True),
            ("1013", "1013:", True),
            ("1013", "1013:7", True),
            ("a:b:5", "a:b:5:", True),
            ("a:5", "a:5", False),
            ("a", "a:5:", False),
            ("a:b", "a:", False),
        ],
    )
    def test_a_reference_resolves_without_its_version(self, lab, key, reference, resolves):
        bore = master("Wellbore", "x", WellID=f"p:master-data--Well:{reference}")
        assert (
            send(lab, {"MasterData": [master("Well", key), bore]}).outcome == "landed"
        ) == resolves

    def test_a_repeated_id_an_unknown_kind_and_a_bad_envelope_are_each_named(self, lab):
        twins = [master("Well", 1), master("Well", 1, FacilityName="other")]
        manifest = {"kind": "nonsense", "MasterData": [*twins, master("Spaceship", 2), 7]}
        errors = send(lab, manifest).invalid_records
        assert {label: messages[0].rpartition(" ")[2] for label, messages in errors.items()} == {
            "(manifest)": "(pattern)",
            "p:master-data--Well:1": "(unique)",
            "p:master-data--Spaceship:2": "(schema)",
            "MasterData[3]": "(required)",
        }

    def test_a_manifest_that_came_too_early_is_replayed_unchanged(self, lab, webhook):
        send(lab, {"MasterData": [master("Wellbore", 1, WellID="p:master-data--Well:1:")]})
        lab.project(0).notify()
        send(lab, {"MasterData": [master("Well", 1)]}, day=1)
        assert lab.dq("replay", "-", input=lab.dq("dead-letters", "export").stdout).exit_code == 0
        lab.project(1).notify()
        assert lab.sql("SELECT _dq_day::TEXT FROM wells WHERE _dq_replay_of IS NOT NULL") == [
            ("2026-04-27",)
        ]
        assert webhook.titles == ["wells: a manifest was rejected", "wells: recovered"]


@pytest.mark.usefixtures("plain")
class TestPlainSchemas:
    def test_only_a_changed_record_gets_a_new_version(self, lab):
        send(lab, {"MasterData": [part("a"), part("b")]})
        send(lab, {"MasterData": [part("a", name="nut"), part("b")]})
        assert landed(lab) == {"a": (2, part("a", name="nut")), "b": (1, part("b"))}
        assert lab.sql("SELECT record->>'name' FROM _dq.versions WHERE NOT is_newest") == [
            ("bolt",)
        ]

    def test_a_rejected_manifest_that_is_sent_again_is_validated_again(self, lab):
        child = {"MasterData": [part("b", "a")]}
        sent = [send(lab, m).outcome for m in (child, child, {"MasterData": [part("a")]}, child)]
        assert sent == ["rejected", "rejected", "landed", "landed"]
        assert lab.sql("SELECT status FROM dead_letters") == [("resolved",)]

    def test_a_replay_does_not_overwrite_what_was_sent_since(self, lab):
        send(lab, {"MasterData": [part("a")]})
        send(lab, {"MasterData": [part("a", name="stale"), part("b", name=5)]})
        send(lab, {"ReferenceData": [part("a")]})
        project = lab.project()
        project.replay(project.dead_letters().export(), lambda raw: raw.replace("5", '"five"'))
        assert landed(lab) == {"a": (1, part("a")), "b": (1, part("b", name="five"))}

    @pytest.mark.parametrize("text", ["[]", "{", '{"Masterdata": [{}]}', '{"MasterData": {}}'])
    def test_what_is_no_manifest_is_rejected_and_the_next_goes_on(self, lab, text):
        lab.drop("bad.json", text, "wells")
        lab.drop("good.json", json.dumps({"MasterData": [part("a")]}), "wells")
        assert [result.outcome for result in lab.ingest()] == ["rejected", "landed"]

    def test_manifests_that_came_backwards_all_land_in_one_replay(self, lab):
        for id_, made_of in ("ab", "bc", "cd"):
            send(lab, {"MasterData": [part(id_, made_of)]})
        send(lab, {"MasterData": [part("d")]})
        lab.project().replay(lab.project().dead_letters().export())
        assert set(landed(lab)) == set("abcd")

    def test_an_id_that_no_database_can_hold_rejects_its_manifest(self, lab):
        rejected = send(lab, {"MasterData": [part("a\0"), part("b", "c\0")]})
        assert (len(rejected.invalid_records), len(lab.letters())) == (2, 1)

    def test_a_schema_with_a_dangling_ref_accepts_nothing(self, lab):
        (lab.folder / "schemas/part.json").write_text('{"$ref": "osdu:wks:Missing:1.0.0"}')
        lab.drop("a.json", json.dumps({"MasterData": [part("a")]}), "wells")
        result = lab.dq("ingest")
        assert (result.exit_code, "schema of part cannot be used" in result.stderr) == (3, True)

    @pytest.mark.parametrize("prefix", ["p", "surrogate-key:"])
    def test_a_long_cycle_lands_or_is_rejected_with_all_that_depends_on_its_fault(
        self, lab, prefix
    ):
        ring = [part(f"{prefix}{n}", f"{prefix}{(n + 1) % 3000}") for n in range(3000)]
        spoiled = [{**ring[0], "name": 5}, *ring[1:], part("bystander")]
        assert set(send(lab, {"MasterData": spoiled}).invalid_records) == {p["id"] for p in ring}
        send(lab, {"MasterData": ring})
        records = landed(lab)
        assert {body["made_of"][0] for _, body in records.values()} == set(records)
        assert len(records) == 3000

    @pytest.mark.slow
    def test_spoiling_any_one_record_or_reference_lands_nothing_and_names_it(self, lab):
        pick = random.Random(5)
        send(lab, {"MasterData": [part("old")]})
        before = lab.table("wells")
        for _ in range(25):
            ids = [
                pick.choice(["p", "surrogate-key:"]) + str(n) for n in range(pick.randrange(1, 9))
            ]
            parts = [part(id_, *pick.sample([*ids, "old"], 2)) for id_ in ids]
            victim = pick.choice(parts)
            spoil = pick.choice(
                [
                    {"name": None},
                    {"kind": "gear"},
                    {"made_of": ["ghost"]},
                    {"made_of": ["surrogate-key:x"]},
                    None,
                ]
            )
            if spoil:
                victim.update(spoil)
            else:
                parts.append({**copy.deepcopy(victim), "name": "twin"})
            errors = send(lab, {"MasterData": parts}).invalid_records
            assert [
                id_ for id_, messages in errors.items() if "(dependent)" not in messages[0]
            ] == [victim["id"]]
            assert lab.table("wells") == before

    def test_an_element_can_be_declared_over_the_records(self, lab):
        send(lab, {"MasterData": [part("a"), part("b", name="nut")]})
        lab.attribute("SELECT id, record->>'name' AS name FROM wells", source="warehouse")
        lab.sync("value", 1)
        assert lab.table("value") == [("a", "bolt"), ("b", "nut")]
