"""The section `main`: the table `orders`, against DuckDB's postgres extension and dlt."""

import json
import statistics
import time

import duckdb
import polars

from dq_assets_tests.benchmarks import orders
from dq_assets_tests.benchmarks.environments import QUIET, peer, python
from dq_assets_tests.benchmarks.labs import ROWS, as_dagster_run, lab_on
from dq_assets_tests.benchmarks.timing import (
    delete_warehouse,
    dq,
    median,
    note,
    once,
    row,
    save_warehouse,
)
from dq_assets_tests.support.runs import YESTERDAY as Y

QUERIES = {
    "A GROUP BY": "SELECT country, status, sum(subtotal), avg(weight) FROM {} GROUP BY ALL",
    "A top 20": "SELECT order_id, number, email FROM {} ORDER BY subtotal DESC, order_id LIMIT 20",
    "A lookup": f"SELECT number, status, email, created_at FROM {{}} WHERE order_id = {ROWS // 3}",
}


def wide_table():
    with lab_on("postgres") as lab:
        orders.build(lab, ROWS)
        reloaded = lab.folder / "reloaded.duckdb"
        reload = peer("duckdb", lab.db.url, reloaded, "orders", "customers")
        base = median(reload, lambda: reloaded.unlink(missing_ok=True))
        row("The peer reloads it", base)
        first_load(lab, base)
        days(lab, base)
        reloaded.unlink()
        once(reload)
        storage(lab.folder / "warehouse.duckdb", reloaded)


def outputs():
    """The section `outputs`: what history and the lake add to a day."""
    with lab_on("postgres") as lab:
        orders.build(lab, ROWS)
        once(dq(lab, "sync", day=Y - 1))
        plain = save_warehouse(lab, "plain")
        orders.declare(lab, history=True)
        row("Starting a history", once(dq(lab, "sync", day=Y - 1)))
        delete_warehouse(lab)  # so that both days follow a first load
        once(dq(lab, "sync", day=Y - 1))
        with_history = save_warehouse(lab, "with-history")
        orders.simulate_day(lab, 0, Y)
        cost = median(dq(lab, "sync"), with_history)
        current = "SELECT count(*) FROM orders__history WHERE valid_to IS NULL"
        assert lab.sql(current) == lab.db.rows("SELECT count(*) FROM orders")
        orders.declare(lab)
        row("A day", base := median(dq(lab, "sync"), plain))
        row("A day with history", cost, f"{cost.seconds / base.seconds:.2f} x that", "1.2 x")
        plain()
        lab.save(lake="lake")
        once(dq(lab, "sync", day=Y - 1))
        cost = once(dq(lab, "sync"))
        published = polars.scan_delta(lab.folder / "lake/orders__wide").select(polars.len())
        assert published.collect().rows() == lab.db.rows("SELECT count(*) FROM orders")
        row("A day, published to a lake", cost, f"{cost.seconds / base.seconds:.2f} x", "1 GiB")


def forget():
    """The section `forget`: erasing one deleted order from a table with a day of history."""
    with lab_on("postgres") as lab:
        orders.build(lab, ROWS)
        orders.declare(lab, history=True)
        once(dq(lab, "sync", day=Y - 1))
        orders.simulate_day(lab, 0, Y)
        lab.db.run("DELETE FROM orders WHERE order_id = 1")
        once(dq(lab, "sync"))
        theirs = "SELECT count(*) FROM orders__history WHERE order_id = 1"
        assert lab.sql(theirs) == [(1,)]
        cost = median(dq(lab, "forget", "orders", "1"), save_warehouse(lab, "before"))
        assert lab.sql(theirs) == [(0,)]
        row("`dq forget`", cost, target="28 s, 1 GiB")


def times(cost, base):
    return f"{cost.seconds / base.seconds:.2f} x the peer"


def first_load(lab, base):
    first = median(dq(lab, "sync", day=Y - 7), lambda: delete_warehouse(lab))
    orders.checker(lab)()
    row("First load", first, times(first, base), "1.4 x")
    tables = json.dumps({name: f"SELECT * FROM {name}" for name in ("orders", "customers")})
    dlt = median(peer("dlt", lab.db.url, lab.folder, tables), repeats=1, **QUIET)
    with duckdb.connect(lab.folder / "peer.duckdb") as loaded:
        assert loaded.execute("SELECT count(*) FROM loaded.orders").fetchone() == (ROWS,)
    row("First load by dlt", dlt, f"{dlt.seconds / first.seconds:.2f} x ours", "2 x")
    diff = median(dq(lab, "diff", day=Y - 7))
    row("Cross-check", diff, times(diff, base), "1.2 x")


def days(lab, base):
    """Syncs a week day by day, and times the last day. Then catches up the same week at once."""
    a_week_ago = save_warehouse(lab, "a-week-ago")
    for number in range(6):
        orders.simulate_day(lab, number, Y - 6 + number)
        once(dq(lab, "sync", day=Y - 6 + number))
    a_day_ago = save_warehouse(lab, "a-day-ago")
    row("A quiet day", cost := median(dq(lab, "sync"), a_day_ago), times(cost, base))
    a_day_ago()
    once(dq(lab, "sync", "--verify", day=Y - 1))
    without_deletes = save_warehouse(lab, "without-deletes")
    orders.simulate_day(lab, 6, Y)
    check = orders.checker(lab)

    def day(work, before=a_day_ago):
        cost = median(dq(lab, "sync"), before)
        check()
        on_source = f"{cost.other_cpu / base.other_cpu:.2f} x on the source"
        row(work, cost, f"{times(cost, base)}, {on_source}", "0.25 x, 0.2 x")
        return cost

    week = median(dq(lab, "sync"), a_week_ago, repeats=1)
    check()
    row("Catching up 7 days", week, times(week, base), "0.9 x")
    script = python("-c", f"import dq_assets; dq_assets.Project('{lab.folder}').sync()")
    row("A day, from Python", cost := median(script, a_day_ago), times(cost, base))
    cost = as_dagster_run(lab, a_day_ago, None)
    row("A day, as a Dagster run", cost, times(cost, base), "0.38 x")
    check()
    orders.declare(lab, changed_at=None)
    day("A day without `changed_at`")
    orders.declare(lab)
    day("A day, after a sync that found no deletes", without_deletes)
    day("A day, `dq sync`")
    row("`dq status`", median(dq(lab, "status")), target="0.5 s")


def storage(ours, theirs):
    sizes = [path.stat().st_size / 1e6 for path in (ours, theirs)]
    note("The file, after a week", f"{sizes[0]:.0f} MB, {sizes[0] / sizes[1]:.2f} x", "1.6 x")
    for name, query in QUERIES.items():
        view, plain = (
            timed(ours, query.format("orders__wide")),
            timed(theirs, query.format("orders")),
        )
        note(f"{name} on the wide view", f"{view * 1e3:.1f} ms, {view / plain:.2f} x", "1.5 x")


def timed(file, query):
    with duckdb.connect(file, read_only=True) as connection:
        seconds = []
        for _ in range(15):
            started = time.perf_counter()
            assert connection.execute(query).fetchall()
            seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)
