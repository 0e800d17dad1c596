"""`rejects`: a sheet for each delivery with open letters, in a folder, on S3 or on SFTP."""

import io

import pytest

from dq_assets.errors import ConfigError
from dq_assets_tests.support.feeds import order, outcomes
from dq_assets_tests.support.file_servers import LocalFolder
from dq_assets_tests.support.lab import ORDER
from dq_assets_tests.support.sheets import as_workbook, rows_in

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    return LocalFolder(tmp_path / "supplier")


def sheets_in(place, prefix=""):
    return {n: c for n, c in sorted(place.files().items()) if n.startswith(f"{prefix}orders_")}


def nums_in(place, prefix=""):
    return [[row["num"] for row in rows_in(c)] for c in sheets_in(place, prefix).values()]


@pytest.mark.parametrize(
    "kind", ["folder", *(pytest.param(kind, marks=pytest.mark.server) for kind in ("s3", "sftp"))]
)
def test_a_supplier_mends_a_file_where_it_was_delivered(lab, request, kind):
    place = request.getfixturevalue(kind)
    where = {"path": f"{place.url}/**/*.jsonl", "rejects": f"{place.url}/fix"}
    lab.declare("feeds", "orders", schema=ORDER, settle="0.1s", **where)
    place.put("monday.jsonl", '{"num": 1, "price": "?"}\n{"num": 2, "price": "?"}\n')
    lab.ingest()
    [(name, content)] = sheets_in(place, "fix/").items()
    [alert] = [p for p in lab.project(0).problems() if p.name == "orders"]
    assert f"{place.url}/{name}" in f"{alert.detail} {alert.remedy}"
    assert lab.ingest() == []

    one, two = rows_in(content)
    place.put("half.xlsx", as_workbook([one | {"price": 1}, two | {"price": -2}]))
    assert outcomes(lab.ingest(1)) == ["replayed"]
    [left] = rows_in(place.files()[name])
    assert (left["num"], "minimum" in left["_dq_errors"]) == ("2", True)
    place.put("rest.xlsx", as_workbook([left | {"price": 2}]))
    lab.ingest(1)
    assert lab.records() == [(1, 1), (2, 2)]
    assert sorted(place.files()) == ["half.xlsx", "monday.jsonl", "rest.xlsx"]


def test_only_our_own_sheets_are_replaced_or_deleted(lab, folder):
    lab.feed(rejects=folder.url)
    for name in "abc":
        lab.drop(f"{name}.jsonl", [order(ord(name), "?"), order(0, "?")])
    lab.ingest()
    (a, of_a), (b, of_b), (c, of_c) = sheets_in(folder).items()
    theirs = {f"copy of {c}": of_c, c.replace("_c_", "_d_"): of_c}
    theirs[a] = as_workbook([rows_in(of_a)[0] | {"price": 1}])
    theirs[b] = as_workbook([rows_in(of_b)[0] | {"price": 1}])
    for name, content in theirs.items():
        folder.put(name, content)
    lab.project(0).replay(folder.folder / a)
    assert folder.files() == theirs | {c: of_c}
    (lab.folder / ".dq" / "journal.sqlite").unlink()
    lab.ingest()
    lab.project(0).dead_letters().dismiss()
    del theirs[a]  # which was replayed as it is
    assert folder.files() == theirs


@pytest.mark.both_warehouses
def test_forget_reaches_the_sheets_or_says_that_it_has_not(lab, folder):
    lab.feed(rejects=folder.url, key="num", sensitive=True, sensitive_rejects=True)
    lab.drop("patients.jsonl", [order(1, "?"), order(2, "?"), order(3, "?")])
    lab.ingest()
    assert lab.project().forget("orders", 1).exit_code == 0
    [(name, content)] = sheets_in(folder).items()
    assert (nums_in(folder), "patients" in name) == ([["2", "3"]], False)
    folder.put(name, as_workbook(rows_in(content)))
    done = lab.project().forget("orders", 2)
    assert (done.exit_code, name in done.unreached[0]) == (3, True)
    folder.remove(name)
    assert lab.project().forget("orders", 2).exit_code == 0
    assert nums_in(folder) == [["3"]]
    lab.feed(key="num", sensitive=True)
    lab.ingest()
    assert folder.files() == {}


def test_a_place_that_is_down_stops_nothing_and_is_tried_again(lab, folder):
    lab.feed(rejects=folder.url, key="num")
    folder.folder.write_text("no folder")
    lab.drop("a.jsonl", [order(1), order(2, "?")])
    assert "rejects of orders" in lab.dq("ingest").stderr
    for num in (3, 4):
        lab.project().ingest("orders", io.BytesIO(b'{"num": %d}\n' % num))
    assert lab.records() == [(1, 1)]
    assert "rejects of orders" in [problem.name for problem in lab.project().problems()]
    assert lab.project().forget("orders", 9).exit_code == 3
    folder.folder.unlink()
    assert lab.project().claim_due(()).audit
    list(lab.project().audit())
    assert nums_in(folder) == [["2"], ["3", "4"]]
    assert "rejects of orders" not in [problem.name for problem in lab.project().problems()]


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        ({"rejects": "fix", "sensitive": True}, "sensitive_rejects: true"),
        ({"rejects": "inbox/orders"}, "the inbox of orders"),
        ({"rejects": "fix/*.xlsx"}, "must name a folder"),
    ],
)
def test_a_place_that_cannot_be_right_is_refused(lab, spec, said):
    lab.feed(**spec)
    with pytest.raises(ConfigError, match=said):
        lab.project()
