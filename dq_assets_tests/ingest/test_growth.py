"""Files that grow, or that begin as an earlier one did."""

from itertools import accumulate

import pytest

from dq_assets_tests.support.feeds import order

pytestmark = [pytest.mark.both_warehouses, pytest.mark.slow]


@pytest.mark.parametrize("cut", [10, 14, 15, 17, 18, 19, 20], ids=lambda n: f"cut at {n}")
def test_a_file_that_grew_lands_only_its_new_lines(lab, cut):
    whole = "num,price\n1,10\n2,20\n3,30\n"
    lab.feed()
    lab.drop("a.csv", whole[:cut])
    lab.ingest()
    lab.drop("a.csv", whole)
    lab.ingest(1)
    assert (lab.records(), lab.letters()) == ([(1, 10), (2, 20), (3, 30)], [])


@pytest.mark.parametrize(
    "parts",
    [
        ("note,num\nkeep,1\nb,1", "2\n"),
        ('num,note\n1,keep\n12,"b\n', '"\n'),
        ('num,note\n1,keep\n12,"b\n1,inside\n', "more\n3,inside", '"\n'),
        ('num\tnote\n1\tkeep\n12\t"b\n', "more\n", '"\n'),
    ],
)
def test_a_line_that_was_cut_leaves_no_trace(lab, parts):
    lab.feed({"properties": {"num": {"type": "integer"}, "note": {"type": "string"}}}, key="num")
    for content in accumulate(parts):
        lab.drop("a.csv", content)
        lab.ingest()
    assert ([(n, note.split()[0]) for n, note in lab.records()], lab.letters()) == (
        [(1, "keep"), (12, "b")],
        [],
    )


@pytest.mark.parametrize("broken", ["2,2,2", '2,"2'])
def test_a_whole_line_that_was_replayed_stays_when_its_file_grows(lab, broken):
    lab.feed()
    lab.drop("a.csv", start := f"num,price\n1,1\n{broken}\n")
    lab.ingest()
    lab.project().replay(lab.project().dead_letters().export(), lambda _: "2,2")
    lab.drop("a.csv", f"{start}3,3\n")
    lab.ingest(1)
    assert (lab.records(), lab.letters()) == ([(1, 1), (2, 2), (3, 3)], [])


def test_a_quote_that_a_growing_tsv_never_closes_retracts_no_replayed_row(lab):
    lab.feed()
    lab.drop("a.tsv", start := 'num\tprice\tnote\n1\t1\t"5 inch\n2\t-2\tb\n')
    lab.ingest()
    lab.project().replay(lab.project().dead_letters().export(), lambda _: order(2, 2))
    lab.drop("a.tsv", f"{start}3\t3\tc\n")
    lab.ingest(1)
    assert (lab.records(), lab.letters()) == ([(1, 1), (2, 2), (3, 3)], [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_may_grow_under_another_name(lab, encoding):
    lab.feed()
    lab.drop("monday.csv", "num,price\n1,1\n".encode(encoding))
    lab.drop("tuesday.csv", "num,price\n1,1\n2,2\n".encode(encoding))
    lab.ingest()
    assert lab.records() == [(1, 1), (2, 2)]


@pytest.mark.parametrize("names", ["abc", "aaa"])
def test_a_keyed_file_may_return_to_an_earlier_value(lab, names):
    lab.feed(key="num")
    for day, rows in enumerate(["1,5\n", "1,0\n", "1,5\n2,7\n"]):
        lab.drop(f"{names[day]}.csv", f"num,price\n{rows}")
        lab.ingest(day)
    assert lab.records() == [(1, 5), (2, 7)]


def test_a_rotated_log_does_not_bring_an_earlier_value_back(lab):
    lab.feed(key="num")
    for name, records in [
        ("a", [order(1, 5)]),
        ("a", [order(1, 0)]),
        ("a.1", [order(1, 5), order(2)]),
    ]:
        lab.drop(f"{name}.jsonl", records)
        lab.ingest()
    assert lab.records() == [(1, 0), (2, 1)]


def test_another_file_that_starts_alike_retracts_nothing(lab):
    lab.feed()
    lab.drop("monday.csv", "num,price\n1,5")
    lab.drop("tuesday.csv", "num,price\n1,50")
    lab.ingest()
    assert lab.records() == [(1, 5), (1, 50)]
