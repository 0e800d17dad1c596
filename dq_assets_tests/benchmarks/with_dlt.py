"""dlt's quickest correct mode: connectorx, replacing each table."""

import json
import sys

import connectorx
import dlt

url, folder, queries = sys.argv[1:]


def resource(name, query):
    def read():
        yield connectorx.read_sql(url, query, return_type="arrow")

    return dlt.resource(read, name=name, write_disposition="replace")


destination = dlt.destinations.duckdb(f"{folder}/peer.duckdb")
pipeline = dlt.pipeline("bench", f"{folder}/dlt", destination=destination, dataset_name="loaded")
pipeline.run([resource(name, query) for name, query in json.loads(queries).items()])
