"""How `dq sql` writes values as CSV and as a table."""

import csv
import io

import pytest


@pytest.fixture(autouse=True)
def loaded(lab):
    lab.items(1)
    lab.sync("sku", 0)


def csv_rows(lab, query, *flags):
    result = lab.dq("sql", "--csv", *flags, query)
    assert result.exit_code == 0, result.output
    return list(csv.reader(io.StringIO(result.stdout_bytes.decode(), newline="")))


def test_a_line_break_of_any_kind_stays_inside_its_row(lab):
    texts = ["a\rb", "a\nb", "a\r\n", 'a,"b"']
    query = "SELECT " + ", ".join(f"'{text}'" for text in texts)
    assert csv_rows(lab, query)[1:] == [texts]


def test_text_is_no_formula_and_numbers_stay_numbers_unless_raw(lab):
    texts = ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1"]
    query = f"""SELECT unnest([{", ".join(f"'{text}'" for text in texts)}]) AS "=name",
        -5 AS n, -0.5::DOUBLE AS f, -0.00000001 AS d, 'a=b' AS t, NULL AS nothing"""
    rest = ["-5", "-0.5", "-0.00000001", "a=b", ""]
    for flags, mark in (([], "'"), (["--raw"], "")):
        header, *rows = csv_rows(lab, query, *flags)
        assert (header[0], rows) == (f"{mark}=name", [[mark + text, *rest] for text in texts])


def test_bytes_are_hex_and_lists_and_structs_are_json(lab):
    query = r"""SELECT '\x00\xFF'::BLOB AS b, [1.50, NULL] AS l,
        {'on': DATE '2026-04-27', 'b': ['a'::BLOB]} AS s"""
    values = ["0x00ff", "[1.50, null]", '{"on": "2026-04-27", "b": ["0x61"]}']
    assert csv_rows(lab, query)[1] == values
    assert lab.dq("sql", query).stdout.splitlines()[1] == "  ".join(values)


def test_raw_needs_csv(lab):
    result = lab.dq("sql", "--raw", "SELECT 1")
    assert (result.exit_code, "Add --csv" in result.stderr) == (2, True)
