"""A feed of quantities by SKU, whose rows the tests write as `A,1 B,2`."""

STOCK = {
    "required": ["sku", "qty"],
    "properties": {"sku": {"type": "string", "minLength": 1}, "qty": {"type": "integer"}},
}


def csv_of(rows):
    return "\n".join(["sku,qty", *rows.split(), ""])


def stored(lab):
    return " ".join(f"{sku},{qty}" for sku, qty in lab.records())
