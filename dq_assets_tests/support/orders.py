"""The table `orders`, declared under `tables:` with the columns `sku`, `qty` and `net`."""

from dq_assets_tests.support.lab import stamp


def orders(lab, count, **columns):
    """Row n has the SKU Sn and the quantity n."""
    rows = ", ".join(f"({n}, 'S{n}', {n}, {stamp(0)})" for n in range(1, count + 1))
    lab.db.run(
        f"CREATE TABLE orders (id BIGINT, sku VARCHAR(40), qty BIGINT, at_ {lab.timestamp})",
        f"INSERT INTO orders VALUES {rows}",
    )
    columns = {"sku": None, "qty": None, "net": {"sql": "qty * 2"}, **columns}
    lab.declare_table("orders", columns=columns, changed_at="at_")


def declare_column(lab, column, table="orders", **spec):
    lab.config["tables"][table]["columns"][column] = spec
    lab.save()


def by_name(outcomes):
    """Each element's last outcome."""
    return {outcome.element: outcome for outcome in outcomes}


def stored_tables(lab):
    """The tables that elements are views of."""
    tables = lab.sql("SELECT table_name FROM information_schema.tables WHERE table_schema = '_dq'")
    return [name for (name,) in tables if name[-9:-8] == "_" and not name.startswith("digests__")]
