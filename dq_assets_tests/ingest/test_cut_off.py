"""Files that end in the middle of a line, from a supplier who usually ends the last one."""

import gzip
import json

import pytest

from dq_assets_tests.support.feeds import order

pytestmark = pytest.mark.slow

RECORDS = [order(n, 12345) for n in range(100)]
CSV = "num,price\n" + "".join(f"{n},12345\n" for n in range(100))
LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)


def send(lab, name, content, day=0):
    lab.drop(name, content)
    return lab.ingest(day)[-1]


def cut(text):
    """Keeps 59 records, and the next one up to the 12 of its price."""
    return text[: text.index("345", text.index("59"))]


@pytest.mark.parametrize(
    ("ending", "text", "encode"),
    [
        ("csv", CSV, str.encode),
        ("tsv", CSV.replace(",", "\t").replace("\n", "\r\n"), lambda text: text.encode("utf-16")),
        ("csv.gz", CSV, lambda text: gzip.compress(text.encode())),
        ("jsonl", LINES, str.encode),
        ("json.gz", LINES, lambda text: gzip.compress(text.encode())),
    ],
    ids=["csv", "tsv", "csv.gz", "jsonl", "json.gz"],
)
def test_a_cut_snapshot_is_refused_until_it_is_whole(lab, ending, text, encode):
    lab.feed(mode="snapshot", key="num")
    send(lab, f"a.{ending}", encode(text))
    refused = send(lab, f"b.{ending}", encode(cut(text)), 1)
    assert (refused.outcome, "looks cut off" in str(refused)) == ("refused", True)
    assert sorted(lab.records()) == [(n, 12345) for n in range(100)]
    send(lab, f"b.{ending}", encode(text.replace("99", "100")), 1)
    assert (max(lab.records()), lab.project(1).problems()) == ((100, 12345), [])


def test_a_snapshot_that_is_cut_inside_quotes_is_refused(lab):
    lab.feed(mode="snapshot")
    send(lab, "a.csv", start := 'num,price,note\n1,1,a\n2,2,"two\nlines"\n')
    assert "looks cut off" in str(send(lab, "b.csv", start.removesuffix('lines"\n'), 1))


@pytest.mark.both_warehouses
def test_a_forced_snapshot_lands_and_its_ending_is_then_usual(lab):
    lab.feed(mode="snapshot")
    send(lab, "a.csv", "num,price\n1,1\n")
    refused = send(lab, "b.csv", "num,price\n1,2", 1)
    assert "run `dq ingest orders inbox/orders/b.csv --force`" in refused.failure.remedy
    lab.project(1).ingest("orders", lab.folder / refused.file, force=True)
    assert lab.records() == [(1, 2)]
    send(lab, "c.csv", "num,price\n1,3", 2)
    send(lab, "d.csv", "num,price\n1,4\n", 3)
    send(lab, "e.json", json.dumps([order(1, 5)]), 4)  # a document shows its own end
    assert (lab.records(), lab.project(4).problems()) == ([(1, 5)], [])


@pytest.mark.both_warehouses
@pytest.mark.parametrize(
    ("key", "name", "rest", "price"),
    [([], "b", "345\n", 12345), ([], "again", "345\n", 12345), ("num", "b", "\n", 12)],
)
def test_in_other_feeds_the_cut_row_is_a_letter_until_it_is_whole(lab, key, name, rest, price):
    lab.feed(key=key)
    send(lab, "a.csv", "num,price\n1,1\n")
    result = send(lab, "b.csv", start := "num,price\n2,2\n3,12", 1)
    assert "may be cut off" in result.validity.samples[0].errors[0]
    assert (lab.records(), lab.letters()) == ([(1, 1), (2, 2)], [(3, 12)])
    send(lab, f"{name}.csv", f"{start}{rest}4,4\n", 1)
    assert (lab.records(), lab.letters()) == ([(1, 1), (2, 2), (3, price), (4, 4)], [])


def test_a_replay_says_that_files_may_end_without_a_line_break(lab):
    lab.feed()
    for num, end in enumerate(["\n", "", ""]):
        send(lab, f"{num}.csv", f"num,price\n{num},1{end}")
    assert lab.letters() == [(1, 1), (2, 1)]
    lab.project().replay(lab.project().dead_letters().export())
    for num, end in enumerate(["\n", ""], 3):
        send(lab, f"{num}.csv", f"num,price\n{num},1{end}")
    assert (lab.records(), lab.letters()) == ([(n, 1) for n in range(5)], [])


def test_a_whole_json_line_needs_no_line_break(lab):
    lab.feed()
    send(lab, "a.jsonl", [order(1)])
    send(lab, "b.jsonl", json.dumps(order(2)))
    assert lab.records() == [(1, 1), (2, 1)]
