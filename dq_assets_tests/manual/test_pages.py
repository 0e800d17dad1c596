"""The reference pages cover the whole product, and their links work."""

import re

import click

from dq_assets.cli import main
from dq_assets.config.spec import editor_schema
from dq_assets_tests.support.manual import ROOT, page

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]


def commands(group=main, path="dq"):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
        else:
            yield f"{path} {name}", command


def test_every_command_and_option_is_documented_and_has_an_example():
    sections = re.split(r"^#{2,3} ", page("docs/commands.md"), flags=re.MULTILINE)
    for path, command in commands():
        [section] = [section for section in sections if section.startswith(f"`{path}`")]
        options = [p.opts[0] for p in command.params if isinstance(p, click.Option)]
        assert [option for option in options if option not in section] == [], path
        assert re.search("Examples?:", command.help), path


def test_every_key_is_documented():
    schema = editor_schema()
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part["properties"]}
    assert {key for key in keys if f"`{key}`" not in page("docs/dq-yaml.md")} == set()


def prose(path):
    return re.sub(r"^ *```.*?^ *```", "", path.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for path in PAGES:
        for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", prose(path)):
            target = path.parent / name if name else path
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{path.name}: {name}#{anchor}")
    assert broken == []


def test_the_readme_links_to_every_page():
    names = [str(path.relative_to(ROOT)) for path in PAGES[1:]]
    assert [name for name in names if f"({name})" not in page("README.md")] == []


def test_every_file_that_the_architecture_page_names_exists():
    named = re.findall(r"`([\w/]+\.py)`", page("docs/architecture.md"))
    folders = (ROOT / "dq_assets", ROOT)
    assert len(named) > 20
    assert [name for name in named if not any((f / name).exists() for f in folders)] == []


def test_no_test_module_imports_another():
    tests = (ROOT / "dq_assets_tests").rglob("*.py")
    importing = re.compile(r"^\s*(from|import) dq_assets_tests\b.*\btest_", re.MULTILINE)
    assert [path.name for path in tests if importing.search(path.read_text())] == []
