"""Seeded runs of ordinary deliveries, against a plain model of what the table should hold."""

import json
import random
from itertools import count, islice

import pytest

from dq_assets_tests.support.feeds import order
from dq_assets_tests.support.lab import label

pytestmark = [pytest.mark.both_warehouses, pytest.mark.slow]

STEPS = 14


class Supplier:
    """A file is a dict of prices by number, and a price below zero is invalid."""

    def __init__(self, lab, seed):
        self.lab, self.random = lab, random.Random(seed)
        self.is_dated = seed % 2
        self.serial = count(10)  # for numbers and prices that have not been used
        self.files = []  # the name and records of each, in their order of arrival

    def spoiled(self, records):
        """With about a quarter of the records invalid, each in a way of its own."""
        return {
            n: p if self.random.random() < 0.75 else -next(self.serial) for n, p in records.items()
        }

    def corrected(self, records):
        """With one or more of its invalid records fixed, and perhaps in another order."""
        bad = [number for number, price in records.items() if price < 0]
        fixes = {n: next(self.serial) for n in bad[: self.random.randint(1, len(bad))]}
        return (fixes if self.random.random() < 0.5 else {}) | records | fixes

    def send(self, day, name, records):
        path = self.lab.drop(name, [order(*record) for record in records.items()])
        self.lab.ingest(day)
        path.unlink()

    def name(self, stem, day):
        return f"{stem}-{day}.jsonl" if self.is_dated else f"{stem}.jsonl"

    def replay(self):
        """Replays about half of the open letters, and returns the day and the record of each."""
        letters = [
            letter
            for letter in self.lab.project().dead_letters().export()
            if self.random.random() < 0.5
        ]
        self.lab.project().replay(letters, lambda raw: raw.replace("-", ""))
        return {(letter["day"], *json.loads(letter["raw"]).values()) for letter in letters}

    def faulty(self):
        return [file for file in self.files if min(file[1].values()) < 0]


@pytest.mark.parametrize("seed", range(4))
def test_without_a_key_each_record_is_one_row_or_one_open_letter(lab, seed):
    """A day's file may by chance hold all the records of a clean one, which are then new sales."""
    lab.feed()
    supplier, replayed = Supplier(lab, seed), set()
    for day in range(STEPS):
        step = supplier.random.choice(["new", "new", "correct", "replay"])
        if step == "replay" and supplier.files:
            replayed |= {letter[1:] for letter in supplier.replay()}
        elif step == "correct" and supplier.faulty():
            name, records = file = supplier.random.choice(supplier.faulty())
            file[1] = supplier.corrected(records)
            supplier.send(day, name, file[1])
        else:
            first, *others = islice(supplier.serial, 3)
            records = {first: 1} | supplier.spoiled(dict.fromkeys(others, 1))
            if supplier.files and set(supplier.files[-1][1].values()) == {1}:
                records |= supplier.files[-1][1]
            supplier.files.append([supplier.name("sales", day), records])
            supplier.send(day, *supplier.files[-1])
        sent = [record for _, records in supplier.files for record in records.items()]
        rows = [(n, abs(price)) for n, price in sent if price > 0 or (n, price) in replayed]
        letters = [record for record in sent if record[1] < 0 and record not in replayed]
        assert (sorted(lab.records()), sorted(lab.letters())) == (sorted(rows), sorted(letters))


@pytest.mark.parametrize("seed", range(4))
def test_with_a_key_the_last_record_to_arrive_wins(lab, seed):
    lab.feed(key="num")
    supplier, sent, replayed = Supplier(lab, seed), [], set()
    for day in range(STEPS):
        step = supplier.random.choice(["full", "full", "delta", "delta", "correct", "replay"])
        if step == "replay" and supplier.files:
            replayed |= supplier.replay()
        else:
            if step == "correct" and supplier.faulty():
                name, records = supplier.random.choice(supplier.faulty())
                records = supplier.corrected(records)
            else:  # a full file repeats the records that do not change
                name = supplier.name(step, day)
                unchanged = dict.fromkeys(range(1, 5), 1) if step == "full" else {}
                records = supplier.spoiled({0: next(supplier.serial)} | unchanged)
            supplier.files.append((name, records))
            supplier.send(day, name, records)
            sent += [(label(day + 1), *record) for record in records.items()]
        rows = {n: abs(price) for on, n, price in sent if price > 0 or (on, n, price) in replayed}
        last = {n: (on, n, price) for on, n, price in sent}.values()
        assert sorted(lab.records()) == sorted(rows.items())
        assert {row[1:] for row in last if row[2] < 0 and row not in replayed} <= {*lab.letters()}
