"""The sections `feeds` and `intake`: large files and manifests."""

import csv
import json
import os
import time

from dq_assets_tests.benchmarks.environments import peer
from dq_assets_tests.benchmarks.labs import ROWS, lab_on
from dq_assets_tests.benchmarks.shops import (
    PRICE,
    SKU,
)
from dq_assets_tests.benchmarks.timing import (
    delete_warehouse,
    dq,
    median,
    note,
    once,
    row,
)
from dq_assets_tests.support.manifests import declare_parts, part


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
            ours = median(dq(lab, "ingest"), lambda lab=lab: delete_warehouse(lab))
            counts = "SELECT (SELECT count(*) FROM orders), count(*) FROM dead_letters"
            assert lab.sql(counts) == [(valid, len(records) - valid)]
            loop = median(peer("loop", path, json.dumps(schema), lab.folder / "peer.duckdb"))
            row(f"{len(records):,} records of {name}", ours)
            row(
                "The same by a plain loop", loop, f"{loop.seconds / ours.seconds:.2f} x ours", "5 x"
            )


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
            delete_warehouse(lab)
            started = time.perf_counter()
            lab.project().ingest("wells", lab.folder / f"inbox/wells/{size}.json")
            seconds.append(time.perf_counter() - started)
        note("The two without start-up", f"{seconds[1] / seconds[0]:.1f} x", "about 10 x")
