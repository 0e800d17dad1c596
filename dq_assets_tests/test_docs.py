import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from dq_assets import Project
from dq_assets.cli import main
from dq_assets.config.spec import editor_schema
from dq_assets_tests.support.databases import SqliteDatabase
from dq_assets_tests.support.lab import Lab

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent


def page(name):
    return (ROOT / name).read_text()


def commands(group=main, path="dq"):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def test_every_command_and_option_is_documented_and_has_an_example():
    rows = page("docs/commands.md").splitlines()
    for path, command in commands():
        [row] = [row for row in rows if re.match(rf"\| `{path}[ `]", row)]
        options = [p.opts[0] for p in command.params if isinstance(p, click.Option)]
        assert [option for option in options if option not in row] == [], path
        assert "Example: " in command.help


def test_every_key_is_documented():
    schema = editor_schema()
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part["properties"]}
    assert {key for key in keys if f"`{key}`" not in page("docs/dq-yaml.md")} == set()


def test_every_link_leads_somewhere():
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\(([^)#:]+)[^)]*\)", path.read_text()):
            assert (path.parent / target).exists() or target.startswith("http"), (path, target)


def test_every_file_that_the_architecture_page_names_exists():
    named = re.findall(r"`([\w/]+\.py)`", page("docs/architecture.md"))
    folders = (ROOT / "dq_assets", ROOT)
    assert len(named) > 20
    assert [name for name in named if not any((f / name).exists() for f in folders)] == []


def test_no_test_module_imports_another():
    tests = (ROOT / "dq_assets_tests").rglob("*.py")
    importing = re.compile(r"^\s*(from|import) dq_assets_tests\b.*\btest_", re.MULTILINE)
    assert [path.name for path in tests if importing.search(path.read_text())] == []


def test_the_readmes_yaml_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_URL", "sqlite:///shop.db")
    (tmp_path / "dq.yaml").write_text(
        re.search(r"```yaml\n(.*?)```", page("README.md"), re.DOTALL)[1]
    )
    assert "items__sku" in Project(tmp_path).config.elements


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
        **os.environ,
        "PYTHONPATH": str(folder / "site"),
        "PATH": f"{folder / 'site/bin'}:{os.environ['PATH']}",
    }


@pytest.mark.slow
def test_the_readmes_commands_print_what_it_shows_from_an_installed_package(installed, tmp_path):
    def run(command):
        done = subprocess.run(
            command, shell=True, cwd=tmp_path, env=installed, capture_output=True, text=True
        )
        assert done.returncode == 0, (command, done.stderr)
        return done.stdout

    assert installed["PYTHONPATH"] in run(
        f"{sys.executable} -c 'import dq_assets; print(dq_assets.__file__)'"
    )
    story = run("dq demo --no-ui")
    assert all(
        said in story for said in ("The lag is 26h", "no such column: sku", "replayed", "rejected")
    )
    shop = Lab(tmp_path, SqliteDatabase(tmp_path)).db
    (tmp_path / "dq.yaml").unlink()
    shop.run(
        "CREATE TABLE items (item_id INTEGER PRIMARY KEY, sku TEXT, price REAL)",
        "INSERT INTO items VALUES (1, 'A-1', 9.5), (2, 'B-2', 12), (3, NULL, 4.25)",
    )
    before, after = re.findall(r"```console\n(.*?)```", page("README.md"), re.DOTALL)
    for block in (before, after):
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)+)", block, re.MULTILINE):
            printed = run(re.sub(r"postgresql://\S+", shop.url, command))
            assert lines_without_dates(printed) == lines_without_dates(shown)
        shop.run("DELETE FROM items WHERE item_id = 2")
    assert "items__price" in shown


def lines_without_dates(text):
    """Sorted, since elements are synced side by side."""
    return sorted(re.sub(r"\d{4}-\d\d-\d\d", "", text).splitlines())


@pytest.mark.slow
def test_the_workspace_file_opens_the_demo(tmp_path):
    module = re.search(r"module_name: (\S+)", page("workspace.yaml"))[1]
    code = f"from {module} import defs; print([s.key.path for s in defs.resolve_all_asset_specs()])"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert "['items__sku']" in done.stdout, done.stderr
    assert page("dagster.yaml") == page("dq_assets/cli/dagster.yaml")
