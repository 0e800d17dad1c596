"""`dq init --feed`, and the edits that it makes to `dq.yaml`."""

import os

import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from dq_assets import Project
from dq_assets.cli import main
from dq_assets.scaffold.editing import ProjectFile

SAMPLE = "Datum;Betrag\n27.04.2026;1,50\n28.04.2026;2\n"


def init(tmp_path, *options):
    (sample := tmp_path / "Umsätze 2026-04.csv").write_text(SAMPLE)
    os.utime(sample, (0, 0))
    arguments = ["--project", str(tmp_path / "new"), "init", "--feed", str(sample), *options]
    return sample, CliRunner().invoke(main, arguments)


def test_a_sample_becomes_a_feed_that_takes_it_as_shown(tmp_path):
    sample, result = init(tmp_path)
    assert "2 records would land" in result.stdout
    assert "Datum       Betrag\nDATE        DOUBLE\n2026-04-27  1.5\n" in result.stdout
    project = Project(tmp_path / "new")
    (later := tmp_path / "new/inbox/umsatze/may.csv").write_text("Datum;Betrag\n03.05.2026;1,234\n")
    os.utime(later, (0, 0))
    project.ingest("umsatze", sample, later)
    landed = project.sql("SELECT CAST(Datum AS TEXT), Betrag FROM umsatze ORDER BY 1")
    assert landed.to_numpy().tolist() == [
        ["2026-04-27", 1.5],
        ["2026-04-28", 2],
        ["2026-05-03", 1.234],
    ]


def test_a_second_feed_joins_the_first_and_nothing_is_overwritten(tmp_path):
    init(tmp_path)
    before = (tmp_path / "new/dq.yaml").read_text()
    _, again = init(tmp_path)
    assert (again.exit_code, "--name" in again.stderr) == (2, True)
    init(tmp_path, "--name", "refunds")
    assert (tmp_path / "new/dq.yaml").read_text().startswith(before)
    assert list(Project(tmp_path / "new").config.intakes) == ["umsatze", "refunds"]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "a:\n  b:\n    - new\n"),
        ("# hi\nz: 1", "# hi\nz: 1\n\na:\n  b:\n    - new\n"),
        ("a:  # none yet\nz: 1\n", "a:  # none yet\n  b:\n    - new\nz: 1\n"),
        (
            "a:\n    b:\n    - x  # why\n\n# next\nz: 1\n",
            "a:\n    b:\n    - x  # why\n    - new\n\n# next\nz: 1\n",
        ),
        (
            "a:\n  c: |\n    x\n    # y\n  # z\n",
            "a:\n  c: |\n    x\n    # y\n  b:\n    - new\n  # z\n",
        ),
        ("a:\n  b: [x, 'y']  # why\n", "a:\n  b: [x, 'y', new]  # why\n"),
        ("a:\n  b: x\n", "a:\n  b: [x, new]\n"),
        ("a: {b: , c: 1}\n", "a: {b: [new] , c: 1}\n"),
        ("a: {c: }\n", "a: {c: , b: [new]}\n"),
        ("a: ~\n", "a: {b: [new]}\n"),
        ('{"z": 1}', '{"z": 1, a: {b: [new]}}\n'),
        ("\ufeffa:\r\n  b: []\r\n", "\ufeffa:\r\n  b: [new]\r\n"),
    ],
)
def test_an_entry_is_added_in_the_files_own_style(tmp_path, before, after):
    (path := tmp_path / "dq.yaml").write_bytes(before.encode())
    file = ProjectFile(path)
    file.add(["a", "b"], ["- new"])
    file.save()
    assert path.read_bytes().decode().lstrip("\n") == after
    assert YAML(typ="safe").load(path)["a"]["b"][-1] == "new"
