"""What happens to a feed's files, and to its streams."""

import io
import json
import random
import re
import subprocess
import threading
import time
from collections import Counter
from datetime import date

import pytest

from dq_assets.engines.duckdb import file as duckdb_file
from dq_assets.ingest import stream
from dq_assets_tests.support.feeds import order, outcomes
from dq_assets_tests.support.lab import ORDER, ordered
from dq_assets_tests.support.servers import eventually

pytestmark = pytest.mark.both_warehouses

MOMENT = "2026-01-02T03:04:05.25Z"


def test_valid_records_land_with_their_tags_and_the_rest_say_all_that_is_wrong(lab):
    lab.feed(environment_field="env")
    good, staged = order(1, 9.5, env="production"), order(3, env="staging")
    lab.drop("a.jsonl", [good, {"price": -1, "env": "production"}, staged])
    [ingested], tags = lab.ingest(), "_dq_day, _dq_origin, _dq_replay_of, _dq_replayed_at"
    assert (ingested.validity.valid, ingested.validity.invalid, ingested.is_finding) == (1, 2, True)
    assert lab.sql(f"SELECT num, price, {tags}, _dq_extra FROM orders") == [
        (1, 9.5, date(2026, 4, 27), "inbox/orders/a.jsonl:1", None, None, '{"env": "production"}')
    ]
    assert lab.sql("SELECT reason, errors FROM dead_letters ORDER BY origin") == [
        (
            "invalid",
            [
                'num: "num" is a required property (required)',
                "price: -1 is less than the minimum of 0 (minimum)",
            ],
        ),
        ("wrong_environment", ['env: "staging" is not "production" (environment)']),
    ]


def test_a_file_is_known_by_its_content(lab):
    lab.feed()
    lab.drop("a.jsonl", [order(1)])
    lab.ingest()
    assert lab.ingest() == []
    lab.drop("copy.jsonl", [order(1)])
    assert outcomes(lab.ingest()) == ["known"]
    lab.drop("a.jsonl", [order(2)])
    assert outcomes(lab.ingest(1)) == ["landed"]
    assert lab.records() == [(1, 1), (2, 1)]


@pytest.mark.parametrize(("key", "dead"), [("id", [("", 2), ("", 3)]), (["id", "n"], [])])
def test_blank_keys_are_letters_and_not_one_key(lab, key, dead):
    lab.feed({"properties": {"id": {"type": "string"}, "n": {"type": "integer"}}}, key=key)
    lab.drop("a.csv", "id,n\na,1\n,2\n,3\n")
    lab.ingest()
    assert (len(lab.records()), lab.letters()) == (3 - len(dead), dead)


def test_a_stream_that_was_cut_before_a_record_began_retracts_nothing(lab):
    lab.feed()
    for rest in (" ", f"  {json.dumps(order(2))}\n"):
        lab.dq("ingest", "orders", "-", input=f"{json.dumps(order(1))}\n{rest}")
    assert lab.records() == [(1, 1), (2, 1)]


def test_a_stream_that_was_cut_in_mid_line_leaves_no_letter_once_it_is_sent_whole(lab):
    lab.feed()
    whole = "".join(f"{json.dumps(order(num))}\n" for num in range(3))
    for text in (whole[:30], '{"other', whole):
        lab.dq("ingest", "orders", "-", input=text)
    assert len(lab.records()) == 3
    assert lab.sql("SELECT raw FROM dead_letters WHERE status = 'open'") == [('{"other',)]


def test_a_stream_or_a_replay_does_not_keep_a_dropped_table_from_being_filled_again(lab):
    lab.feed()
    lab.drop("a.jsonl", [order(1), order(2, -1)])
    lab.ingest()
    lab.sql("DROP TABLE orders", write=True)
    [refused] = lab.project().replay(lab.project().dead_letters().export(), lambda _: order(2))
    assert "dropped" in refused.errors[0]
    lab.dq("ingest", "orders", "-", input=json.dumps(order(3)))
    lab.ingest(1)
    assert lab.records() == [(1, 1), (3, 1)]


@pytest.mark.parametrize(
    ("before", "value", "after", "stored"),
    [
        ({"type": ["string", "integer"]}, 'A"1', "string", 'A"1'),
        ({"type": "number"}, 770, "string", "770"),
        ({"type": "string", "format": "date-time"}, MOMENT, "string", MOMENT),
        ({"type": "string", "format": "date-time"}, MOMENT, ["string", "array"], f'"{MOMENT}"'),
    ],
)
def test_a_changed_type_keeps_values_as_they_were_sent(lab, before, value, after, stored):
    for name, schema, record in [("a", before, {"v": value}), ("b", {"type": after}, {})]:
        lab.feed({"properties": {"v": schema}})
        lab.drop(f"{name}.jsonl", [record])
        lab.ingest()
    assert lab.sql("SELECT CAST(v AS TEXT) FROM orders WHERE v IS NOT NULL") == [(stored,)]


def test_tomorrows_file_of_the_same_name_does_not_excuse_a_refused_one(lab):
    lab.feed(on_invalid="halt")
    for day, price in enumerate([-1, 1]):
        lab.drop("a.jsonl", [order(day, price)])
        lab.ingest(day)
    assert (lab.letters(), lab.status("orders", 1).state) == ([(0, -1)], "failing")


def test_a_dropped_table_is_filled_again_and_an_archived_file_is_not_unclaimed(lab):
    lab.feed()
    lab.drop("a.jsonl", [order(1), order(2, -1)])
    lab.drop("a.jsonl", [order(1), order(2, -1)], folder="archive")
    assert outcomes(lab.ingest()) == ["landed", "known"]
    lab.sql("DROP TABLE orders", write=True)
    lab.ingest(1)
    assert (lab.records(), lab.letters()) == ([(1, 1)], [(2, -1)])


def test_a_keyed_stream_may_return_to_an_earlier_value(lab):
    lab.feed(key="num")
    for price in (1, 2, 1):
        lab.dq("ingest", "orders", "-", input=json.dumps(order(7, price)))
    assert lab.records() == [(7, 1)]


def test_a_file_that_is_still_being_written_is_waited_for(lab):
    lab.feed(settle="1s")
    lab.drop("other.jsonl.part", [order(9)])
    path = lab.drop("a.json", "")
    path.write_text("[")

    def write():
        for text in (json.dumps(order(1)), ",", json.dumps(order(2)), "]"):
            time.sleep(0.1)
            with path.open("a") as file:
                file.write(text)

    writer = threading.Thread(target=write)
    writer.start()
    assert outcomes(lab.ingest()) == ["landed"]
    writer.join()
    assert lab.records() == [(1, 1), (2, 1)]


@pytest.mark.parametrize("bytes_a_mark", [10**12, 1], ids=["by copying", "by deleting"])
def test_of_records_with_one_key_the_last_to_arrive_stays(lab, bytes_a_mark, monkeypatch):
    monkeypatch.setattr(duckdb_file, "_BYTES_PER_MARKER", bytes_a_mark)
    lab.feed(key="num")
    lab.drop("z.jsonl", [order(1, n) for n in range(12)] + [order(2, 1)])
    lab.drop("a.jsonl", [order(2, 2)])
    lab.ingest()
    assert lab.records() == [(1, 11), (2, 2)]


def test_halt_lands_nothing_until_the_file_is_sent_corrected(lab):
    lab.feed(on_invalid="halt")
    lab.drop("a.jsonl", [order(1), order(2, -1)])
    assert (outcomes(lab.ingest()), lab.records(), lab.letters()) == (["refused"], [], [(2, -1)])
    [refused] = lab.project().replay(lab.project().dead_letters().export(), lambda _: order(2))
    assert "whole file" in refused.errors[0]
    lab.drop("a.jsonl", [order(1), order(2)])
    lab.ingest()
    assert (lab.records(), lab.letters()) == ([(1, 1), (2, 1)], [])


def test_a_file_that_no_feed_claims_is_a_dead_letter_until_one_does(lab, webhook):
    lab.feed()
    lab.drop("returns.csv", "num,price\n1,1\n", folder="returns")
    assert outcomes(lab.ingest()) == ["no_schema"]
    assert lab.sql("SELECT reason, raw FROM dead_letters") == [("no_schema", "num,price\n1,1")]
    lab.project(0).notify()
    lab.feed(name="returns")
    lab.ingest()
    lab.project(0).notify()
    assert lab.sql("SELECT status FROM dead_letters") == [("resolved",)]
    assert webhook.titles == ["(inbox): no feed claims a file", "(inbox): recovered"]


def test_a_schema_may_grow_or_widen_but_not_alter_what_is_stored(lab):
    lab.feed()
    lab.drop("a.jsonl", [order(1, 2.6)])
    lab.ingest()
    lab.feed({"properties": {"num": {"type": "number"}, "price": {"type": "integer"}}})
    lab.drop("b.jsonl", [order(2.5, 3, note="hi")])
    [failed] = lab.project().ingest()
    assert "stored values do not fit" in failed.failure.cause
    lab.feed(
        {
            "properties": {
                **ORDER["properties"],
                "num": {"type": "number"},
                "note": {"type": "string"},
            }
        }
    )
    lab.ingest()
    assert lab.records() == [(1, 2.6, None), (2.5, 3, "hi")]


def test_each_file_under_min_valid_alerts_its_owner_until_it_is_dealt_with(lab, webhook):
    lab.feed(min_valid=0.5)
    lab.drop("fine.jsonl", [order(n) for n in range(9)] + [order(9, -1)])
    lab.drop("poor.jsonl", [order(1), order(2, -1), order(3, -1)])
    assert lab.dq("ingest", day=0).exit_code == 1
    lab.project(0).notify()
    assert "poor.jsonl: 2 of 3 invalid" in webhook.alerts[0]["message"]
    assert lab.dq("dead-letters", "dismiss", "orders").stdout == "Dismissed 3 dead letters.\n"
    lab.project(0).notify()
    assert webhook.titles == ["orders: too many invalid records", "orders: recovered"]


def test_a_day_without_a_file_is_late_from_expect_by(lab, webhook):
    lab.save(timezone="Europe/Berlin")
    lab.feed(expect_by="06:00")
    lab.drop("a.jsonl", [order(1)])
    lab.ingest("2026-04-27T05:00")
    assert lab.status("orders", "2026-04-28T06:00").state == "ok"
    assert lab.status("orders", "2026-04-29T05:00").lag.total_seconds() == 23 * 3600
    lab.project("2026-04-28T06:01").notify()
    lab.drop("b.jsonl", [order(2)])
    lab.ingest("2026-04-28T07:00")
    lab.project("2026-04-28T07:01").notify()
    assert webhook.titles == ["orders: no file has come", "orders: recovered"]


def test_a_feeds_own_lag_gives_it_grace(lab):
    lab.feed(expect_by="06:00", lag={"warn": "10m", "error": "1h"})
    states = [lab.status("orders", f"2026-04-27T{at}").state for at in ("06:05", "06:10", "07:00")]
    assert states == ["new", "warn", "late"]


def test_an_element_reads_a_feed_even_before_its_first_file(lab):
    lab.feed(key="num")
    lab.declare(
        "anchors",
        "nums",
        source="warehouse",
        query="SELECT num FROM orders",
        changed_at="_dq_ingested_at",
    )
    assert lab.dq("check").exit_code == 0
    lab.sync("nums", 0)
    lab.drop("a.jsonl", [order(1), order(2)])
    lab.ingest(0)
    assert lab.sql("SELECT count(*) FROM nums") == [(2,)]
    assert [step.changes.inserted for step in lab.sync("nums", 2)] == [0, 0]


def test_a_stream_commits_while_it_is_still_open(lab):
    lab.feed()
    with lab.spawn("ingest", "orders", "-", stdin=subprocess.PIPE) as process:
        process.stdin.write(json.dumps(order(1)) + "\n")
        process.stdin.flush()
        assert "landed" in process.stdout.readline()
        eventually(lambda: lab.dq("sql", "--csv", "SELECT num FROM orders").stdout == "num\n1\n")
        process.communicate("broken\n")
    assert lab.sql("SELECT origin FROM dead_letters") == [("stdin:2",)]


def random_lines(pick, numbers):
    shapes = ['{{"num": {}, "price": 1}}'] * 3 + ['{{"num": {}, "price": -1}}', '{{"num": {}, "pr']
    return [pick.choice(shapes).format(number) + "\n" for number in numbers]


def assert_each_once(lab, count):
    landed = [num for num, _ in lab.records()]
    dead = lab.sql("SELECT raw FROM dead_letters WHERE status = 'open'")
    assert Counter(landed + [int(re.search(r"\d+", raw)[0]) for (raw,) in dead]) == Counter(
        range(count)
    )


@pytest.mark.parametrize("seed", range(3))
def test_whatever_is_cut_or_repeated_each_record_ends_up_exactly_once(lab, seed, monkeypatch):
    pick = random.Random(seed)
    lab.feed()
    file, piped = "".join(random_lines(pick, range(60))), random_lines(pick, range(60, 120))
    for cut in [*sorted(pick.sample(range(len(file)), 4)), len(file), len(file)]:
        lab.drop("a.jsonl", file[:cut])
        lab.ingest()
        lab.drop(f"copy-{cut}.jsonl", file[:cut])
    for cut in [*pick.sample(range(60), 4), 60, 31]:
        monkeypatch.setattr(stream, "BATCH_LINES", pick.randrange(5, 30))
        lab.project().ingest("orders", io.BytesIO("".join(piped[:cut]).encode()))
    assert_each_once(lab, 120)


@pytest.mark.slow
def test_whenever_it_is_killed_each_record_ends_up_exactly_once(lab):
    pick = random.Random(7)
    lab.feed()
    for number in range(16):
        lab.drop(
            f"{number}.jsonl", "".join(random_lines(pick, range(number * 50, number * 50 + 50)))
        )
    piped = lab.folder / "piped"
    piped.write_text("".join(random_lines(pick, range(800, 20_000))))
    for arguments in [("ingest",), ("ingest", "orders", "-")] * 2:
        with piped.open() as stdin, lab.spawn(*arguments, stdin=stdin) as process:
            process.stdout.readline()
            time.sleep(pick.random() * 0.15)
            process.kill()
    lab.ingest()
    with piped.open("rb") as stdin:
        lab.project().ingest("orders", stdin)
    assert_each_once(lab, 20_000)


def test_two_ingests_at_once_land_each_file_once(lab):
    lab.feed()
    for number in range(8):
        lab.drop(f"{number}.jsonl", [order(number)])
    rivals = [lab.spawn("ingest") for _ in range(2)]
    assert [rival.wait() for rival in rivals] == [0, 0]
    assert lab.records() == ordered((number, 1.0) for number in range(8))


@pytest.mark.on("postgres", "mysql", "sqlite", "duckdb")
def test_an_exported_table_can_be_created_in_its_dialect(lab):
    formats = {name: {"type": "string", "format": name} for name in ("date", "date-time")}
    more = {"a b": {"type": "string"}, "tags": {"type": "array"}, **formats}
    lab.feed({**ORDER, "properties": ORDER["properties"] | more}, key=["num", "a b"])
    lab.items(schema={"pattern": "^S"})
    for name in ("orders", "sku"):
        lab.db.run(lab.dq("schema", "export", name, "--dialect", lab.db.engine).stdout)
        assert lab.db.rows(f"SELECT * FROM {name}") == []
    row = json.loads(lab.dq("schema", "export", "sku").stdout)
    assert row["properties"]["sku"] == {"type": "string", "allOf": [{"pattern": "^S"}]}
