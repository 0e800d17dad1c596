"""Other tools at the same work, each in an environment of its own."""

import json
import subprocess
from pathlib import Path

from dq_assets_tests.benchmarks.timing import BIN

HOME = BIN.parent / "peers"
NEEDS = {
    "dlt": [
        "dlt[duckdb,sql_database]==1.31.*",
        "connectorx",
        "pyarrow",
        "numpy",
        "psycopg2-binary",
    ],
    "reladiff": ["reladiff[postgresql,duckdb]", "psycopg2-binary"],
    "loop": ["jsonschema[format-nongpl]", "duckdb", "pyarrow"],
}
QUIET = {"RUNTIME__DLTHUB_TELEMETRY": "false", "DO_NOT_TRACK": "1"}


def command(peer, *arguments):
    python = HOME / peer / "bin" / "python"
    if not (HOME / peer / "installed").exists():
        subprocess.run(
            [BIN / "uv", "venv", "-q", "--clear", "-p", BIN / "python", HOME / peer], check=True
        )
        install = [BIN / "uv", "pip", "install", "-q", "--compile-bytecode", "-p", python]
        subprocess.run([*install, *NEEDS[peer]], check=True)
        (HOME / peer / "installed").touch()
    return [python, Path(__file__).with_name(f"with_{peer}.py"), *arguments]


def queries(lab):
    return json.dumps({element.name: element.query for element in lab.project().elements()})
