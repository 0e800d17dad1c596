"""A digest must tell apart all values that a table tells apart, also when two rows swap them."""

from collections import Counter
from datetime import timedelta
from itertools import combinations

import pytest

from dq_assets import Project
from dq_assets.batches.hashes import checksum_of
from dq_assets.engines.postgres.reader import PostgresReader
from dq_assets.model.ledger import Checksum
from dq_assets_tests.support.lab import after
from dq_assets_tests.support.scans import open_scan

pytestmark = [pytest.mark.on("postgres"), pytest.mark.usefixtures("large_tables")]

IDS = (0, 1, 2, 3, -1, 2**32, 2**32 + 1, -(2**63))
NUMBERS = "0 1 -1 2 10000 -10000 0.0001 100000000 5 -5 50000 1.0001 10001 NaN"
HALVES = ("0" * 16, "0" * 15 + "1", "f" * 16)
ALIKE = {  # to a careless hash
    "boolean": "true false",
    "smallint": "0 1 -1 2 -32768",
    "integer": "0 1 -1 2 65536 -2147483648",
    "bigint": " ".join(map(str, IDS)),
    "numeric(20,4)": NUMBERS,
    "numeric(60,4)": f"{NUMBERS} 1e50 1e54",
    "numeric": f"{NUMBERS} Infinity -Infinity",
    "float8": "0 -0 1 -1 NaN Infinity",
    "uuid": " ".join(high + low for high in HALVES for low in HALVES),
}


@pytest.mark.parametrize("type_", ALIKE)
def test_no_change_or_swap_of_values_keeps_the_checksum(lab, type_):
    values = ALIKE[type_].split()
    rows = ", ".join(f"({id_}, '{value}')" for value in values for id_ in IDS)
    lab.db.run(f"CREATE TABLE t (id bigint, v {type_})", f"INSERT INTO t VALUES {rows}")
    lab.attribute("SELECT id, v FROM t")
    with open_scan(*lab.project().elements("value")) as scan:
        [batch], checksum = scan.all_rows(), scan.checksum()
    assert checksum_of(batch.digests) == checksum != Checksum()
    digests = batch.digests.astype(object).reshape(len(values), len(IDS))
    changes = Counter(abs(by) for a, b in combinations(digests, 2) for by in a - b)
    assert 0 not in changes
    assert max(changes.values()) == 1, "one change undoes another"


def test_digests_are_computed_as_their_version_was_released(lab):
    """If this fails, give the reader a new `digest_version`."""
    lab.db.run("CREATE TABLE t (id uuid)", f"INSERT INTO t VALUES ('{'a' * 32}')")
    for n, type_ in enumerate(ALIKE.keys() - {"numeric(60,4)"}):
        lab.attribute(f"SELECT id, '{ALIKE[type_].split()[1]}'::{type_} AS v FROM t", f"v{n}")
    lab.sync("*", 0)
    entries = lab.project().ledger().values()
    assert {entry.digest_version for entry in entries} == {"postgres 2"}
    assert sum((entry.source_checksum for entry in entries), Checksum()) == Checksum(
        11, 31346437834874099432
    )


def load_by_another_digest_version(lab, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PostgresReader, "digest_version", "another")
        patch.setattr(PostgresReader, "digest", lambda self, key_hash, _: f"{key_hash} * 7")
        lab.sync("sku", 0)


def test_an_audit_renews_outdated_digests_and_the_next_one_cross_checks(lab, monkeypatch):
    lab.items(cross_check="1m")
    load_by_another_digest_version(lab, monkeypatch)
    project = Project(lab.folder, now=after(0) + timedelta(minutes=2))
    assert [audit.resync for audit in project.audit()] == ["its digests are outdated"]
    assert [(audit.element, audit.faults) for audit in project.audit()] == [("sku", 0)]


@pytest.mark.both_warehouses
def test_another_digest_version_causes_one_resync_that_keeps_rows_and_letters(lab, monkeypatch):
    lab.items(schema={"pattern": "[12]"})
    load_by_another_digest_version(lab, monkeypatch)
    assert "dq sync --verify" in lab.dq("diff", "sku", day=0).stderr
    [done] = lab.sync("sku", 0, verify=True)
    assert done.resync == "its digests are outdated"
    assert (lab.table("sku"), lab.letters()) == ([(1, "S1"), (2, "S2")], [(3, "S3")])
    assert lab.sync("sku", 1)[0].resync is None
