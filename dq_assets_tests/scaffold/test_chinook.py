import re

import pytest

from dq_assets_tests.support.chinook import as_its_client_prints, load_chinook
from dq_assets_tests.support.lab import ordered

pytestmark = pytest.mark.slow

ATTRIBUTES = {
    "Track": ["Name", "Composer", "UnitPrice", "Milliseconds"],
    "Invoice": ["InvoiceDate", "Total", "BillingPostalCode"],
    "Customer": ["Company", "LastName"],
    "Playlist": ["Name"],
}


@pytest.mark.on("sqlite", "postgres", "mysql")
def test_every_table_equals_its_query_as_the_databases_own_client_reads_it(lab):
    load_chinook(lab.db)

    def in_its_case(query):
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", query)
        return snake if lab.db.engine == "postgres" else query

    for table, columns in ATTRIBUTES.items():
        lab.declare("anchors", table, query=in_its_case(f"SELECT {table}Id FROM {table}"))
        for column in columns:
            query = f"SELECT {table}Id, {column} FROM {table} WHERE {column} IS NOT NULL"
            lab.declare("attributes", f"{table}__{column}", anchor=table, query=in_its_case(query))
    tracks = in_its_case("SELECT PlaylistId, TrackId FROM PlaylistTrack")
    lab.declare("links", "tracks", between=["Playlist", "Track"], query=tracks)
    buyer = in_its_case("SELECT InvoiceId, CustomerId FROM Invoice")
    lab.declare("links", "buyer", between=["Invoice", "Customer"], cardinality="N:1", query=buyer)

    assert lab.dq("sync").exit_code == 0
    for element in lab.project().elements():
        ours = [map(str, row) for row in lab.table(element.name)]
        assert ordered(ours) == ordered(as_its_client_prints(lab.db, element.query)), element.name
    assert (len(lab.table("Track")), len(lab.table("tracks"))) == (3503, 8715)
