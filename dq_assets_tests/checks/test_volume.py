"""The check `volume`."""

import random
from datetime import timedelta

import pytest

from dq_assets.checks import volume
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
    ordinary = {name: volume._ordinary_periods(log, anchor.cadence) for name, log in logs.items()}
    for day in range(365):
        window = [label(earlier) for earlier in range(day - 41, day + 1)]
        periods = {n: {p: all_[p] for p in window if p in all_} for n, all_ in ordinary.items()}
        if volume._of_table(anchor, label(day), periods).anomalies:
            found.add(day)
    refilled = {day + 1 for day, kind in planted.items() if kind == "emptied"}
    assert planted.keys() <= found
    assert len(found - planted.keys() - refilled) <= 2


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
