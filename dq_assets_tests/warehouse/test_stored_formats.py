"""What a release stored must open, whole, in every later one."""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dq_assets import journal
from dq_assets.journal.migrations import TABLE
from dq_assets.warehouse import migrations
from dq_assets_tests.support.old_journals import write_format_1

STORED = json.loads(Path(__file__).with_name("stored_format_1.json").read_text())
RENAMED = {"recipe": "digest_version", "read": "source_checksum", "held": "table_checksum"}
RENAMED |= {"narrowed": "needed_buckets", "troubled": "unresolved"}
RENAMED |= {"stamp": "stat", "basis": "fingerprint"}


def test_a_released_migration_never_changes():
    for name, released in (("warehouse", migrations.MIGRATIONS[2][0]), ("journal", TABLE)):
        digest = hashlib.sha256(" ".join(released.split()).encode()).hexdigest()
        assert digest == STORED["migrations"][name]


def without_new_fields(value, old):
    if isinstance(old, dict):
        return {field: without_new_fields(value[field], old[field]) for field in old}
    if isinstance(old, list):
        return [without_new_fields(*pair) for pair in zip(value, old, strict=True)]
    return value


@pytest.mark.parametrize(("name", "value"), STORED["notes"].items())
def test_each_value_in_a_journal_of_format_1_is_read_and_written_back_alike(lab, name, value):
    write_format_1(lab, (name, "it", json.dumps(value)))
    opened = lab.project().journal
    if name == "incidents":
        value = {**value, "name": "sku", "headline": "lag"}
        del value["names"]
    elif name == "standings":
        delivery = {field: old for field, old in value["troubled"][0].items() if field != "detail"}
        value = {"days": value["days"], "unresolved": [delivery]}
    elif isinstance(value, dict):
        value = {RENAMED.get(field, field): old for field, old in value.items()}
    namespaces = [one for one in vars(opened).values() if isinstance(one, journal.Namespace)]
    [namespace] = {namespace for namespace in namespaces if namespace.all()}
    namespace.put(namespace.all())
    assert without_new_fields(json.loads(opened.store.read(name)["it"]), value) == value


def test_an_unchanged_element_of_format_1_needs_no_resync(lab):
    """Its definition and its digests must come out as they did then."""
    lab.items(schema={"pattern": "^S", "minimum": 0.5})
    lab.sync("sku", 0)
    now = lab.project().ledger()["sku"]
    write_format_1(lab, ("ledger", "sku", json.dumps(STORED["notes"]["ledger"])))
    then = lab.project().journal.ledger.get("sku")
    assert (now.definition, now.columns, now.digest_version, now.source_checksum) == (
        then.definition,
        then.columns,
        then.digest_version,
        then.source_checksum,
    )


def test_a_refusal_in_a_journal_of_format_1_keeps_its_cause_and_remedy(lab):
    why, summary = {"cause": "It is cut.", "remedy": "Resend it."}, STORED["notes"]["standings"]
    refused = {**summary["troubled"][0], "status": "refused", "detail": why}
    write_format_1(lab, ("standings", "orders", json.dumps({**summary, "troubled": [refused]})))
    [delivery] = lab.project().journal.feed_summaries.get("orders").unresolved
    assert {"cause": delivery.cause, "remedy": delivery.remedy} == why


def test_a_damaged_note_does_not_keep_the_others_from_being_migrated(lab):
    damaged = [("ledger", str(n), text) for n, text in enumerate(["{", "[]", "1"])]
    write_format_1(lab, *damaged, ("launches", "a", json.dumps(STORED["notes"]["launches"])))
    opened = lab.project().journal
    assert (opened.attempts.get("a").fingerprint, len(opened.store.read("ledger"))) == ("ab", 3)


@pytest.mark.both_warehouses
@pytest.mark.parametrize("command", ["sync", "status", "diff", "check"])
def test_a_warehouse_from_before_0_4_0_is_refused_and_left_alone(lab, command):
    lab.items()
    lab.sync("sku", 0)
    lab.sql("UPDATE _dq.format SET version = 1", write=True)
    result = lab.dq(command, day=1)
    assert (result.exit_code, "from a release before 0.4.0" in result.stderr) == (3, True)
    assert (lab.sql("SELECT version FROM _dq.format"), len(lab.table("sku"))) == ([(1,)], 3)


def test_what_a_later_release_wrote_is_refused_and_left_alone(lab):
    lab.items()
    lab.sync("sku", 0)
    lab.sql("UPDATE _dq.format SET version = 99", write=True)
    assert "the warehouse has format 99" in lab.dq("sync").stderr
    lab.sql("UPDATE _dq.format SET version = 4", write=True)
    with closing(sqlite3.connect(lab.folder / ".dq/journal.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "Upgrade dq-assets" in lab.dq("sync").stderr
