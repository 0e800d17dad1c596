"""The check `volume`."""

import random
from datetime import timedelta

import pytest

from dq_assets.checks.period_counts import ordinary_periods
from dq_assets.checks.volume import judge_table
from dq_assets.model.outcomes import Changes, Commit
from dq_assets_tests.support.feeds import order
from dq_assets_tests.support.lab import after, label


def year_of_commits(r, planted):
    """A table and its column, with weekends, growth and noise."""
    size, weekend, noise = r.choice([150, 2000, 10**5]), r.uniform(0.15, 0.7), r.uniform(0.1, 0.25)
    growth, rows = r.uniform(1, 4), 30 * size
    filled, logs = int(0.8 * rows), {"t": [], "t__email": []}
    for day in range(365):
        level = size * growth ** (day / 365) * (weekend if (day + 6) % 7 > 4 else 1)
        level *= {"none": 0, "ten times": 10}.get(planted.get(day), 1)
        means = (level * share * r.lognormvariate(0, noise) for share in (1, 0.5, 0.03))
        added, changed, deleted = (max(round(r.gauss(m, m**0.5)), 0) for m in means)
        given = round(r.gauss(0.8 * added, (0.16 * added) ** 0.5))
        lost = round(deleted * filled / rows) + (
            filled // 2 if planted.get(day) == "emptied" else 0
        )
        given += int(0.8 * rows) - filled if planted.get(day - 1) == "emptied" else 0
        rows, filled = rows + added - deleted, filled + given - lost
        counts = {"t": (rows, added, 0, deleted), "t__email": (filled, given, changed, lost)}
        for name, (held, *changes) in counts.items():
            commit = Commit("", label(day), True, None, held, 0, 0, Changes(*changes))
            logs[name].append((after(day), commit))
    return logs


@pytest.mark.parametrize("seed", range(10))
def test_in_a_year_each_planted_day_is_found_and_few_others(lab, seed):
    r = random.Random(seed)
    kinds = ["none", "ten times", "emptied"] * 3
    planted = {20 + 36 * n + r.randrange(30): kind for n, kind in enumerate(kinds)}
    logs = year_of_commits(r, planted)
    lab.declare_table("t", columns=["email"])
    anchor, found = lab.project().config.elements["t"], set()
    ordinary = {name: ordinary_periods(log, anchor.cadence) for name, log in logs.items()}
    last = None
    for day in range(365):
        window = [label(earlier) for earlier in range(day - 41, day + 1)]
        periods = {n: {p: all_[p] for p in window if p in all_} for n, all_ in ordinary.items()}
        rows = {name: log[day][1].rows for name, log in logs.items()}
        if (last := judge_table(anchor, label(day), periods, rows, last)).anomalies:
            found.add(day)
    assert planted.keys() <= found
    weekends_after = {day + n for day in planted if day % 7 == 5 for n in (1, 2)}  # of a Friday
    assert len(found - planted.keys() - weekends_after) <= 2


def warned_days(lab, added, lost_values=(), missed=()):
    """The days on which a table warns, given its added rows by day. Day 0 is a Sunday."""
    lab.declare_table("t", columns=["email"])
    anchor, logs = lab.project().config.elements["t"], {"t": [], "t__email": []}
    rows, last, found = dict.fromkeys(logs, 10**6), None, []
    for day, count in enumerate(added):
        lost = 10**5 * ((day in lost_values) - (day - 1 in lost_values))
        for name, gone in (("t", 0), ("t__email", lost)):
            rows[name] += count - gone
            changes = Changes(count + max(-gone, 0), 0, max(gone, 0))
            commit = Commit("", label(day), True, None, rows[name], 0, 0, changes)
            logs[name] = [*logs[name][-41:], (after(day), commit)]
        periods = {name: ordinary_periods(log, anchor.cadence) for name, log in logs.items()}
        if day not in missed:
            last = judge_table(anchor, label(day), periods, rows, last)
            found += [day] * bool(last.anomalies)
    return found


WEEK = [0, 200, 200, 200, 200, 200, 0]
BUSY_WEEK = [20, 1000, 1000, 1000, 1000, 1000, 20]


@pytest.mark.parametrize(
    ("added", "options", "days"),
    [
        ([200] * 12 + [0] * 100 + [200] * 9, {}, range(12, 112)),
        ([200] * 12 + [0] * 9, {"missed": (12, 13)}, range(14, 21)),
        (WEEK * 5 + [0] * 14 + WEEK, {}, range(36, 50)),
        (BUSY_WEEK * 5 + [20, 0, 0, 0, 0, 0, 20] * 6, {}, range(36, 77)),
        (WEEK * 5 + [10 * count for count in WEEK] * 6, {}, range(36, 58)),
        ([200] * 12 + [2000] * 60, {}, range(12, 34)),
        ([200] * 30, {"lost_values": range(12, 17)}, range(12, 17)),
        ([200] * 60, {"lost_values": range(12, 60)}, range(12, 34)),
    ],
)
def test_an_unusual_period_does_not_become_the_norm_in_a_day(lab, added, options, days):
    assert warned_days(lab, added, **options) == list(days)


@pytest.fixture
def people(lab):
    """Nine days on which 20 people are added."""

    def add(count):
        rows = ", ".join(f"({next(ids)}, 'a@example.com')" for _ in range(count))
        lab.db.run(f"INSERT INTO people VALUES {rows}")

    ids, lab.add = iter(range(10**6)), add
    lab.db.run("CREATE TABLE people (id INTEGER, email TEXT)")
    lab.declare_table("people", columns=["email"])
    for day in range(9):
        add(20 if day else 500)
        assert warnings(lab, day) == []
    return lab


def warnings(lab, day):
    (project := lab.project(day)).sync()
    project.notify()
    return [problem.detail for problem in project.problems() if problem.topic == "volume"]


@pytest.mark.slow
def test_it_says_what_it_saw_and_what_it_expected(people):
    people.add(1000)
    assert warnings(people, 9) == ["In 2026-05-05, 1,000 rows were added; about 20 were expected."]
    people.add(20)
    people.db.run("UPDATE people SET email = NULL WHERE id < 44")
    assert warnings(people, 10) == [
        "In 2026-05-06, people__email is set in 97.4% of the rows; about 100.0% was expected."
    ]
    assert 'dq_volume_anomalies{name="people"} 1.0' in people.project(10).metrics()
    people.declare_table("people", columns=["email"], volume=False)
    assert warnings(people, 10) == []


@pytest.mark.slow
def test_a_table_that_stops_growing_recovers_only_when_it_grows_again(people, webhook):
    assert [len(warnings(people, day)) for day in (9, 10)] == [1, 1]
    assert warnings(people, 11)[0].endswith("It has been unusual since 2026-05-05.")
    people.declare_table("people", columns=["email"], where="id >= 0")  # a re-sync proves nothing
    assert (len(warnings(people, 12)), webhook.titles) == (1, ["people: unusual volume"])
    people.add(20)
    assert (warnings(people, 13), webhook.titles[1:]) == ([], ["people: recovered"])


@pytest.mark.slow
def test_it_goes_on_when_every_is_edited_and_sends_no_recovery(people, webhook):
    assert len(warnings(people, 9)) == 1
    for day, every in enumerate(["hour", "hour", "day"], 10):
        people.declare_table("people", columns=["email"], every=every)
        (project := people.project(day)).sync()
        assert [type(result).__name__ for result in project.audit()].count("Volume") == 1
        project.notify()
    assert set(webhook.titles) == {"people: unusual volume"}


@pytest.mark.slow
def test_it_is_quiet_across_a_catch_up_a_resync_and_a_second_sync_in_a_day(people):
    people.add(200)
    assert warnings(people, 18) == []
    people.add(20)
    people.project(f"{after(18) + timedelta(hours=20):%FT%T}").sync(verify=True)
    assert warnings(people, 19) == []
    people.declare_table("people", columns=["email"], where="id > 300")
    assert warnings(people, 20) == []


@pytest.mark.slow
def test_a_feeds_day_is_compared_with_its_past(lab):
    def warned(day, records):
        if records:
            lab.drop(f"{day}.jsonl", [order(day * 1000 + n) for n in range(records)])
            lab.ingest(day)
        return [p.detail for p in lab.project(day).problems() if p.topic == "volume"]

    lab.feed()
    assert [warned(day, 50 if day else 900) for day in range(9)] == [[]] * 9
    assert warned(9, 500) == ["In 2026-05-06, 500 records came; about 50 were expected."]
    warned(10, 50)
    assert warned(11, 0) == []  # its file may still come
    assert warned(12, 0) == ["In 2026-05-08, 0 records came; about 50 were expected."]
    assert warned(99, 0)[0].endswith("It has been unusual since 2026-05-08.")
    assert (len(warned(100, 4400)), warned(101, 50), warned(102, 50)) == (1, [], [])
