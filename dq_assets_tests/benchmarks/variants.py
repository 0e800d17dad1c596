"""The sections `wide`, `postgres` and `memory`: the same sync with other data and databases."""

import os

from dq_assets_tests.benchmarks.labs import ROWS, lab_on, server
from dq_assets_tests.benchmarks.shops import Shop, assert_matches, source_fingerprints
from dq_assets_tests.benchmarks.timing import dq, median, once, row, save_warehouse
from dq_assets_tests.support import databases
from dq_assets_tests.support.runs import YESTERDAY as Y


def wide():
    rows = ROWS // 10
    shops = {
        "Bigint keys": Shop(rows),
        "Uuid keys": Shop(rows, key=("UUID", "md5(n::text)::uuid")),
        "Text keys": Shop(rows, key=("TEXT", "'item/' || n")),
        "Sparse ids": Shop(rows, key=("BIGINT", "n * n * 1009")),
        "An M:N link": Shop(rows, extra="many to many"),
        "A join": Shop(rows, extra="join"),
        "No `changed_at`": Shop(rows, changed_at=None),
        "Half the rows change": Shop(rows, share=0.5),
        "1,000 rows": Shop(1000),
        "MariaDB": Shop(rows // 4, "mysql"),
        "SQLite": Shop(rows // 4, "sqlite"),
        "DuckDB": Shop(rows, "duckdb"),
    }
    for name, shop in shops.items():
        if os.environ.get("DQ_BENCH_ONLY", "") not in name:
            continue
        with lab_on(shop.engine) as lab:
            shop.build(lab, Y - 1)
            once(dq(lab, "sync", day=Y - 1))
            a_day_ago = save_warehouse(lab, "a-day-ago")
            shop.simulate_day(lab, Y)
            shop.vacuum(lab)
            expected = source_fingerprints(lab)
            check = lambda lab=lab, expected=expected: assert_matches(lab, expected)  # noqa: E731
            day = median(dq(lab, "sync"), a_day_ago, check)
            full = median(dq(lab, "resync"), a_day_ago, check)
            row(f"{name}, one day", day, f"{day.seconds / full.seconds:.2f} x `dq resync`", "1 x")


def on_postgres():
    with lab_on("postgres") as lab:
        (shop := Shop(ROWS // 10)).build(lab, Y - 1)
        row(
            f"First load of {shop.rows:,} rows into DuckDB",
            first := once(dq(lab, "sync", day=Y - 1)),
        )
        lab.use_warehouse(databases.PostgresDatabase(server("postgres")))
        cost = once(dq(lab, "sync", day=Y - 1))
        row("The same into PostgreSQL", cost, f"{cost.seconds / first.seconds:.2f} x DuckDB")
        shop.simulate_day(lab, Y)
        shop.vacuum(lab)
        cost, expected = once(dq(lab, "sync")), source_fingerprints(lab)
        lab.save(publish="published.duckdb")
        once(dq(lab, "sync"))
        assert_matches(lab, expected, "published.duckdb")
        lab.save(warehouse=None, publish=None)
        row("One day into DuckDB", day := once(dq(lab, "sync")))
        assert_matches(lab, expected)
        row("The same into PostgreSQL", cost, f"{cost.seconds / day.seconds:.2f} x DuckDB")


def memory():
    with lab_on("postgres") as lab:
        (shop := Shop(5 * ROWS)).build(lab, Y - 1)
        row(f"First load of {shop.rows:,} rows", once(dq(lab, "sync", day=Y - 1)))
        shop.simulate_day(lab, Y)
        row(f"One day of {shop.rows:,} rows", once(dq(lab, "sync")))
        assert_matches(lab, source_fingerprints(lab))
