"""The sections `many`, `idle` and `history`: a project of 300 elements."""

import time

import dagster as dg
import psutil
import time_machine

from dq_assets import build_definitions
from dq_assets_tests.benchmarks.environments import python
from dq_assets_tests.benchmarks.labs import as_dagster_run, lab_on
from dq_assets_tests.benchmarks.shops import Shop, assert_matches, source_fingerprints
from dq_assets_tests.benchmarks.timing import dq, median, note, once, row, save_warehouse
from dq_assets_tests.support.daemon import dq_dev
from dq_assets_tests.support.runs import YESTERDAY as Y
from dq_assets_tests.support.runs import Sensors
from dq_assets_tests.support.servers import eventually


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
        a_day_ago = save_warehouse(lab, "a-day-ago")
        shop.simulate_day(lab, Y)
        expected = source_fingerprints(lab)

        def check():
            assert_matches(lab, expected)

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
