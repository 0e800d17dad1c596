"""The small project on which the examples in the docstrings and in docs/python.md run."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from dq_assets import Project

YESTERDAY, NOW = "2026-04-27T00:15", "2026-04-28T00:15"

DQ_YAML = """\
sources:
  shop: {url: 'sqlite:///shop.db'}
tables:
  items:
    key: item_id
    columns:
      name:
      price: {schema: {type: number, minimum: 0}}
  customers:
    key: customer_id
    history: true
    columns: [city, ip]
feeds:
  orders: {path: inbox/orders/*, schema: schemas/order.json, key: order_num}
checks:
  nothing_is_free:
    asset: items__wide
    query: SELECT item_id, name FROM items__wide WHERE price = 0
"""
ORDER = {
    "type": "object",
    "required": ["order_num", "price"],
    "properties": {"order_num": {"type": "integer"}, "price": {"type": "number"}},
}


def build(folder: Path) -> None:
    """Loads the shop as of yesterday. Then it changes the source, and delivers another file."""
    (folder / "schemas").mkdir(parents=True)
    (folder / "schemas/order.json").write_text(json.dumps(ORDER))
    (folder / "dq.yaml").write_text(DQ_YAML)
    change_source(
        folder,
        """
        CREATE TABLE items (item_id INTEGER PRIMARY KEY, name TEXT, price REAL);
        INSERT INTO items VALUES (1, 'Kettle', 24.5), (2, 'Mug', 6), (3, 'Teapot', 18);
        CREATE TABLE customers (customer_id INTEGER PRIMARY KEY, city TEXT, ip TEXT);
        INSERT INTO customers VALUES (1041, 'Leeds', '192.0.2.1'), (1042, 'York', '192.0.2.2');
        """,
    )
    deliver(folder, "orders/a.csv", "order_num,price\n1,24.5\n2,6 each\n")
    project = Project(folder, now=YESTERDAY)
    project.sync()
    project.ingest()
    project.release()
    change_source(
        folder,
        """
        UPDATE items SET price = 7 WHERE item_id = 2;
        INSERT INTO items VALUES (4, 'Tray', 12);
        DELETE FROM customers WHERE customer_id = 1042;
        """,
    )
    deliver(folder, "orders/b.csv", "order_num,price\n3,18\n4,12\n")


def change_source(folder: Path, script: str) -> None:
    with closing(sqlite3.connect(folder / "shop.db")) as connection:
        connection.executescript(script)


def edit(folder: Path, old: str, new: str) -> None:
    text = (folder / "dq.yaml").read_text()
    assert old in text
    (folder / "dq.yaml").write_text(text.replace(old, new))


def deliver(folder: Path, name: str, text: str) -> None:
    """Puts a file into the inbox, dated so long ago that dq does not wait for it to settle."""
    (path := folder / "inbox" / name).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (1_777_000_000,) * 2)
