"""What a release stored must open, whole, in every later one."""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dq_assets import journal
from dq_assets.model.ledger import Entry
from dq_assets.warehouse import migrations

STORED = json.loads(Path(__file__).with_name("stored_format_1.json").read_text())


def test_a_released_migration_never_changes():
    for name, released in (
        ("warehouse", migrations.MIGRATIONS[2][0]),
        ("journal", journal.store.MIGRATIONS[0]),
    ):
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
    opened = lab.project().journal
    opened.store.write(name, {"it": json.dumps(value)}, [])
    namespaces = [one for one in vars(opened).values() if isinstance(one, journal.Namespace)]
    [namespace] = {namespace for namespace in namespaces if namespace.all()}
    namespace.put(namespace.all())
    assert without_new_fields(json.loads(opened.store.read(name)["it"]), value) == value


def test_an_unchanged_element_of_format_1_needs_no_resync(lab):
    """Its definition and its digests must come out as they did then."""
    lab.items(schema={"pattern": "^S", "minimum": 0.5})
    lab.sync("sku", 0)
    now, then = (
        lab.project().ledger()["sku"],
        Entry.from_json(json.dumps(STORED["notes"]["ledger"])),
    )
    assert (now.definition, now.columns, now.digest_version, now.source_checksum) == (
        then.definition,
        then.columns,
        then.digest_version,
        then.source_checksum,
    )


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
    lab.sql("UPDATE _dq.format SET version = 3", write=True)
    with closing(sqlite3.connect(lab.folder / ".dq/journal.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "Upgrade dq-assets" in lab.dq("sync").stderr
