"""`dq schema export --dbt`, with real dbt and dagster-dbt in an environment of their own."""

import json
import os
import subprocess

import pytest

from dq_assets_tests.benchmarks.environments import programs
from dq_assets_tests.support.feeds import order
from dq_assets_tests.support.runs import YESTERDAY

pytestmark = [pytest.mark.slow, pytest.mark.server]

DESCRIPTION = "Who we sell to, as in {{ env_var('HOME') }} and {% raw %}."
LINEAGE = """
import sys, dagster as dg, dagster_dbt, dq_assets
models = dagster_dbt.dbt_assets(manifest="target/manifest.json", name="models")(lambda: None)
defs = dg.Definitions.merge(dq_assets.build_definitions(sys.argv[1]), dg.Definitions([models]))
graph = defs.resolve_asset_graph()
for parent in sorted(graph.get(dg.AssetKey("names")).parent_keys):
    print(parent.to_user_string(), len(graph.get(parent).parent_keys))
"""


def run(folder, program, *arguments):
    quiet = {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false", "PYTHONPATH": ""}
    command = [programs("dbt") / program, *arguments]
    return subprocess.run(
        command, cwd=folder, env=os.environ | quiet, capture_output=True, text=True
    )


def freshness(folder):
    result = run(folder, "dbt", "source", "freshness")
    found = json.loads((folder / "target/sources.json").read_text())["results"]
    return result.returncode, {r["unique_id"].split(".")[-1]: r["status"] for r in found}


def test_dbt_builds_on_our_sources_judges_their_freshness_and_follows_them_in_dagster(lab):
    lab.db.run('CREATE TABLE class (id INTEGER, name TEXT, "on" TEXT)')
    lab.db.run("INSERT INTO class VALUES (1, 'Ada', 'x')")
    columns = {"name": {"description": "In full.", "sensitive": True}, "on": None}
    lab.declare_table(
        "class", columns=columns, history=True, owner="sales", description=DESCRIPTION
    )
    lab.declare("anchors", "hours", query="SELECT 1 AS id", every="hour")
    lab.feed()
    lab.drop("a.jsonl", [order(1)])
    lab.ingest()
    lab.project(YESTERDAY - 2).sync()
    (folder := lab.folder / "dbt" / "models").mkdir(parents=True)
    (folder / "sources.yml").write_text(lab.dq("schema", "export", "--dbt").stdout)
    sources = ", ".join(
        f"{{{{ source('dq_assets', '{n}') }}}}" for n in ("class", "class__history")
    )
    wide = "{{ source('dq_assets', 'class__wide') }}"
    (folder / "names.sql").write_text(f"SELECT w.name FROM {wide} AS w, {sources}")
    target = {"type": "duckdb", "path": str(lab.folder / "warehouse.duckdb"), "schema": "marts"}
    profile = {"shop": {"target": "t", "outputs": {"t": target}}}
    ((folder := folder.parent) / "profiles.yml").write_text(json.dumps(profile))
    (folder / "dbt_project.yml").write_text("name: shop\nprofile: shop\n")
    built = run(folder, "dbt", "build")
    assert (built.returncode, "WARNING" in built.stdout) == (0, False), built.stdout
    assert lab.sql("SELECT * FROM marts.names") == [("Ada",)]
    manifest = json.loads((folder / "target/manifest.json").read_text())
    source = manifest["sources"]["source.shop.dq_assets.class__wide"]
    assert (source["description"], source["meta"]["owner"]) == (DESCRIPTION, "sales")
    assert list(source["columns"]) == lab.columns("class__wide")
    name = source["columns"]["name"]
    assert (name["data_type"], name["description"]) == ("text", "In full.")

    code, statuses = freshness(folder)
    assert (code, set(statuses.values())) == (1, {"error"})
    lab.project().sync()  # in which nothing changes
    assert freshness(folder) == (0, dict.fromkeys(statuses, "pass"))

    lineage = run(folder, "python", "-c", LINEAGE, lab.folder)
    assert lineage.stdout.split("\n") == ["class_ 1", "class__history 3", "class__wide 3", ""], (
        lineage.stderr
    )
