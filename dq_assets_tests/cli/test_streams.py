"""The command `dq` when nobody reads its output, and under a locale that is not UTF-8."""

import json
import os
import subprocess
import sys

import pytest

from dq_assets_tests.support.feeds import order

pytestmark = pytest.mark.slow

ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def in_shell(lab, *arguments, redirection=""):
    """Runs `dq`, with both its outputs in a pipe that nobody reads unless they are redirected."""
    read_end, write_end = os.pipe()
    os.close(read_end)
    dq = [sys.executable, "-m", "dq_assets", "--project", lab.folder, *arguments]
    with os.fdopen(write_end, "wb") as pipe:
        command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *dq]
        return subprocess.run(command, cwd=lab.folder, stdout=pipe, stderr=pipe).returncode


@pytest.mark.parametrize(
    ("redirection", "code"), [("", 0), (">&- 2>&-", 0), (">/dev/full 2>errors", 3)]
)
def test_a_sync_finishes_whatever_becomes_of_its_output(lab, redirection, code):
    lab.items()
    lab.save(publish="copy.duckdb")
    assert in_shell(lab, "sync", redirection=redirection) == code
    assert (len(lab.table("things__wide")), (lab.folder / "copy.duckdb").exists()) == (3, True)
    if code:
        assert "No space left on device" in (lab.folder / "errors").read_text()


def test_files_land_and_a_fix_may_print_though_nobody_reads(lab):
    lab.feed()
    for number in (1, 2):
        lab.drop(f"{number}.jsonl", [order(number), order(-number, -1)])
    assert in_shell(lab, "ingest") == 1  # for the dead letters
    assert len(lab.records()) == 2
    (lab.folder / "letters").write_text(lab.dq("dead-letters", "export").stdout)
    (lab.folder / "fix.py").write_text(
        "def mend(raw):\n    print(raw * 1000)\n    return raw.replace('-', '')"
    )
    assert in_shell(lab, "replay", "letters", "--fix", "fix.py:mend") == 0
    assert lab.letters() == []


@pytest.mark.parametrize("flags", [[], ["--csv"], ["--json"]])
def test_a_query_writes_utf8_in_any_locale_and_ends_with_its_reader(lab, flags):
    lab.items(1)
    lab.sync("sku", 0)
    endless = "SELECT 'José日' AS name FROM range(10000000000)"
    with lab.spawn("sql", *flags, endless, env=os.environ | ASCII, encoding="utf-8") as dq:
        try:
            _, line = dq.stdout.readline(), dq.stdout.readline()
            dq.stdout.close()
            dq.wait(30)
        finally:
            dq.kill()
        name = json.loads(line.rstrip(",\n"))["name"] if "--json" in flags else line.strip()
        assert (name, dq.stderr.read()) == ("José日", "")


def test_a_query_whose_output_has_no_room_is_not_blamed(lab):
    lab.items(1)
    lab.sync("sku", 0)
    assert in_shell(lab, "sql", "FROM range(9999)", redirection=">/dev/full 2>errors") == 3
    errors = (lab.folder / "errors").read_text()
    assert errors.startswith("cannot write the output: No space left on device.\nCheck the disk")


def test_an_export_is_utf8_where_the_locale_has_another_encoding(lab):
    lab.attribute("SELECT 1 AS id, 'a' AS v", description="José日")
    legacy = os.environ | {"PYTHONIOENCODING": "latin-1"}  # as such a locale sets it
    dq = lab.spawn("schema", "export", "--dbt", env=legacy, encoding="utf-8")
    assert "description: José日" in dq.communicate()[0]
