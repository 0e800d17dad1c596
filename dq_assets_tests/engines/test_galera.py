"""A Galera node is read only while it is a ready member of its cluster."""

from pathlib import Path

import pytest

from dq_assets_tests.support.databases import MysqlDatabase
from dq_assets_tests.support.lab import Lab
from dq_assets_tests.support.replication import TunedMariaDB
from dq_assets_tests.support.servers import eventually, free_port, unavailable

pytestmark = pytest.mark.server

PROVIDER = Path("/usr/lib/galera/libgalera_smm.so")


@pytest.fixture
def node():
    """A cluster of one node, which answers queries even when it has left."""
    if not PROVIDER.exists():
        unavailable("Galera is not installed (Debian package galera-4)")
    server, address = TunedMariaDB(), f"127.0.0.1:{free_port()}"
    server.options += [
        "--wsrep-on",
        f"--wsrep-provider={PROVIDER}",
        f"--wsrep-provider-options=gmcast.listen_addr=tcp://{address};gcache.size=4M",
        f"--wsrep-node-address={address}",
        "--wsrep-cluster-address=gcomm://",
        "--wsrep-dirty-reads",
        "--binlog-format=ROW",
    ]
    try:
        yield server.start()
    finally:
        server.remove()


def test_a_node_that_has_left_its_cluster_is_a_transient_failure(tmp_path, node):
    lab = Lab(tmp_path, MysqlDatabase(node))
    lab.items()
    lab.declare("anchors", "waits", query="SELECT @@wsrep_sync_wait AS id")
    assert lab.dq("sync", day=0).exit_code == 0
    assert (len(lab.table("sku")), lab.table("waits")) == (3, [(1,)])
    node.run("SET GLOBAL wsrep_cluster_address = ''")
    eventually(lambda: node.run("SHOW STATUS LIKE 'wsrep_ready'")[0]["Value"] == "OFF")
    for is_on in ("ON", "OFF"):
        node.run(f"SET GLOBAL wsrep_on = {is_on}")
        failure = lab.fail("sku", 1)
        assert (failure.kind, "Galera node" in failure.cause) == ("transient", True)
