"""What a release stored must open, whole, in every later one."""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from dq_assets import journal
from dq_assets.engines.duckdb import session as ducksession
from dq_assets.model.ledger import Entry
from dq_assets.warehouse import environment as labels
from dq_assets.warehouse import migrations, store
from dq_assets_tests.support.lab import SKU_QUERY

STORED = json.loads(Path(__file__).with_name("stored_format_1.json").read_text())


def test_a_released_migration_never_changes():
    for name, released in (
        ("warehouse", migrations.MIGRATIONS),
        ("journal", journal.store.MIGRATIONS),
    ):
        digest = hashlib.sha256(" ".join(released[0].split()).encode()).hexdigest()
        assert digest == STORED["migrations"][name]


def without_new_fields(value, old):
    if isinstance(old, dict):
        return {field: without_new_fields(value[field], old[field]) for field in old}
    if isinstance(old, list):
        return [without_new_fields(*pair) for pair in zip(value, old, strict=True)]
    return value


def test_every_note_of_format_1_is_read_and_written_back_alike(lab):
    shelves = lab.project().journal
    for name, text in STORED["notes"].items():
        shelves.store.write(name, {"it": json.dumps(text)}, [])
        getattr(shelves, name).put(getattr(shelves, name).all())
        written = json.loads(shelves.store.read(name)["it"])
        assert without_new_fields(written, text) == text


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
def test_format_1_is_sealed_anew_unless_its_seal_was_broken(lab, monkeypatch):
    lab.items()
    for name in ("edited", "dropped"):
        lab.attribute(SKU_QUERY, name)
    with monkeypatch.context() as as_released:
        as_released.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[:1])
        as_released.setattr(ducksession, "_hashed", lambda column, _: column)
        as_released.setattr(labels, "write_first", lambda *_: None)
        as_released.setattr(store, "checksum_version", lambda _: "")
        lab.project(0).sync()
    lab.sql("UPDATE edited SET sku = 'X'", write=True)
    lab.sql("DROP VIEW things__wide; DROP TABLE dropped", write=True)
    for command in (["check"], ["status"], ["sql", "SELECT * FROM sku"]):
        assert lab.dq(*command, day=0).exit_code == 0
    assert lab.sql("SELECT version FROM _dq.format") == [(1,)]
    assert lab.project(0).diff("sku")[0].faults == 0
    resynced = {outcome.element for outcome in lab.project(1).sync() if outcome.resync}
    assert resynced == {"edited", "dropped"}
    assert lab.table("sku") == lab.table("edited") == lab.table("dropped") != []


@pytest.mark.both_warehouses
def test_a_later_migration_is_applied_by_the_first_reader(lab, monkeypatch):
    lab.items()
    lab.sync("sku", 0)
    monkeypatch.setattr(
        migrations, "MIGRATIONS", (*migrations.MIGRATIONS, "CREATE TABLE _dq.later (n INT)")
    )
    monkeypatch.setattr(migrations, "OLDEST_READABLE", 4)
    assert lab.status("sku", 0).state == "ok"
    assert (lab.sql("SELECT version FROM _dq.format"), len(lab.table("sku"))) == ([(4,)], 3)


def test_what_a_later_release_wrote_is_refused_and_left_alone(lab):
    lab.items()
    lab.sync("sku", 0)
    lab.sql("UPDATE _dq.format SET version = 99", write=True)
    assert "the warehouse has format 99" in lab.dq("sync").stderr
    lab.sql("UPDATE _dq.format SET version = 1", write=True)
    with closing(sqlite3.connect(lab.folder / ".dq/journal.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    assert "Upgrade dq-assets" in lab.dq("sync").stderr
