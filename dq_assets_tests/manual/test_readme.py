"""The README's examples, from a package that is installed outside the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from dq_assets import Project
from dq_assets_tests.support.databases import SqliteDatabase
from dq_assets_tests.support.manual import BIN, ROOT, Reader, page
from dq_assets_tests.support.servers import program


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """The package alone, installed outside the checkout and found before it."""
    folder = tmp_path_factory.mktemp("installed")
    source = folder / "source"
    shutil.copytree(
        ROOT / "dq_assets", source / "dq_assets", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if request.param == "git":
        author = "-c user.name=test -c user.email=test@example.com"
        script = f"git init -q && git add . && git {author} commit -qm test"
        subprocess.run(script, shell=True, cwd=source, check=True)
        wanted = f"git+{source.as_uri()}"
    else:
        subprocess.run([BIN / "hatchling", "build", "-t", "wheel"], cwd=source, check=True)
        [wanted] = source.glob("dist/*.whl")
    options = [
        "--quiet",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        folder / "site",
    ]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, wanted], check=True)
    return {
        "PYTHONPATH": str(folder / "site"),
        "PATH": f"{folder / 'site/bin'}:{os.environ['PATH']}",
    }


@pytest.mark.slow
def test_the_readmes_commands_print_what_it_shows(installed, tmp_path):
    program("sqlite3", "sqlite3")
    shop = SqliteDatabase(tmp_path)
    shop.run(
        "CREATE TABLE items (item_id INTEGER PRIMARY KEY, sku TEXT, price REAL)",
        "INSERT INTO items VALUES (1, 'A-1', 9.5), (2, 'B-2', 12), (3, NULL, 4.25)",
    )
    shop.path.rename(tmp_path / "shop.db")
    reader = Reader("README.md", tmp_path, **installed)
    where = reader.run(f"{sys.executable} -c 'import dq_assets; print(dq_assets.__file__)'")
    assert installed["PYTHONPATH"] in where
    reader.take("make demo")
    story = reader.run("dq demo --no-ui")
    assert reader.exit_code == 0, story
    for said in ("The lag is 26h", "no such column: sku", "replayed", "rejected"):
        assert said in story


def test_the_readmes_project_has_the_elements_that_it_names(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_URL", "sqlite:///shop.db")
    (tmp_path / "dq.yaml").write_text(Reader("README.md", tmp_path).blocks[-1].text)
    named = re.findall(r"^\| `(\w+)` \|", page("README.md"), re.MULTILINE)
    assert len(named) == 3
    assert set(named) <= set(Project(tmp_path).config.elements)


@pytest.mark.slow
def test_the_workspace_file_opens_the_demo(tmp_path):
    module = re.search(r"module_name: (\S+)", page("workspace.yaml"))[1]
    code = f"from {module} import defs; print([s.key.path for s in defs.resolve_all_asset_specs()])"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "['items__sku']" in done.stdout, done.stderr
    assert page("dagster.yaml") == page("dq_assets/cli/dagster.yaml")
