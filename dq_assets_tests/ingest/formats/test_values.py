"""How a cell is read as the type that its field asks for."""

from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dq_assets.config.fields import fields_of
from dq_assets.ingest.formats import ReadOptions
from dq_assets.ingest.formats.cell_parser import CellParser
from dq_assets.ingest.formats.columns import read_column
from dq_assets.model.elements import JsonSchema
from dq_assets.model.feeds import CsvSettings
from dq_assets_tests.support.feeds import SALE, one_column, workbook_of
from dq_assets_tests.support.lab import ORDER, ordered


@pytest.mark.parametrize(
    ("kind", "kept", "dead"), [("integer", 29999, [(2.6,)]), ("number", 29999, [])]
)
def test_a_fraction_after_many_integers_is_never_rounded(lab, kind, kept, dead):
    one_column(lab, {"type": kind}, "v\n" + "".join(f"{-n}\n" for n in range(30_000)) + "2.6\n")
    assert lab.sql("SELECT -min(v), max(v) FROM orders") == [(kept, 0 if dead else 2.6)]
    assert lab.letters() == dead


DAY = {"type": "string", "format": "date"}


@pytest.mark.parametrize(
    ("schema", "cell", "setting", "value"),
    [
        ({"type": "number"}, '"1,234"', {"decimal": ","}, 1.234),
        ({"type": "number"}, '"1,234"', {"decimal": "."}, 1234),
        (DAY, "03/04/2026", {"date_format": "%d/%m/%Y"}, date(2026, 4, 3)),
    ],
)
def test_what_nothing_settles_is_not_guessed(lab, schema, cell, setting, value):
    refused = one_column(lab, schema, f"v\n{cell}\n")
    assert refused.outcome == "refused"
    assert f"csv: {{{next(iter(setting))}: " in refused.failure.remedy
    assert lab.ingest() == []
    lab.feed({"properties": {"v": schema}}, csv=setting)
    lab.ingest(1)
    assert lab.sql("SELECT v, _dq_day FROM orders") == [(value, date(2026, 4, 27))]
    assert lab.sql("SELECT status FROM dead_letters") == [("resolved",)]


@pytest.mark.parametrize(
    ("schema", "clear", "doubtful", "setting", "value"),
    [
        (DAY, "2027-01-02", "03/01/2027", {"date_format": "%d/%m/%Y"}, date(2027, 1, 3)),
        ({"type": "number"}, "7", '"1,234"', {"decimal": "."}, 1234),
    ],
)
def test_one_ambiguous_value_is_a_letter_that_a_setting_replays(
    lab, schema, clear, doubtful, setting, value
):
    validity = one_column(lab, schema, "v\n" + f"{clear}\n" * 1000 + f"{doubtful}\n").validity
    assert (validity.valid, validity.invalid) == (1000, 1)
    assert f"`csv: {{{next(iter(setting))}: " in validity.samples[0].errors[-1]
    lab.feed({"properties": {"v": schema}}, csv=setting)
    lab.project().replay(lab.project().dead_letters().export())
    assert lab.sql("SELECT v FROM orders WHERE _dq_replay_of IS NOT NULL") == [(value,)]


def test_one_ambiguous_text_among_a_sheets_dates_is_a_letter(lab):
    rows = [["v"], [date(2027, 1, 1)], ["03/01/2027"], [date(2027, 1, 2)]]
    validity = one_column(lab, DAY, workbook_of(rows), "a.xlsx").validity
    assert (validity.valid, validity.invalid) == (2, 1)


def test_a_code_in_an_integer_field_is_a_letter(lab):
    codes = ["0042", "1E3", "-07", "+4930123456"]
    one_column(lab, {"type": "integer"}, "\n".join(["v", "0", *codes, "42", "1e+05", ""]))
    assert lab.records() == ordered([(0,), (42,), (100_000,)])
    assert {raw for (raw,) in lab.sql("SELECT raw FROM dead_letters")} == {
        f'{{"v": "{code}"}}' for code in codes
    }


def test_padded_digits_are_read_in_a_number_field_and_in_a_folders_name(lab):
    schema = {"properties": {"month": {"type": "integer"}, "v": {"type": "number"}}}
    lab.declare("feeds", "orders", path="inbox/orders/**", schema=schema)
    lab.drop("month=04/a.csv", "v\n0042.50\n")
    lab.ingest()
    assert lab.records() == [(4, 42.5)]


@pytest.mark.parametrize(
    ("schema", "cells", "first"),
    [
        ({"type": "number"}, '"1,234"\n"2,5"', 1.234),
        ({"type": "number"}, '"1,234"\n2.5', 1234),
        (DAY, "03/04/2026\n04/27/2026", date(2026, 3, 4)),
        (
            {"type": "string", "format": "date-time"},
            "2026-04-27 1:05 PM",
            datetime(2026, 4, 27, 11, 5, tzinfo=UTC),
        ),
        ({"type": ["integer", "null"]}, "N/A", None),
        (
            {"type": "number", "multipleOf": 0.01},
            "12345678901234567.89",
            Decimal("12345678901234567.89"),
        ),
        ({"type": "array"}, '"[1, 2.50]"', "[1, 2.5]"),
    ],
)
def test_the_rest_of_the_file_or_the_project_settles_a_reading(lab, schema, cells, first):
    lab.save(timezone="Europe/Berlin")
    one_column(lab, schema, f"v\n{cells}\n", csv={"nulls": ["N/A"]})
    assert lab.sql("SELECT v FROM orders ORDER BY _dq_origin")[0] == (first,)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"type": "number"}, "12345678901234567.89"),
        ({"type": "number"}, "9007199254740993"),
        ({"type": "integer"}, "1e30"),
        ({"type": "string", "format": "date-time"}, '"2026-04-27T00:00:00.123456789Z"'),
    ],
)
def test_a_valid_value_that_its_column_would_alter_is_a_dead_letter(lab, schema, text):
    one_column(lab, schema, f'{{"v": {text}}}\n', "a.jsonl")
    [(raw, [error])] = lab.sql("SELECT raw, errors FROM dead_letters")
    assert (raw, "cannot be held exactly" in error) == (f'{{"v": {text}}}', True)


CELLS = st.sampled_from(
    [
        "",
        " ",
        "N/A",
        "0",
        "-07",
        "1.234",
        "12.5",
        "1e3",
        "9" * 19,
        "2026-04-27",
        "2026-04-27T10:00:00Z",
        " x",
        "é",
    ]
)


@given(
    st.sampled_from(fields_of(JsonSchema(SALE)) + fields_of(JsonSchema(ORDER))),
    st.lists(CELLS),
    st.booleans(),
)
def test_a_column_is_read_as_its_cells_are_one_by_one(field, cells, has_nulls):
    options = ReadOptions(
        [field], CsvSettings(decimal=".", nulls=("N/A", "0") * has_nulls), ZoneInfo("UTC")
    )
    read = CellParser(options, {"delimiter": ","}, list).reader(field)
    assert read_column(cells, field, options.csv, read) == list(map(read, cells))
