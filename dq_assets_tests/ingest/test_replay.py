import json
import time
from datetime import date

import pytest

from dq_assets_tests.support.feeds import FIX, order
from dq_assets_tests.support.lab import ORDER

pytestmark = [pytest.mark.both_warehouses, pytest.mark.slow]

DAY = {"type": "string", "format": "date"}


@pytest.fixture
def exported(lab):
    """Monday's file has three bad prices, of which two can be fixed."""
    lab.feed(key="num")
    lab.drop("monday.jsonl", [order(6), order(7, "$7"), order(8, "$8"), order(9, "$-9")])
    lab.ingest(0)
    (lab.folder / "fix.py").write_text(FIX)
    path = lab.folder / "letters.jsonl"
    path.write_text(lab.dq("dead-letters", "export", "orders").stdout)
    return path


def statuses(lab):
    return [status for (status,) in lab.sql("SELECT status FROM dead_letters ORDER BY origin")]


def test_letters_are_listed_by_error_and_exported_by_day(lab, exported):
    lab.drop("tuesday.jsonl", [order(1, "free"), {"price": 1}])
    lab.ingest(1)
    groups = json.loads(lab.dq("dead-letters", "list", "--json").stdout)["dead_letters"]
    assert [(g["error"], g["count"]) for g in groups] == [
        ("price: (type)", 4),
        ("num: (required)", 1),
    ]
    tuesday = lab.dq("dead-letters", "export", "--from", "2026-04-28", "--to", "2026-04-28").stdout
    assert [json.loads(line)["origin"][-9:] for line in tuesday.splitlines()] == [
        "y.jsonl:1",
        "y.jsonl:2",
    ]


def test_a_dry_run_tells_what_would_happen_and_changes_nothing(lab, exported):
    before = lab.table("dead_letters"), lab.table("orders")
    result = lab.dq("replay", exported, "--fix", "fix.py:mend", "--dry-run")
    assert result.stdout.startswith("2 would be replayed, 1 still invalid")
    assert (lab.table("dead_letters"), lab.table("orders")) == before


def test_fixed_records_land_tagged_in_their_own_day_and_only_once(lab, exported):
    for _ in range(2):
        assert lab.dq("replay", exported, "--fix", "fix.py:mend", day=3).exit_code == 1
    tags = "num, _dq_day, _dq_origin, _dq_replayed_at::DATE"
    assert lab.sql(
        f"SELECT {tags} FROM orders JOIN dead_letters ON id = _dq_replay_of ORDER BY 1"
    ) == [
        (7, date(2026, 4, 27), "inbox/orders/monday.jsonl:2", date(2026, 4, 30)),
        (8, date(2026, 4, 27), "inbox/orders/monday.jsonl:3", date(2026, 4, 30)),
    ]
    assert lab.sql("SELECT errors FROM dead_letters WHERE status = 'open'") == [
        (["price: -9.0 is less than the minimum of 0 (minimum)"],)
    ]


def test_mondays_fix_does_not_overwrite_tuesdays_record(lab, exported):
    lab.drop("tuesday.jsonl", [order(7, 70)])
    lab.ingest(1)
    lab.dq("replay", exported, "--fix", "fix.py:mend")
    assert lab.records() == [(6, 1), (7, 70), (8, 8)]
    assert statuses(lab) == ["replayed", "replayed", "open"]


def test_an_export_can_be_edited_by_hand_and_saved_on_windows(lab, exported):
    letters = [json.loads(line) for line in exported.read_text().splitlines()]
    letters[0]["raw"], letters[1]["raw"] = order(7, 7), json.dumps(order(8, 8))
    exported.write_text("\r\n".join(map(json.dumps, letters[:2])), encoding="utf-16")
    assert lab.dq("replay", exported).exit_code == 0
    assert lab.records() == [(6, 1), (7, 7), (8, 8)]


def test_a_ragged_row_is_fixed_as_a_row(lab):
    lab.feed()
    lab.drop("a.csv", "Price;Num\n1,5;1;oops\n")
    lab.ingest()
    project = lab.project()
    project.replay(project.dead_letters().export(), fix=lambda raw: raw.removesuffix(";oops"))
    assert lab.records() == [(1, 1.5)]


def test_a_new_csv_setting_rescues_the_letters_that_it_explains(lab):
    lab.feed()
    lab.drop("a.csv", "num,price\n1,N/A\n")
    lab.ingest()
    lab.feed({**ORDER, "required": ["num"]}, csv={"nulls": ["N/A"]})
    lab.project().replay(lab.project().dead_letters().export())
    assert lab.records() == [(1, None)]


def test_a_spoiled_export_or_a_failing_fix_loses_nothing(lab, exported):
    (lab.folder / "fix.py").write_text("def mend(raw): raise KeyError('price')")
    assert (
        "the fix raised KeyError('price')"
        in lab.dq("replay", exported, "--fix", "fix.py:mend").stdout
    )
    exported.write_text(exported.read_text().replace('\\"$7\\"', "7") + "{oops\n")
    result = lab.dq("replay", exported)
    assert (result.exit_code, "letters.jsonl:4" in result.stderr) == (2, True)
    assert statuses(lab) == ["open"] * 3


def test_elements_that_read_the_feed_are_brought_up_to_date(lab, exported):
    lab.declare("anchors", "nums", source="warehouse", query="SELECT num FROM orders")
    lab.sync("nums", 1)
    lab.dq("replay", "-", "--fix", "fix.py:mend", day=1, input=exported.read_text())
    assert lab.table("nums") == [(6,), (7,), (8,)]


def test_a_fixed_row_is_read_as_the_rest_of_its_file_proved(lab):
    lab.feed({"properties": {"price": {"type": "number"}, "on": DAY}})
    lab.drop("a.tsv", "price\ton\n12,50\t27/04/2026\n1.234\t03/04/2026\tragged\n")
    lab.ingest()
    lab.project().replay(lab.project().dead_letters().export(), lambda raw: raw[:-7])
    assert lab.records() == [(12.5, date(2026, 4, 27)), (1234, date(2026, 4, 3))]


def test_an_elements_letter_belongs_to_its_source(lab):
    lab.items(schema={"pattern": "[12]"})
    lab.sync("sku", 0)
    result = lab.dq("replay", "-", input=lab.dq("dead-letters", "export").stdout)
    assert (result.exit_code, "Fix the source or the query" in result.stdout) == (
        1,
        True,
    )


def test_a_replay_that_is_killed_can_be_run_again(lab):
    lab.feed()
    lab.drop("a.jsonl", [order(number, "$1") for number in range(25_000)])
    lab.ingest()
    (lab.folder / "letters.jsonl").write_text(lab.dq("dead-letters", "export").stdout)
    in_second_batch = '    if "24000" in raw: print(flush=True)\n    record ='
    (lab.folder / "fix.py").write_text(FIX.replace("    record =", in_second_batch))
    command = ("replay", lab.folder / "letters.jsonl", "--fix", "fix.py:mend")
    with lab.spawn(*command) as process:
        process.stdout.readline()
        time.sleep(0.05)
        process.kill()
    assert len(lab.records()) == statuses(lab).count("replayed") >= 20_000
    assert lab.dq(*command).exit_code == 0
    assert lab.sql("SELECT count(*), count(DISTINCT num) FROM orders") == [(25_000, 25_000)]
