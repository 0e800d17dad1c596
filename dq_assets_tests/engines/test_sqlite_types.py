"""In a `tables:` entry, SQLite's declared dates, times and booleans land as such."""

from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

import pytest

from dq_assets.engines.sqlite.columns import convert_values
from dq_assets.model.outcomes import Changes
from dq_assets_tests.support.lab import stamp
from dq_assets_tests.support.scans import open_scan

pytestmark = pytest.mark.slow

NOON = datetime.fromisoformat("2026-04-27 12:00")
UTC_NOON = NOON.replace(tzinfo=UTC)


def create(lab, declared, *literals):
    rows = ", ".join(f"({n}, {literal})" for n, literal in enumerate(literals))
    lab.db.run(f"CREATE TABLE t (id INT, v {declared})", f"INSERT INTO t VALUES {rows}")
    lab.declare_table("t", columns=["v"])


@pytest.mark.parametrize(
    ("declared", "literals", "expected"),
    [
        ("DATE", ["'2026-04-27'", "'2026-04-27 00:00:00.000'", "'soon'"], "DATE"),
        ("DATE", ["NULL"], "DATE"),
        ("DATE", ["'2026-04-27 12:00'"], "TIMESTAMP"),
        ("date", ["'27/04/2026'"], "TEXT"),
        ("DATETIME", ["'2026-04-27'"], "TIMESTAMP"),
        ("DATETIME", ["'2026-04-27T12:00:00Z'", "'2026-04-27 12:00'"], "TIMESTAMPTZ"),
        ("TIMESTAMP(6)", ["'2026-04-27 12:00:00-08'"], "TIMESTAMPTZ"),
        ("TIMESTAMP WITH TIME ZONE", ["'2026-04-27 12:00'"], "TIMESTAMPTZ"),
        ("DATETIME", [1777291200, 0], "BIGINT"),
        ("DATETIME", ["julianday('2026-04-27 13:00')"], "DOUBLE"),
        ("TIME", ["'12:00'"], "TIME"),
        ("TIME", ["'12:00:00+02:00'"], "TEXT"),
        ("BOOLEAN", [0, 1, "'?'"], "BOOLEAN"),
        ("BOOLEAN", [0, -1], "BIGINT"),
        ("BOOL", ["'t'"], "TEXT"),
        ("DECIMAL(10,2)", [0.99], "DOUBLE"),
    ],
)
def test_the_values_have_a_say_in_the_type(lab, declared, literals, expected):
    create(lab, declared, *literals)
    with open_scan(*lab.project().elements("t")) as scan:
        [batch] = scan.all_rows()
    assert scan.columns[1].type == expected
    assert batch.columns[1].values.is_valid()[0].as_py() == (literals[0] != "NULL")


@pytest.mark.parametrize(
    ("type_", "held", "refused"),
    [
        (
            "DATE",
            {"2026-04-27": NOON.date(), "2026-04-27T00:00": NOON.date()},
            ["2026-04-27 00:00:01", "2026-02-30", "0000-00-00", "", 20260427, b"\xff"],
        ),
        (
            "TIMESTAMP",
            {"2026-04-27t12:00": NOON, "2026-04-27 12:00:00.0000000": NOON},
            ["2026-04-27 12:00:00.0000001", "2026-04-27 12:00Z", "2026-04-27 24:00", "\udce9"],
        ),
        (
            "TIMESTAMPTZ",
            {
                f"2026-04-27 {clock}": UTC_NOON
                for clock in ("12:00Z", "12:00:00 UTC", "04:00-08", "14:00:00 +0200", "14:00")
            },
            ["2026-03-29 02:30", "0001-01-01 00:00+02:00", "0001-01-01", "2026-04-27 12:00 PST"],
        ),
        ("TIME", {"12:00": time(12), "12:00:00.5": time(12, 0, 0, 500000)}, ["25:00", "", 12]),
        ("BOOLEAN", {0: False, 1: True}, [2, "1", 0.5]),
    ],
)
def test_a_value_is_parsed_exactly_or_not_at_all(type_, held, refused):
    column = convert_values([None, *held, *refused], type_, ZoneInfo("Europe/Berlin"))
    assert column.values.to_pylist() == [None, *held.values(), *[None] * len(refused)]
    assert column.is_set().to_pylist() == [False] + [True] * (len(held) + len(refused))


def test_a_type_stays_until_it_fails_most_values(lab):
    create(lab, "DATE", "'2026-04-27'")
    lab.sync("t", 0)
    lab.db.run("INSERT INTO t VALUES (1, '2026-04-27 12:00'), (2, 5)")
    assert lab.sync("t", 1)[1].resync is None
    assert lab.table("t__v") == [(0, date(2026, 4, 27))]
    assert lab.letters() == [(1, "2026-04-27 12:00"), (2, 5)]
    lab.db.run("UPDATE t SET v = 1777291200")
    assert lab.sync("t", 2)[1].resync == "its table's columns changed"
    assert (lab.table("t__v")[0], lab.letters()) == ((0, 1777291200), [])


@pytest.mark.both_warehouses
def test_a_catch_up_finds_rows_by_a_key_of_dates_and_times(lab):
    lab.db.run(
        "CREATE TABLE t (day DATE, slot TIME, seen DATETIME, ok BOOLEAN, n INT, at_ DATETIME)",
        "INSERT INTO t SELECT column1, '12:00', '2026-04-27T12:00Z', 1, 0, NULL "
        "FROM (VALUES ('2026-01-01'), ('2026-01-02'), ('2026-01-03'), ('never'))",
    )
    lab.declare_table("t", key=["day", "slot", "seen", "ok"], columns=["n"], changed_at="at_")
    lab.sync("t", 0)
    lab.db.run(
        f"UPDATE t SET n = 1, at_ = {stamp(1)} WHERE day = '2026-01-01'",
        "UPDATE t SET day = '2026-01-02 00:00', n = 2 WHERE day = '2026-01-03'",
    )
    changes = [outcome.changes for outcome in lab.sync("t", 2) if outcome.element == "t__n"]
    assert (changes[0], changes[1].deleted) == (Changes(updated=1), 2)
    assert lab.table("t__n") == [(date(2026, 1, 1), time(12), UTC_NOON, True, 1)]
    assert [letter[0] for letter in lab.letters()] == ["2026-01-02", "2026-01-02", "never"]
