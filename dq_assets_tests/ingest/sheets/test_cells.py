"""What a sheet shows of a letter, and how each kind of edited cell is read."""

import json
from datetime import date

import openpyxl

from dq_assets.outputs.sheets import writer
from dq_assets_tests.support.feeds import order
from dq_assets_tests.support.lab import ORDER
from dq_assets_tests.support.sheets import as_csv, as_workbook, exported, replayed, rows_in

TEXT = {"type": "string"}
FIELDS = {
    "text": TEXT,
    "email": {**TEXT, "format": "email"},
    "day": {**TEXT, "format": "date"},
    "tags": {"type": "array"},
    "any": {},
}
SCHEMA = {**ORDER, "properties": ORDER["properties"] | FIELDS, "additionalProperties": False}


def letters(lab, content, name="a.jsonl", **spec):
    lab.feed(SCHEMA, **spec)
    lab.drop(name, content)
    lab.ingest()
    return rows_in(exported(lab))


def test_every_cell_is_text_and_those_at_fault_are_marked(lab, monkeypatch):
    records = [order(1, "=1+1", tags=[1, "a"]), {"num": 2, "text": None}, order(3, colour="red")]
    letters(lab, "".join(f"{json.dumps(record)}\n" for record in records) + "{broken\n")
    cells = [cell for row in openpyxl.load_workbook(exported(lab)).active for cell in row]
    assert {(cell.data_type, cell.number_format) for cell in cells if cell.value} == {("s", "@")}
    assert {cell.coordinate: cell.value for cell in cells if cell.fill.fill_type} == {
        "B2": "'=1+1",
        "B3": None,
        "C3": "null",
        "H4": '{"colour": "red"}',
        "I5": "{broken",
    }
    first = rows_in(exported(lab, ending="csv"))[0]
    assert [*first][-4:] == ["_dq_extra", "_dq_raw", "_dq_errors", "_dq_letter"]
    assert (first["price"], first["tags"]) == ("'=1+1", '[1, "a"]')
    monkeypatch.setattr(writer, "ROWS_OF_A_TAB", 2)
    assert len(openpyxl.load_workbook(path := exported(lab)).sheetnames) == 2
    assert [outcome for outcome, *_ in replayed(lab, path.read_bytes())] == ["invalid"] * 4


def test_edited_cells_are_read_as_their_fields_types(lab):
    cases = [  # what came, what is typed, and what lands
        ({"text": "00123"}, {"text": "123"}, {"text": "123"}),
        ({"text": "00123"}, {"text": 123}, {"text": "00123"}),
        ({"text": "ZoÃ«"}, {"text": "Zoë"}, {"text": "Zoë"}),
        ({"text": "a\tb"}, {"text": "a␉c"}, {"text": "a\tc"}),
        ({"text": "=a"}, {"text": "'=b"}, {"text": "=b"}),
        ({"text": None}, {"text": '""'}, {"text": ""}),
        ({"text": 12}, {}, {"text": "12"}),
        ({"email": ""}, {"email": ""}, {"email": None}),
        ({"day": "soon"}, {"day": date(2026, 4, 5)}, {"day": date(2026, 4, 5)}),
        ({"tags": 1}, {"tags": '["a", 1]'}, {"tags": '["a", 1]'}),
        ({"any": {"a": 1}}, {"any": '{"a": 2}'}, {"any": '{"a": 2}'}),
        ({"any": 5}, {"any": "6"}, {"any": "6"}),
        ({"any": "5"}, {"any": "6"}, {"any": '"6"'}),
        ({"colour": "red"}, {"_dq_extra": ""}, {"text": None}),
        ({"price": "7"}, {"price": "7"}, {"price": 7}),
        ({}, {"price": "1,5"}, {"price": 1.5}),
    ]
    rows = letters(lab, [order(n, "?") | came for n, (came, _, _) in enumerate(cases)])
    edited = [row | {"price": 1} | typed for row, (_, typed, _) in zip(rows, cases, strict=True)]
    assert replayed(lab, as_workbook(edited)) == [("replayed",)] * len(cases)
    names = ["price", *FIELDS]
    landed = lab.sql(f"SELECT {', '.join(map(json.dumps, names))} FROM orders ORDER BY num")
    for row, (_, _, expected) in zip(landed, cases, strict=True):
        assert dict(zip(names, row, strict=True)).items() >= expected.items()


def test_a_cell_that_cannot_be_known_leaves_its_row_open(lab):
    cases = [
        ({"price": "$7"}, {"price": "$7"}, "is not of type"),
        ({"price": "1.234"}, {"price": "1.234"}, "is not of type"),
        ({}, {"price": "1,234"}, "price: the value can be read in two ways"),
        ({}, {"day": "03/04/2026"}, "day: the value can be read in two ways"),
        (
            {"text": "1-2"},
            {"text": "2-Jan"},
            "text: the spreadsheet may have turned the value into a date",
        ),
        ({"text": "1.5"}, {"text": "01. Mai"}, "text: the spreadsheet may have turned"),
        ({"text": "(5)"}, {"text": "-5"}, "text: the spreadsheet may have turned"),
        ({"any": "5%"}, {"any": "5,00 %"}, "any: the spreadsheet may have turned"),
        ({"num": "?", "price": 1.234}, {"price": "1234"}, "price: the spreadsheet may have turned"),
        ({"num": "?", "price": 1234}, {"price": "1.234"}, "price: the spreadsheet may have turned"),
        ({"num": "?", "price": 1234567.8912}, {"price": "1234567.89"}, "price: the spreadsheet"),
        ({"day": "2026-04-05"}, {"day": "4/5/2026"}, "day: the spreadsheet may have turned"),
        ({"day": "2026-04-05"}, {"day": "04.05.2026"}, "day: the value can be read in two ways"),
        ({"day": "1926-04-27"}, {"day": "27.04.26"}, "(format)"),
        ({}, {"text": "1.23457E+19"}, "text: the spreadsheet has rounded the number"),
        ({"text": "Wałesa"}, {"text": "Walesa"}, "text: saving the sheet may have changed"),
        ({"text": "x" * 40_000}, {"text": "y [cut: too long for a cell]"}, "only the start"),
        ({"any": {"a": 1}}, {"any": '{"a": 2'}, "any: not JSON"),
        ({}, {"num": "", "price": ""}, "all its cells were cleared"),
        ({}, {"price": "-1"}, "less than the minimum"),
    ]
    rows = letters(lab, [order(n, "?") | came for n, (came, _, _) in enumerate(cases)])
    edited = [row | {"price": 1} | typed for row, (_, typed, _) in zip(rows, cases, strict=True)]
    assert {outcome for outcome, *_ in replayed(lab, as_csv(edited))} == {"invalid"}
    for row, (_, _, error) in zip(rows_in(exported(lab)), cases, strict=True):
        assert error in row["_dq_errors"]


def test_what_excel_writes_to_csv_is_no_edit(lab):
    came = {"text": "12345678901234567890", "day": "2026-04-05", "any": "Zoë 東京"}
    rows = letters(lab, [order(1, "?", **came), order(2, "?", text="00123")])
    rows[0] |= {"price": "1,5", "text": "1,23457E+19", "day": "05.04.2026"}
    rows[1] |= {"price": 2, "text": "'123"}
    assert replayed(lab, as_csv(rows, ";").encode("cp1252", "replace")) == [("replayed",)] * 2
    assert lab.sql('SELECT price, text, day, "any" FROM orders ORDER BY num') == [
        (1.5, came["text"], date(2026, 4, 5), '"Zoë 東京"'),
        (2, "123", None, None),
    ]


def test_a_line_without_fields_lands_only_once_it_is_edited(lab):
    lab.feed(SCHEMA)
    lab.drop("whole.csv", "num;price\n0;1\n")
    lab.ingest()
    rows = letters(lab, "num;price\n1;1,5;x\n2;2;x\n3;3;x\n4;12", "cut.csv")
    rows[0]["_dq_raw"] = "1;1,5"
    rows[1] |= {"num": 2, "price": 2}
    rows[2] |= {"num": 3, "_dq_raw": "3;3"}
    results = sorted(replayed(lab, as_workbook(rows)))
    assert [outcome for outcome, *_ in results] == ["invalid", "invalid", "replayed", "replayed"]
    assert "both _dq_raw and the fields" in results[0][1]
    assert "may be cut off" in results[1][1]
    assert lab.sql("SELECT num, price FROM orders ORDER BY 1") == [(0, 1), (1, 1.5), (2, 2)]
