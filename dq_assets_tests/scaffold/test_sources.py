"""`dq init --follow`, and `dq init --from` in a project that has a source."""

import pytest

from dq_assets.config.document import read_document
from dq_assets_tests.support.databases import SqliteDatabase
from dq_assets_tests.support.servers import PASSWORD

FIRST = """\
# The till
sources:
  shop: sqlite:///till/shop.sqlite  # a copy

tables:
  # What was sold
  orders: {key: id, columns: [total]}
attributes:
  people: {anchor: orders, query: 'SELECT id, 1 AS n FROM orders'}
"""


def files(lab):
    return {path.name: path.read_bytes() for path in lab.folder.iterdir() if path.is_file()}


@pytest.fixture
def till(lab):
    """A project with one source. The lab's own database is not yet in it."""
    (lab.folder / "till").mkdir()
    SqliteDatabase(lab.folder / "till").run(
        "CREATE TABLE orders (id INT PRIMARY KEY, total INT)", "INSERT INTO orders VALUES (1, 10)"
    )
    (lab.folder / "dq.yaml").write_text(FIRST)
    lab.db.run(
        "CREATE TABLE people (id INT PRIMARY KEY, email TEXT, password TEXT)",
        "CREATE TABLE orders (id INT PRIMARY KEY, who INT, "
        "FOREIGN KEY (who) REFERENCES people (id))",
        "INSERT INTO people VALUES (7, 'a@example.com', 'hunter2')",
        "INSERT INTO orders VALUES (2, 7)",
    )
    return lab


@pytest.mark.on("all")
def test_a_second_source_is_added_once_and_the_first_goes_on(till):
    result = till.dq("init", "--from", till.db.url)
    assert (result.exit_code, "Next: `dq sync`" in result.stdout) == (0, True), result.output
    text = (till.folder / "dq.yaml").read_text()
    lines = iter(text.splitlines())
    assert all(line in lines for line in FIRST.splitlines())  # all are there, and in order
    assert PASSWORD[-4:] not in text
    _, name = till.project().config.sources
    assert f"orders is {name}_orders" in result.stdout
    assert till.dq("sync").exit_code == 0
    assert (till.table("orders__total"), till.table("people")) == ([(1, 10)], [(1, 1)])
    assert till.table(f"{name}_orders__who") == [(2, 7)]
    assert till.project().config.elements[f"{name}_orders__who"].anchors[1] == f"{name}_people"

    before = files(till)
    again = till.dq("init", "--from", till.db.url.replace("127.0.0.1", "localhost"))
    assert (again.exit_code, files(till)) == (2, before)
    assert f"is already the source {name}.\nRun `dq init --update`" in again.stderr


@pytest.mark.on("postgres")
def test_a_source_that_cannot_be_added_leaves_all_files_as_they_were(till):
    (till.folder / ".env").write_text("OTHER=1")
    (till.folder / "dq.drafted.json").mkdir()
    before = files(till)
    for arguments in ([till.db.url], [f"{till.db.url}_not"], [till.db.url, "--table", "nothing"]):
        result = till.dq("init", "--from", *arguments)
        assert (result.exit_code in (2, 3), files(till)) == (True, before)
        assert "unexpected" not in result.output


def test_entries_that_read_feeds_go_on_beside_a_first_source(till):
    till.config = {}
    till.feed()
    till.declare("anchors", "sold", query="SELECT num FROM orders")
    assert till.dq("init", "--from", till.db.url).exit_code == 0
    sources = {name: e.source.name for name, e in till.project().config.elements.items()}
    assert (sources["sold"], sources["shop_orders"]) == ("warehouse", "shop")


@pytest.mark.on("all")
def test_a_followed_source_tells_what_is_withheld_and_what_is_sensitive(till):
    till.db.run("CREATE TABLE people_old (id INT PRIMARY KEY)", "CREATE TABLE x (id INT)")
    choice = ("--table", "people*", "--table", "orders", "--exclude", "*_old")
    result = till.dq("init", "--from", till.db.url, "--follow", *choice)
    [_, (name, source)] = read_document(till.folder / "dq.yaml").data["sources"].items()
    assert (source["follow"], source["ignore"]) == (["people*", "orders"], ["*_old"])
    assert "follows 2 tables with 4 columns" in result.stdout
    assert f"(it looks secret): {name}_people.password.\n" in result.stdout
    assert f"Sensitive: {name}_people.email.\n" in result.stdout
    assert (result.exit_code, till.dq("sync").exit_code) == (0, 0)
    assert till.table(f"{name}_people__wide") == [(7, "a@example.com", None)]


@pytest.mark.slow
def test_a_large_database_is_followed_in_a_few_lines_and_a_draft_of_it_says_so(lab):
    lab.db.run(*(f"CREATE TABLE t{n} (id INT PRIMARY KEY, a INT, b INT)" for n in range(140)))
    (path := lab.folder / "dq.yaml").unlink()
    assert "--follow" not in lab.dq("init", "--from", lab.db.url, "--table", "t1*").stdout
    path.unlink()
    assert "--follow" in lab.dq("init", "--from", lab.db.url).stdout
    path.unlink()
    assert lab.dq("init", "--from", lab.db.url, "--follow", "--exclude", "x").exit_code == 0
    assert (len(path.read_text().splitlines()) <= 20, len(lab.project().elements())) == (True, 140)
