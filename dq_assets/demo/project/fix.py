"""Fixes the supplier's prices: `dq replay letters.jsonl --fix fix.py:mend`."""

import json


def mend(raw: str) -> object:
    order = json.loads(raw)
    return {**order, "price": float(order["price"].removesuffix(" each"))}
