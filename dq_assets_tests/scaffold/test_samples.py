"""Northwind and Chinook go through `init`, `sync` and `diff` with no line written by hand."""

from collections import defaultdict
from decimal import Decimal

import pytest

from dq_assets_tests.support.chinook import load_chinook
from dq_assets_tests.support.lab import shared_data

pytestmark = pytest.mark.slow

COLUMNS = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = "
CATALOGS = {
    "postgres": f"{COLUMNS} 'public'",
    "mysql": f"{COLUMNS} DATABASE()",
    "sqlite": "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
    "WHERE t.type = 'table'",
}


def copy_whole(lab):
    """Drafts, syncs and compares, and checks that each wide view has all of its table."""
    (lab.folder / "dq.yaml").unlink()
    results = [lab.dq("init", "--from", lab.db.url), lab.dq("sync"), lab.dq("diff")]
    assert [result.exit_code for result in results] == [0] * 3, [r.output for r in results]
    assert "Left out" not in results[0].stdout
    tables = defaultdict(set)
    for table, column in lab.db.rows(CATALOGS[lab.db.engine]):
        tables[table].add(column)
    with lab.held_open():
        for table, columns in tables.items():
            assert set(lab.columns(f"{table}__wide")) == {*columns, "_dq_rejected"}
            counts = f"SELECT count(*), {', '.join(f'count({c})' for c in columns)} FROM {table}"
            assert lab.sql(f"{counts}__wide") == lab.db.rows(counts), table
    return results[0].stdout


def revenue_by_month(lab, query):
    """Runs a query for months and sums on the wide views and on the source, which must agree."""
    ours, theirs = (
        {month: round(Decimal(total), 6) for month, total in rows}
        for rows in (lab.sql(query.format("__wide")), lab.db.rows(query.format("")))
    )
    assert ours == theirs
    return ours


@pytest.mark.on("postgres")
def test_northwind(lab):
    lab.db.server.client(lab.db.name, (shared_data("northwind") / "northwind.sql").read_text())
    assert "14 tables and 92 columns" in copy_whole(lab)
    revenue = revenue_by_month(
        lab,
        "SELECT substr(CAST(order_date AS TEXT), 1, 7), "
        "sum(CAST(unit_price AS DECIMAL(9,2)) * quantity * (1 - CAST(discount AS DECIMAL(3,2)))) "
        "FROM order_details{0} JOIN orders{0} USING (order_id) GROUP BY 1",
    )
    assert (len(revenue), round(sum(revenue.values()))) == (23, 1_265_793)
    elements = lab.project().config.elements
    assert elements["order_details__product_id"].anchors == ("order_details", "products")
    assert elements["employees__reports_to"].anchors == ("employees", "employees")


@pytest.mark.on("sqlite", "postgres", "mysql")
def test_chinook(lab):
    load_chinook(lab.db)
    assert "11 tables and 64 columns" in copy_whole(lab)
    query = (
        "SELECT substr(CAST(Invoice_Date AS CHAR(30)), 1, 7), sum(Unit_Price * Quantity) "
        "FROM Invoice_Line{0} JOIN Invoice{0} USING (Invoice_Id) GROUP BY 1"
    )
    revenue = revenue_by_month(
        lab, query if lab.db.engine == "postgres" else query.replace("_", "")
    )
    assert (len(revenue), sum(revenue.values())) == (60, Decimal("2328.60"))
    assert [element.name for element in lab.project().elements() if element.schema] == []
