"""`make bench`: prints a Markdown table for each section named, or for all of them."""

import csv
import json
import os
import platform
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import dagster as dg
import duckdb
import psutil
import time_machine

from dq_assets import build_definitions
from dq_assets_tests.benchmarks.environments import QUIET, peer, python, queries
from dq_assets_tests.benchmarks.shops import PRICE, SKU, Shop, assert_true_to, psql, truth
from dq_assets_tests.benchmarks.timing import dq, forget, keep, median, note, once, row
from dq_assets_tests.support import databases
from dq_assets_tests.support.daemon import dq_dev
from dq_assets_tests.support.lab import Lab, label
from dq_assets_tests.support.manifests import declare_parts, part
from dq_assets_tests.support.runs import YESTERDAY as Y
from dq_assets_tests.support.runs import Sensors
from dq_assets_tests.support.servers import MariaDB, Postgres, eventually

ROWS = int(os.environ.get("DQ_BENCH_ROWS", 10_000_000))
SERVERS = ExitStack()


@cache
def server(engine):
    started = (
        Postgres(shared_buffers="2GB", max_wal_size="8GB")
        if engine == "postgres"
        else MariaDB("1G")
    )
    SERVERS.callback(started.remove)
    return started.start()


@contextmanager
def lab_on(engine):
    with tempfile.TemporaryDirectory(prefix="dq-bench-") as name:
        kind = getattr(databases, f"{engine.removesuffix('db').title()}Database")
        is_served = issubclass(kind, databases.OnServer)
        yield Lab(Path(name), kind(server(engine) if is_served else Path(name)))


def as_dagster_run(lab, before, check):
    """As the catch-up sensor starts it."""
    home = lab.folder / "dagster"
    home.mkdir(exist_ok=True)
    (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
    command = python("-m", "dq_assets_tests.benchmarks.with_dagster", label(Y))
    return median(command, before, check, DQ_PROJECT=str(lab.folder), DAGSTER_HOME=str(home))


def main_workload():
    with lab_on("postgres") as lab:
        (shop := Shop(ROWS)).build(lab, Y - 7)
        copies = [f"COPY ({e.query}) TO STDOUT (FORMAT binary)" for e in lab.project().elements()]
        base = median(psql(lab, *copies))
        row("Baseline: `psql` COPY of the four queries", base)

        def against(cost):
            return f"{cost.seconds / base.seconds:.2f} x baseline"

        expected = truth(lab)
        first = median(
            dq(lab, "sync", day=Y - 7), lambda: forget(lab), lambda: assert_true_to(lab, expected)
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
    a_week_ago = keep(lab, "a-week-ago")
    for day in range(Y - 6, Y):
        shop.trade(lab, day)
    once(dq(lab, "sync", day=Y - 1))
    a_day_ago = keep(lab, "a-day-ago")
    shop.trade(lab, Y)
    shop.tidy(lab)
    expected = truth(lab)

    def check():
        assert_true_to(lab, expected)

    a_day_ago()
    diff = median(dq(lab, "diff"))
    row(
        "Cross-check with a day pending",
        diff,
        f"{diff.seconds / base.seconds:.2f} x baseline",
        "1.5 x",
    )
    day = median(dq(lab, "sync"), a_day_ago, check)
    against = (
        f"{day.seconds / base.seconds:.2f} x baseline, {day.moved / base.moved:.1%} of its bytes"
    )
    row("One day, `dq sync`", day, against, "0.5 x, 10%")
    script = python("-c", f"import dq_assets; dq_assets.Project('{lab.folder}').sync()")
    row("One day, from Python", median(script, a_day_ago, check))
    run = as_dagster_run(lab, a_day_ago, check)
    row("One day, as a Dagster run", run, f"{run.seconds - day.seconds:.1f} s more", "4 s")
    week = median(dq(lab, "sync"), a_week_ago, check)
    row("Catching up 7 days", week, f"{week.seconds / day.seconds:.2f} x one day", "2 x")
    row("`dq status`", median(dq(lab, "status")), target="0.5 s")
    row("`dq --help`", median(dq(lab, "--help")), target="0.5 s")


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
        shop.trade(lab, Y)
        shop.tidy(lab)
        cost, expected = once(dq(lab, "sync")), truth(lab)
        lab.save(publish="published.duckdb")
        once(dq(lab, "sync"))
        assert_true_to(lab, expected, "published.duckdb")
        lab.save(warehouse=None, publish=None)
        row("One day into DuckDB", day := once(dq(lab, "sync")))
        assert_true_to(lab, expected)
        row("The same into PostgreSQL", cost, f"{cost.seconds / day.seconds:.2f} x DuckDB")


def idle():
    """The processor time of every process of `dq dev`, with 300 elements and nothing to do."""
    with lab_on("postgres") as lab:
        three_hundred(lab)
        lab.project().sync()
        lab.project().references()
        with dq_dev(lab) as dev:
            last_done = lab.project().journal.last_done
            eventually(lambda: sum(k.startswith("probe") for k in last_done.all()) == 300, 600)
            time.sleep(10)
            processes = psutil.Process(dev.process.pid).children(recursive=True)
            processes.append(psutil.Process(dev.process.pid))

            def used():
                events = dev.instance.event_log_storage.get_maximum_record_id()
                return events, [sum(process.cpu_times()[:2]) for process in processes]

            events, before = used()
            time.sleep(180)
            later, after = used()
            shares = [(b - a) / 1.8 for a, b in zip(before, after, strict=True)]
            for process, share in zip(processes, shares, strict=True):
                note(" ".join(process.cmdline()[1:5])[:50], f"{share:.1f}% of a core")
            note("All", f"{sum(shares):.1f}% of a core, {later - events} new events", "5%, 0")


def history():
    """What Dagster stores for 300 elements, over days of the sensors' work on a moved clock."""
    with lab_on("postgres") as lab, time_machine.travel(time.time() - 3 * 86400) as clock:
        three_hundred(lab)
        (home := lab.folder / "dagster").mkdir()
        (home / "dagster.yaml").write_text("telemetry: {enabled: false}")
        sizes = []
        for _ in range(4):
            with dg.DagsterInstance.from_config(str(home)) as instance:
                sensors = Sensors(build_definitions(lab.folder), instance)
                while runs := sensors.tick_and_run("dq_catch_up") or sensors.events():
                    assert all(getattr(run, "success", True) for run in runs)
            sizes.append(sum(path.stat().st_size for path in home.rglob("*") if path.is_file()))
            clock.shift(86400)
        note("The first day", f"{sizes[0] / 300e3:.0f} kB an element")
        note("Each later day", f"{(sizes[-1] - sizes[0]) / 3 / 300e3:.0f} kB an element")


def intake_limits():
    with lab_on("sqlite") as lab:
        lab.feed(key="num", min_valid=0.5)
        with (path := lab.drop("a.jsonl", "")).open("w") as file:
            file.writelines(f'{{"num": {n}, "price": {(-1) ** n}}}\n' for n in range(ROWS // 2))
        os.utime(path, (0, 0))
        row(
            f"{ROWS // 2:,} keyed records, half of them invalid",
            once(dq(lab, "ingest")),
            target="1 GiB",
        )
        assert lab.sql("SELECT count(*) FROM orders") == [(ROWS // 4,)]
    with lab_on("sqlite") as lab:
        declare_parts(lab)
        seconds = []
        for size in (5000, 50_000):
            ring = [
                part(f"surrogate-key:{n}", f"surrogate-key:{(n + 1) % size}") for n in range(size)
            ]
            lab.drop(f"{size}.json", json.dumps({"MasterData": ring}), "wells")
            row(f"A manifest of {size:,} records in one cycle", once(dq(lab, "ingest")))
            forget(lab)
            started = time.perf_counter()
            lab.project().ingest("wells", lab.folder / f"inbox/wells/{size}.json")
            seconds.append(time.perf_counter() - started)
        note("The two without start-up", f"{seconds[1] / seconds[0]:.1f} x", "about 10 x")


def memory():
    with lab_on("postgres") as lab:
        (shop := Shop(5 * ROWS)).build(lab, Y - 1)
        row(f"First load of {shop.rows:,} rows", once(dq(lab, "sync", day=Y - 1)))
        shop.trade(lab, Y)
        row(f"One day of {shop.rows:,} rows", once(dq(lab, "sync")))
        assert_true_to(lab, truth(lab))


def three_hundred(lab):
    (shop := Shop(1000)).build(lab, Y - 1)
    sku = lab.config["attributes"]["items__sku"]
    queries = {f"sku_{n}": f"{sku['query']} AND item_id <> {n}" for n in range(298)}
    lab.save(
        attributes={name: {**sku, "query": query} for name, query in queries.items()}, links={}
    )
    lab.declare("anchors", "categories", query="SELECT category_id FROM categories")
    return shop


def many():
    with lab_on("postgres") as lab:
        shop = three_hundred(lab)
        row("300 elements, first load", once(dq(lab, "sync", day=Y - 1)))
        a_day_ago = keep(lab, "a-day-ago")
        shop.trade(lab, Y)
        expected = truth(lab)

        def check():
            assert_true_to(lab, expected)

        row("300 elements, one day", median(dq(lab, "sync"), a_day_ago, check), target="10 s")
        row(
            "300 elements, one day as a Dagster run",
            as_dagster_run(lab, a_day_ago, check),
            target="25 s",
        )
        load = (
            "import dq_assets.definitions as d; d.defs.get_repository_def().load_all_definitions()"
        )
        loading = median(python("-c", load), DQ_PROJECT=str(lab.folder))
        row("300 elements, definitions load", loading, target="3 s")
        row("300 elements, `dq status`", median(dq(lab, "status")), target="0.5 s")


def feeds():
    integer, instant = {"type": "integer"}, {"type": "string", "format": "date-time"}
    properties = {"num": integer, "sku": SKU, "price": PRICE, "qty": integer, "sold": instant}
    schema = {"type": "object", "required": list(properties), "properties": properties}
    records = [
        (
            n,
            f"SKU-{n * 48271 % 99999989}",
            (n * 16807 % 49999 - 500) / 100,
            n % 7,
            f"2026-04-27T{n % 24:02}:{n % 59:02}:{n // 1416 % 60:02}Z",
        )
        for n in range(ROWS // 10)
    ]
    valid = sum(price >= 0 for _, _, price, _, _ in records)
    for name in ("JSON Lines", "CSV"):
        with lab_on("sqlite") as lab:
            lab.feed(schema, min_valid=0.9)
            path = lab.drop("a.csv" if name == "CSV" else "a.jsonl", "")
            with path.open("w", newline="") as file:
                if name == "CSV":
                    csv.writer(file).writerows([properties, *records])
                else:
                    file.writelines(
                        f"{json.dumps(dict(zip(properties, r, strict=True)))}\n" for r in records
                    )
            os.utime(path, (0, 0))
            ours = median(dq(lab, "ingest"), lambda lab=lab: forget(lab))
            counts = "SELECT (SELECT count(*) FROM orders), count(*) FROM dead_letters"
            assert lab.sql(counts) == [(valid, len(records) - valid)]
            loop = median(peer("loop", path, json.dumps(schema), lab.folder / "peer.duckdb"))
            row(f"{len(records):,} records of {name}", ours)
            row(
                "The same by a plain loop", loop, f"{loop.seconds / ours.seconds:.2f} x ours", "5 x"
            )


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
            a_day_ago = keep(lab, "a-day-ago")
            shop.trade(lab, Y)
            shop.tidy(lab)
            expected = truth(lab)
            check = lambda lab=lab, expected=expected: assert_true_to(lab, expected)  # noqa: E731
            day = median(dq(lab, "sync"), a_day_ago, check)
            full = median(dq(lab, "resync"), a_day_ago, check)
            row(f"{name}, one day", day, f"{day.seconds / full.seconds:.2f} x `dq resync`", "1 x")


SECTIONS = {
    "main": main_workload,
    "many": many,
    "feeds": feeds,
    "wide": wide,
    "postgres": on_postgres,
    "idle": idle,
    "history": history,
    "intake": intake_limits,
    "memory": memory,
}


def main(sections):
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for section in sections:
        print(f"\n| {section} | Seconds | Processor | Peak MiB | Ratio | Target |")
        print("|---|--:|--:|--:|---|---|")
        psutil.cpu_times_percent()
        SECTIONS[section]()
        stolen = getattr(psutil.cpu_times_percent(), "steal", 0)
        note("Taken by the machine's host", f"{stolen:.1f}% of the time", "run again if over 2%")


if __name__ == "__main__":
    with SERVERS:
        main(sys.argv[1:] or SECTIONS)
