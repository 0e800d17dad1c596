"""Nothing that others can read lets them test a guess at a rejected value."""

import re
import shutil
import tarfile
from pathlib import Path

import duckdb
import pytest

from dq_assets_tests.support import databases
from dq_assets_tests.support.feeds import order
from dq_assets_tests.support.lab import Lab
from dq_assets_tests.support.pagers import URLS, Pager

STORED = Path(__file__).parents[1] / "warehouse" / "stored_0_5_0"


def reject_a_pin(lab):
    lab.db.run("CREATE TABLE cards (id BIGINT, pin TEXT)")
    lab.db.run("INSERT INTO cards VALUES (1, '123'), (2, '4711')")
    pin = {"sensitive": True, "schema": {"maxLength": 3}}
    lab.declare_table("cards", columns={"pin": pin}, history=True)
    lab.feed(sensitive=True, key="num")
    lab.drop("a.jsonl", [order(1, -4711)])
    lab.project(0).sync()
    lab.ingest(0)


def ids(lab):
    return sorted(id_ for (id_,) in lab.sql("SELECT id FROM dead_letters"))


@pytest.mark.both_warehouses
def test_the_copy_has_no_checksum_and_no_id_that_another_project_could_reproduce(lab):
    lab.save(publish="copy.duckdb")
    reject_a_pin(lab)
    lab.project(0).forget("orders", 5)
    (folder := lab.folder / "guess").mkdir()
    guess = Lab(folder, databases.SqliteDatabase(folder))
    reject_a_pin(guess)
    guess.project(0).forget("orders", 5)
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        public = sorted(id_ for (id_,) in copy.execute("SELECT id FROM dead_letters").fetchall())
        assert copy.execute("SELECT count(*) FROM _dq.ledger").fetchall() == [(2,)]
    assert (public, len(public)) == (ids(lab), 2)
    assert {*public}.isdisjoint(ids(guess))
    hashes = "SELECT hash FROM _dq.forgotten"
    assert lab.sql(hashes) != guess.sql(hashes)
    kept = lab.sql("SELECT entry FROM _dq.elements UNION ALL SELECT value FROM _dq.settings")
    checksums = re.findall(r'"digest":\s*-?(\d{10,})', " ".join(text for (text,) in kept))
    [(secret,)] = lab.sql("SELECT value FROM _dq.secrets")
    with duckdb.connect(lab.folder / "copy.duckdb", read_only=True) as copy:
        tables = copy.execute("SELECT table_name FROM duckdb_tables() WHERE schema_name = '_dq'")
        rows = [copy.execute(f'FROM _dq."{name}"').fetchall() for (name,) in tables.fetchall()]
    everything = repr(rows).encode() + (lab.folder / "copy.duckdb").read_bytes()
    assert checksums
    assert [text for text in (*checksums, secret) if text.encode() in everything] == []


def test_the_paging_key_of_a_rejected_file_depends_on_the_secret(lab, monkeypatch):
    lab.feed(sensitive=True)
    lab.save(alerts={"default": [URLS["pagerduty"]]})
    lab.drop("a.jsonl", [order(1, -4711)])
    pager = Pager(monkeypatch)
    for _ in range(2):
        lab.project().ingest()
        lab.project().notify()
        shutil.rmtree(lab.folder / ".dq")
        lab.project().notify()  # the same warehouse, so the same incident
        shutil.rmtree(lab.folder / ".dq")
        (lab.folder / "warehouse.duckdb").unlink()
    assert (len(pager.events), len(pager.open)) == (4, 2)


def test_a_move_carries_the_secret(lab, postgres):
    reject_a_pin(lab)
    lab.project(0).forget("orders", 5)
    lab.dq("dead-letters", "dismiss", "cards__pin")
    before = ids(lab)
    shutil.rmtree(lab.folder / ".dq")
    lab.use_warehouse(databases.PostgresDatabase(postgres))
    lab.project(0).move(lab.folder / "warehouse.duckdb")
    assert lab.dq("resync", "cards", day=1).exit_code in (0, 1)
    lab.drop("b.jsonl", [order(5), order(6)])
    lab.ingest(1)
    assert (ids(lab), lab.letters(name="cards%"), lab.records()) == (before, [], [(6, 1)])


@pytest.mark.slow
@pytest.mark.parametrize("to", ["duckdb", "postgres", "moved"])
def test_the_letters_and_forgotten_keys_of_0_5_0_go_on_under_keyed_ids(
    lab, to, postgres, webhook, monkeypatch
):
    with tarfile.open(STORED / f"{'duckdb' if to == 'moved' else to}.tar.xz") as stored:
        stored.extractall(lab.folder, filter="data")
    server = None if to == "duckdb" else databases.PostgresDatabase(postgres)
    if to == "postgres":
        lab.warehouse = server
        server.run((lab.folder / "warehouse.sql").read_text())
    monkeypatch.setenv("WAREHOUSE", server.url if server else "warehouse.duckdb")
    monkeypatch.setenv("ALERTS", webhook.url())
    of_elements = "name IN (SELECT element FROM _dq.elements)"
    lab.sql(f"UPDATE dead_letters SET status = 'dismissed' WHERE {of_elements}", write=True)
    rows = lab.sql("SELECT id, raw FROM dead_letters WHERE name = 'orders' AND status = 'open'")
    exported, plain = [{"id": id_, "raw": raw.replace("-1", "1")} for id_, raw in rows], ids(lab)
    if to == "moved":
        lab.warehouse = server
        lab.project(2).move(lab.folder / "warehouse.duckdb")
    names = {name for (name,) in lab.sql("SELECT element FROM _dq.dead_rows")}
    lab.project(2).resync(*names)
    assert names
    assert (len(ids(lab)), {*ids(lab)} & {*plain}) == (len(plain), set())
    assert lab.sql(f"SELECT DISTINCT status FROM dead_letters WHERE {of_elements}") == [
        ("dismissed",)
    ]
    lab.project(2).replay(exported)
    lab.drop("d.csv", "num,price\n77,7\n6,60\n")
    lab.ingest(2)
    assert [num for num, _ in lab.records()] == [1, 2, 3, 4, 5, 6]
    replays = "SELECT count(*) FROM orders JOIN dead_letters ON id = _dq_replay_of"
    assert lab.sql(replays) == [(2,)]
