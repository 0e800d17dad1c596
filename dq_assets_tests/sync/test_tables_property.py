"""Whatever happens to a wide table, each element equals its query or has not changed."""

import random
from collections import Counter, defaultdict

import pytest

from dq_assets import Failed, Synced
from dq_assets.sync import reconcile
from dq_assets.warehouse.elements import change_set, merge
from dq_assets_tests.support.lab import label, ordered, stamp

pytestmark = pytest.mark.slow

DAYS = 13
WORDS = [f"w{n}" for n in range(13)]
NUMBERS = [f"n{n}" for n in range(14)]  # with the key and `at_`, the table has 30 columns
HALTING, RENAMED, ADDED = "n0", "w1", "late"
UNSET = ["", "-"]
WORD = {"unset": UNSET, "schema": {"pattern": "^[A-Z]$"}}
NUMBER = {"schema": {"minimum": 0}}


def is_invalid(value):
    return value in ("bad", -1)


def name_of(column):
    return f"t__{column}" if column else "t"


def difference(before, after):
    """The inserted, updated and deleted counts between two states of an element."""
    old, new = ({row[:2]: row for row in rows} for rows in (before, after))
    updated = sum(old[key] != new[key] for key in old.keys() & new.keys())
    return len(new.keys() - old.keys()), updated, len(old.keys() - new.keys())


class Reading:
    """What the warehouse should hold, by the rules and with none of the product's code."""

    def __init__(self, rows, columns):
        distinct = {tuple(None if value in UNSET else value for value in row) for row in rows}
        seen = Counter(row[:2] for row in distinct)
        keyed = {row for row in distinct if None not in row[:2] and seen[row[:2]] == 1}
        self.rows = {"t": ordered(row[:2] for row in keyed)}
        self.letters = {"t": ordered(distinct - keyed)}
        self.rejected = {row[:2]: set() for row in keyed}
        for position, column in enumerate(columns, 2):
            values = [(*row[:2], row[position]) for row in keyed if row[position] is not None]
            self.rows[name_of(column)] = ordered(v for v in values if not is_invalid(v[2]))
            self.letters[name_of(column)] = ordered(v for v in values if is_invalid(v[2]))
            for letter in self.letters[name_of(column)]:
                self.rejected[letter[:2]].add(column)


class World:
    def __init__(self, lab, seed):
        self.lab, self.pick = lab, random.Random(seed)
        self.columns = [*WORDS, *NUMBERS]  # the declared ones
        self.is_renamed = False
        self.tables = defaultdict(list)  # each element's rows after the last commit
        self.done = defaultdict(list)  # and its periods, as they were committed or covered
        self.failed = set()  # the elements that have ever failed
        types = [*(f"{c} VARCHAR(9)" for c in WORDS), *(f"{c} INT" for c in NUMBERS)]
        rows = (
            self.row(n // 2, f"'{'ab'[n % 2]}'", stamp(0), is_clean=True) for n in range(-20, 140)
        )
        lab.db.run(
            f"CREATE TABLE t (id INT, part VARCHAR(9), at_ {lab.timestamp}, {', '.join(types)})",
            f"INSERT INTO t VALUES {', '.join(rows)}",
        )
        columns = dict.fromkeys(WORDS, WORD) | dict.fromkeys(NUMBERS, NUMBER)
        columns[HALTING] = {**NUMBER, "on_invalid": "halt"}
        changed_at = {"changed_at": "at_"} if seed % 3 else {}
        lab.declare_table("t", key=["id", "part"], columns=columns, min_valid=0, **changed_at)

    def in_source(self, column):
        return "away" if column == RENAMED and self.is_renamed else column

    def value(self, column, is_clean=False):
        if column in NUMBERS:
            invalid = [] if is_clean or column == HALTING else ["-1"]
            return self.pick.choice(["0", "1", "2", "NULL", *invalid])
        others = [] if is_clean else ["'bad'", "''", "'-'"]
        return self.pick.choice(["'A'", "'B'", "'C'", "NULL", *others])

    def row(self, id_, part, at, is_clean=False):
        values = (self.value(column, is_clean) for column in self.columns)
        return f"({id_}, {part}, {at}, {', '.join(values)})"

    def change(self, day):
        pick = self.pick
        id_, part = pick.randrange(8), pick.choice(["'a'", "'b'"])
        key = f"id = {id_} AND part = {part}"
        null_key = pick.choice([("NULL", part), (id_, "NULL")])
        at = pick.choice([stamp(day)] * 4 + ["NULL", stamp(day - 5), stamp(day + 5)])
        some = pick.sample(self.columns, 4) + [RENAMED] * pick.randrange(2)
        values = ", ".join(f"{self.in_source(c)} = {self.value(c)}" for c in dict.fromkeys(some))
        return pick.choice(
            [
                f"INSERT INTO t VALUES {self.row(id_, part, at)}",
                f"INSERT INTO t VALUES {self.row(pick.randrange(100, 999), part, at)}",
                f"INSERT INTO t VALUES {self.row(*null_key, at)}",
                f"INSERT INTO t SELECT * FROM t WHERE {key}",
                f"UPDATE t SET {values}, at_ = {at} WHERE {key}",
                f"UPDATE t SET {values}, at_ = {at} WHERE id = {pick.randrange(30)}",
                f"UPDATE t SET {values} WHERE id = {id_}",
                f"UPDATE t SET id = {id_}, at_ = {at} WHERE id = {pick.randrange(30)}",
                f"DELETE FROM t WHERE {key}",
                f"DELETE FROM t WHERE {key} AND w0 = 'A'",
                f"DELETE FROM t WHERE id = {pick.randrange(30)} OR id IS NULL OR part IS NULL",
            ]
        )

    def toggle_halt(self, day):
        value = f"CASE WHEN {HALTING} = -1 THEN 1 ELSE -1 END"
        self.lab.db.run(f"UPDATE t SET {HALTING} = {value}, at_ = {stamp(day)} WHERE id = 60")

    def toggle_name(self, day):
        old, self.is_renamed = self.in_source(RENAMED), not self.is_renamed
        self.lab.db.run(f"ALTER TABLE t RENAME COLUMN {old} TO {self.in_source(RENAMED)}")

    def add_column(self, day):
        self.lab.db.run(f"ALTER TABLE t ADD {ADDED} VARCHAR(9) DEFAULT 'Z'")
        self.columns.append(ADDED)
        self.lab.config["tables"]["t"]["columns"][ADDED] = WORD
        self.lab.save()

    def run(self, outcomes):
        """Checks a run's outcomes against the rows that it changed. Returns those that failed."""
        commits, before = defaultdict(list), self.tables
        for outcome in outcomes:
            if isinstance(outcome, Synced):
                commits[outcome.element].append(outcome)
        self.tables = self.read_elements()
        for name, rows in self.tables.items():
            counts = [
                (c.changes.inserted, c.changes.updated, c.changes.deleted) for c in commits[name]
            ]
            real, reported = (
                difference(before[name], rows),
                [sum(n) for n in zip((0, 0, 0), *counts, strict=True)],
            )
            if len(counts) <= 1:
                assert tuple(reported) == real, name
            else:  # a key may have changed in several of the commits
                assert reported[0] - reported[2] == real[0] - real[2], name
                assert sum(reported) >= sum(real), name
            for commit in commits[name]:
                self.record_periods(name, commit)
        failed = {outcome.element for outcome in outcomes if isinstance(outcome, Failed)}
        self.failed |= failed
        return failed

    def record_periods(self, name, commit):
        """Only a verification may name again the day that is already done."""
        periods = [period.label for period in (*commit.covered, commit.period)]
        if not (commit.verified and periods == self.done[name][-1:]):
            self.done[name] += periods

    def read_elements(self):
        """Each element's rows, from its own view."""
        tables, loaded = defaultdict(list), self.lab.project().ledger()
        columns = [c for c in self.columns if name_of(c) in loaded]
        tables["t"] = self.lab.table("t")
        for group in (
            [c for c in columns if c in NUMBERS],
            [c for c in columns if c not in NUMBERS],
        ):
            selects = (f"SELECT '{name_of(c)}', * FROM {name_of(c)}" for c in group)
            for name, *row in ordered(self.lab.sql(" UNION ALL ".join(selects))):
                tables[name].append(tuple(row))
        return tables

    def assert_equal(self, day, failed):
        lab, columns = self.lab, [c for c in self.columns if self.in_source(c) == c]
        reading = Reading(lab.db.rows(f"SELECT id, part, {', '.join(columns)} FROM t"), columns)
        failing = {name_of(c) for c in self.columns if c not in columns}
        failing |= {name_of(HALTING)} if reading.letters[name_of(HALTING)] else set()
        assert failed == failing
        statuses = {status.name: status for status in lab.project(day).status()}
        assert {name for name, status in statuses.items() if status.state != "ok"} == failing
        with lab.held_open():
            for name, letters in reading.letters.items():
                assert ordered(lab.letters(name=name)) == letters, name
            for column in {*self.columns} - {*columns}:  # it keeps its letters while it is unread
                for letter in lab.letters(name=name_of(column)):
                    reading.rejected.get(letter[:2], set()).add(column)
            self.assert_wide_view(reading)
        for name in reading.rows.keys() - failing:
            status, done = statuses[name], self.done[name]
            assert self.tables[name] == reading.rows[name], name
            assert (status.rows, status.lag.total_seconds()) == (len(reading.rows[name]), 0)
            assert status.invalid == len(reading.letters[name]), name
            assert done == [label(n) for n in range(day + 1 - len(done), day + 1)], name
            assert len(done) == day + 1 or name == name_of(ADDED)

    def assert_wide_view(self, reading):
        """A column that is held back shows its old values, for the keys that the anchor has."""
        values = [{row[:2]: row[2] for row in self.tables[name_of(c)]} for c in self.columns]
        expected = [(*key, *(of.get(key) for of in values)) for key in reading.rows["t"]]
        wide = self.lab.sql(
            f"SELECT id, part, {', '.join(self.columns)}, _dq_rejected FROM t__wide"
        )
        assert ordered(row[:-1] for row in wide) == ordered(expected)
        rejected = {row[:2]: row[-1] and sorted(row[-1]) for row in wide}
        assert rejected == {key: sorted(names) or None for key, names in reading.rejected.items()}


def treat_as_large(monkeypatch):
    monkeypatch.setattr(reconcile, "SMALL_TABLE", 0)
    monkeypatch.setattr(reconcile, "BUCKET_ROWS", 4)
    monkeypatch.setattr(change_set, "_LARGE_PATCH", 100)
    monkeypatch.setattr(merge, "_LOG_ALLOWANCE", -20)  # which compacts digests every few days


@pytest.mark.parametrize(
    ("engine", "warehouse", "size", "seed"),
    [
        ("postgres", "duckdb", "large", 0),
        ("postgres", "postgres", "large", 1),
        ("postgres", "duckdb", "small", 2),
        ("mysql", "duckdb", "large", 4),
        ("duckdb", "duckdb", "large", 5),
        ("sqlite", "postgres", "small", 7),
    ],
)
def test_at_lag_zero_each_element_equals_its_query_or_has_not_changed(lab, size, seed, monkeypatch):
    if size == "large":
        treat_as_large(monkeypatch)
    world = World(lab, seed)
    pick, events = world.pick, defaultdict(list)
    checked = {0, DAYS - 1}  # the days that are sure to reach lag zero
    for toggle in (world.toggle_halt, world.toggle_name):
        start = pick.randrange(1, DAYS - 5)
        events[start].append(toggle)
        events[start + pick.randrange(2, 5)].append(toggle)
        checked.add(start + 1)
    events[pick.randrange(1, DAYS - 1)].append(world.add_column)
    for day in range(DAYS):
        for event in events[day]:
            event(day)
        lab.db.run(*(world.change(day) for _ in range(pick.randrange(9))))
        luck = 1 if day in checked else pick.random()
        if luck < 0.4:  # an outage
            continue
        project = lab.project(day)
        if luck < 0.55:
            world.run(project.sync(through=label(day - 1)))
        else:
            resynced = name_of(pick.choice(["", *world.columns]))
            failed = world.run(project.resync(resynced) if luck < 0.65 else project.sync())
            world.assert_equal(day, failed)
    assert world.failed == {name_of(HALTING), name_of(RENAMED)}
    assert lab.dq("diff", day=DAYS - 1).exit_code == 0
