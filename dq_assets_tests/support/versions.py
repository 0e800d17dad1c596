"""A PostgreSQL table `t` under `tables:`, for tests of what its row versions show and hide."""

from dq_assets import Failed
from dq_assets_tests.support.lab import ordered

ROWS = 400
COLUMNS = "id int PRIMARY KEY, a text, b text"


def fill(table="t", first=1, last=ROWS, prefix=""):
    values = f"n, '{prefix}a' || n, '{prefix}b' || n"
    return f"INSERT INTO {table} (id, a, b) SELECT {values} FROM generate_series({first}, {last}) n"


def load(lab, *statements, **spec):
    """Creates `t`, by these statements if there are any, and syncs day 0."""
    lab.db.run(*statements or (f"CREATE TABLE t ({COLUMNS})", fill()))
    lab.declare_table("t", **{"columns": {"a": None, "b": None}, **spec})
    return sync(lab, 0)


def sync(lab, day, query=None):
    """Syncs, and asserts that the wide view equals the source, with no re-sync after day 0.

    Returns the number of rows that were read. `query` takes the place of the table's own.
    """
    read = [0]
    outcomes = lab.attempt("t", day, on_rows=lambda _, rows: read.append(rows))
    assert [str(outcome) for outcome in outcomes if isinstance(outcome, Failed)] == []
    assert {outcome.resync for outcome in outcomes} == {None if day else "first load"}
    spec = lab.config["tables"]["t"]
    values = ((column or {}).get("sql", name) for name, column in spec["columns"].items())
    rows = f"{spec.get('from', 't')} WHERE {spec.get('where', 'TRUE')}"
    expected = lab.db.rows(query or f"SELECT id, {', '.join(values)} FROM {rows}")
    assert ordered(row[:-1] for row in lab.table("t__wide")) == ordered(expected)
    return sum(read)


def uses_versions(lab):
    return lab.project().ledger()["t"].horizon is not None


def xmin(database, id_):
    [(number,)] = database.rows(f"SELECT xmin::text::bigint FROM t WHERE id = {id_}")
    return number
