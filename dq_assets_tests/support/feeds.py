"""Sample records and files for the tests of feeds."""

import gzip
import io

import openpyxl

SALE = {
    "type": "object",
    "required": ["id", "amount"],
    "properties": {
        "id": {"type": "string"},
        "shop_name": {"type": "string"},
        "amount": {"type": "number"},
        "sold_on": {"type": "string", "format": "date"},
        "paid": {"type": "boolean"},
    },
}


CLEAN = "id,shop_name,amount,sold_on,paid\n00123,Café Zoë,1234.5,2026-04-27,true\n770,B,2,,false\n"


def one_column(lab, schema, text, name="a.csv", **spec):
    lab.feed({"properties": {"v": schema}}, **spec)
    lab.drop(name, text)
    [ingested] = lab.ingest()
    return ingested


FIX = """
import json

def mend(raw):
    record = json.loads(raw)
    return {**record, "price": float(record["price"].removeprefix("$"))}
"""


DAMAGED = gzip.compress(b"num,price\n1,1\n")[:-9]


def order(num, price=1, **more):
    return {"num": num, "price": price, **more}


def outcomes(results):
    return [result.outcome for result in results]


def book_of(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    return book


def saved(book):
    book.save(content := io.BytesIO())
    return content.getvalue()


def workbook_of(*sheets):
    return saved(book_of(*sheets))
