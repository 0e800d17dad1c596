"""Runs the examples in the docstrings of the Python API, and those in docs/python.md."""

import doctest
import inspect
import re
import shutil

import pytest

import dq_assets
from dq_assets import Project
from dq_assets.project import DeadLetters
from dq_assets_tests.project import example_shop
from dq_assets_tests.project.example_shop import NOW, change_source, deliver, edit
from dq_assets_tests.support.manual import page

DOCUMENTED = {
    **{name: getattr(dq_assets, name) for name in dq_assets.__all__},
    **{
        f"{owner.__name__}.{name}": method
        for owner in (Project, DeadLetters)
        for name, method in inspect.getmembers(owner, inspect.isfunction)
    },
}
EXAMPLES = {name: it.__doc__ for name, it in DOCUMENTED.items() if ">>>" in (it.__doc__ or "")}


def remove_ip(shop):
    edit(shop, "[city, ip]", "[city]")


def change_key(shop):
    change_source(shop, "ALTER TABLE customers ADD number INTEGER DEFAULT 7")
    edit(shop, "key: customer_id", "key: number")
    Project(shop, now=NOW).sync("customers")


def refuse_a_snapshot(shop):
    prices = "prices: {path: inbox/prices/*, schema: schemas/order.json, mode: snapshot}"
    edit(shop, "feeds:", f"feeds:\n  {prices}")
    for name, rows in (("full", "1,5\n"), ("empty", "")):
        deliver(shop, f"prices/{name}.csv", f"order_num,price\n{rows}")
        Project(shop, now=NOW).ingest("prices")


def add_an_output(shop):
    output = "analytics: {destination: duckdb, credentials: far.duckdb, dataset: shop}"
    edit(shop, "feeds:", f"outputs:\n  {output}\nfeeds:")
    Project(shop, now=NOW).sync()


# What an example says has happened before it runs.
BEFORE = {
    "Failed": lambda shop: change_source(shop, "ALTER TABLE items DROP price"),
    "Project.accept": refuse_a_snapshot,
    "Project.diff_output": add_an_output,
    "Project.drift": lambda shop: change_source(shop, "ALTER TABLE items ADD colour TEXT"),
    "Project.drop": remove_ip,
    "Project.drop_history": remove_ip,
    "Project.earlier_keys": change_key,
    "Project.leftovers": remove_ip,
    "Project.move": lambda shop: edit(shop, "feeds:", "warehouse: new.duckdb\nfeeds:"),
    "Project.past_columns": remove_ip,
    "Project.plan": lambda shop: edit(shop, "minimum: 0", "minimum: 10"),
    "Project.rekey": change_key,
    "Project.relabel": lambda shop: edit(shop, "feeds:", "environment: staging\nfeeds:"),
}
SLOW = {*BEFORE, "Project.audit", "Project.test"}  # those two start a process for each check


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    example_shop.build(folder / "work/shop")
    shutil.copytree(folder / "work", folder / "saved")
    return folder


@pytest.fixture
def shop(built, monkeypatch):
    """The shop as it was built. It keeps its path, by which dq knows its source."""
    shutil.rmtree(built / "work")
    monkeypatch.chdir(shutil.copytree(built / "saved", built / "work"))
    project = Project("shop")
    yield built / "work/shop"
    project.release()  # the process keeps an idle warehouse file open for a second


def run(name, text, **variables):
    test = doctest.DocTestParser().get_doctest(text, variables, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(test)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in EXAMPLES]
)
def test_a_docstrings_example_prints_what_it_shows(shop, name):
    if name in BEFORE:
        BEFORE[name](shop)
    run(name, EXAMPLES[name], project=Project(shop, now=NOW))


@pytest.mark.slow
def test_the_python_page_prints_what_it_shows(shop):
    blocks = re.findall(r"```pycon\n(.*?)```", page("docs/python.md"), re.DOTALL)
    run("python.md", "".join(blocks))
