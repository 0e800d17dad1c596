"""The section `link`: a source that is 30 ms away, through a delaying relay on loopback."""

from contextlib import contextmanager

from dq_assets_tests.benchmarks import orders
from dq_assets_tests.benchmarks.labs import ROWS, lab_on
from dq_assets_tests.benchmarks.many_elements import small_tables
from dq_assets_tests.benchmarks.timing import (
    REPEATS,
    delete_warehouse,
    dq,
    median,
    once,
    row,
    save_warehouse,
)
from dq_assets_tests.support.lab import stamp
from dq_assets_tests.support.relays import Relay
from dq_assets_tests.support.runs import YESTERDAY as Y

DELAY = 0.03  # seconds for a round trip
TABLES = 20


def link():
    many_small_tables()
    one_large_table()


@contextmanager
def distant_lab():
    """Only the product goes through the relay. The lab's own statements go straight."""
    with lab_on("postgres") as lab, Relay(port := lab.db.server.port, delay=DELAY) as relay:
        lab.save(sources={"shop": lab.db.url.replace(f":{port}/", f":{relay.port}/")})
        yield lab, relay


def many_small_tables():
    with distant_lab() as (lab, relay):

        def measure(work, command, before=None, check=None, target=""):
            """The round trips include those of connecting, and of reading the catalog."""
            relay.trips = 0
            cost = median(command, before, check)
            trips = f"{relay.trips / REPEATS / TABLES:.1f} round trips for each table"
            row(f"{TABLES} tables, {work}", cost, trips, target)

        names = small_tables(lab, TABLES)
        for name in names:
            lab.db.run(f"ALTER TABLE {name} ADD updated_at timestamp DEFAULT {stamp(Y - 1)}")
            lab.declare_table(name, **lab.config["tables"][name], changed_at="updated_at")
        measure("first load", dq(lab, "sync", day=Y - 1), lambda: delete_warehouse(lab))
        a_day_ago = save_warehouse(lab, "a-day-ago")
        measure("a quiet day", dq(lab, "sync"), a_day_ago, orders.checker(lab, names), "10")
        for name in names:
            lab.db.run(
                f"UPDATE {name} SET tax = tax + 1, updated_at = {stamp(Y)} WHERE order_id % 50 = 1",
                f"DELETE FROM {name} WHERE order_id = 7",
            )
        measure("a day of changes", dq(lab, "sync"), a_day_ago, orders.checker(lab, names))
        measure("`dq check`", dq(lab, "check"), target="10")


def one_large_table():
    with distant_lab() as (lab, relay):
        orders.build(lab, rows := min(ROWS, 1_000_000))
        once(dq(lab, "sync", day=Y - 1))
        whole, a_day_ago = relay.bytes, save_warehouse(lab, "a-day-ago")
        orders.simulate_day(lab, 0, Y)
        relay.bytes = 0
        cost = median(dq(lab, "sync"), a_day_ago, orders.checker(lab))
        travel = f"{relay.bytes / REPEATS / 1e6:.1f} MB, and {whole / 1e6:.0f} MB for a first load"
        row(f"`orders` with {rows:,} rows, a day", cost, travel)
