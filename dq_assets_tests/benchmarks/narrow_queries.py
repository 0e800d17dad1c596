"""The section `queries`: four hand-written queries of one narrow table, against `psql`."""

from dq_assets_tests.benchmarks.labs import ROWS, lab_on
from dq_assets_tests.benchmarks.shops import Shop, assert_matches, psql, source_fingerprints
from dq_assets_tests.benchmarks.timing import (
    delete_warehouse,
    dq,
    median,
    row,
    save_warehouse,
)
from dq_assets_tests.support.runs import YESTERDAY as Y


def narrow_queries():
    with lab_on("postgres") as lab:
        (shop := Shop(ROWS)).build(lab, Y - 1)
        copies = [f"COPY ({e.query}) TO STDOUT (FORMAT binary)" for e in lab.project().elements()]
        row("`psql` copies the four queries", base := median(psql(lab, *copies)))
        first = median(dq(lab, "sync", day=Y - 1), lambda: delete_warehouse(lab))
        row("First load", first, f"{first.seconds / base.seconds:.2f} x `psql`")
        a_day_ago = save_warehouse(lab, "a-day-ago")
        shop.simulate_day(lab, Y)
        shop.vacuum(lab)
        day = median(dq(lab, "sync"), a_day_ago)
        assert_matches(lab, source_fingerprints(lab))
        row("A day", day, f"{day.seconds / base.seconds:.2f} x `psql`", "0.8 x")
