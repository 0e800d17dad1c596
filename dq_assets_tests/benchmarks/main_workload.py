"""The section `main`: four narrow queries, against `psql`, dlt and reladiff."""

import duckdb

from dq_assets_tests.benchmarks.environments import QUIET, peer, python, queries
from dq_assets_tests.benchmarks.labs import ROWS, as_dagster_run, lab_on
from dq_assets_tests.benchmarks.shops import Shop, assert_matches, psql, source_fingerprints
from dq_assets_tests.benchmarks.timing import (
    delete_warehouse,
    dq,
    median,
    once,
    row,
    save_warehouse,
)
from dq_assets_tests.support.runs import YESTERDAY as Y


def main_workload():
    with lab_on("postgres") as lab:
        (shop := Shop(ROWS)).build(lab, Y - 7)
        copies = [f"COPY ({e.query}) TO STDOUT (FORMAT binary)" for e in lab.project().elements()]
        base = median(psql(lab, *copies))
        row("Baseline: `psql` COPY of the four queries", base)

        def against(cost):
            return f"{cost.seconds / base.seconds:.2f} x baseline"

        expected = source_fingerprints(lab)
        first = median(
            dq(lab, "sync", day=Y - 7),
            lambda: delete_warehouse(lab),
            lambda: assert_matches(lab, expected),
        )
        row("First load", first, against(first), "1.4 x")
        dlt = median(peer("dlt", lab.db.url, lab.folder, queries(lab)), **QUIET)
        with duckdb.connect(lab.folder / "peer.duckdb") as loaded:
            assert loaded.execute("SELECT count(*) FROM loaded.items").fetchone() == (ROWS,)
        row("First load by dlt", dlt, f"{dlt.seconds / first.seconds:.2f} x ours", "3 x")
        diff = median(dq(lab, "diff", day=Y - 7))
        row("Cross-check", diff, against(diff), "1.5 x")
        warehouse = lab.folder / "warehouse.duckdb"
        rival = median(peer("reladiff", lab.db.url, warehouse, queries(lab)))
        row("Cross-check by reladiff", rival, f"{rival.seconds / diff.seconds:.2f} x ours", "3 x")
        days(lab, shop, base)


def days(lab, shop, base):
    """Times the daily work that follows the first load."""
    a_week_ago = save_warehouse(lab, "a-week-ago")
    for day in range(Y - 6, Y):
        shop.simulate_day(lab, day)
    once(dq(lab, "sync", day=Y - 1))
    a_day_ago = save_warehouse(lab, "a-day-ago")
    shop.simulate_day(lab, Y)
    shop.vacuum(lab)
    expected = source_fingerprints(lab)

    def check():
        assert_matches(lab, expected)

    a_day_ago()
    diff = median(dq(lab, "diff"))
    row(
        "Cross-check with a day pending",
        diff,
        f"{diff.seconds / base.seconds:.2f} x baseline",
        "1.5 x",
    )
    day = median(dq(lab, "sync"), a_day_ago, check)
    share = day.transferred / base.transferred
    against = f"{day.seconds / base.seconds:.2f} x baseline, {share:.1%} of its bytes"
    row("One day, `dq sync`", day, against, "0.8 x, 10%")
    script = python("-c", f"import dq_assets; dq_assets.Project('{lab.folder}').sync()")
    row("One day, from Python", median(script, a_day_ago, check))
    run = as_dagster_run(lab, a_day_ago, check)
    row("One day, as a Dagster run", run, f"{run.seconds - day.seconds:.1f} s more", "4 s")
    week = median(dq(lab, "sync"), a_week_ago, check)
    row("Catching up 7 days", week, f"{week.seconds / day.seconds:.2f} x one day", "2 x")
    row("`dq status`", median(dq(lab, "status")), target="0.5 s")
    row("`dq --help`", median(dq(lab, "--help")), target="0.5 s")
