"""`dq init --feed` writes down the rows that are not records, and later files land by that."""

import shlex
from datetime import date
from zoneinfo import ZoneInfo

import pytest

from dq_assets.scaffold.files.inference import infer, parse_settings
from dq_assets_tests.support.tables import as_file

HEADER = "sku,qty,price\n"
RECORDS = "A,1,0.1\nB,2,0.2\n"


def inferred(tmp_path, content, **given):
    (path := tmp_path / "a.csv").write_text(content, "utf-8")
    return infer(path, given, ZoneInfo("UTC"))


def report(day, records, units=True):
    total = ["Payments Total", None, sum(price for *_, price in records)]
    return [
        ["Acme payments"],
        ["item", "qty", "price"],
        *([[None, "pcs", "EUR"]] if units else []),
        *records,
        total,
        [],
        [f"Printed on {day:%A, %d %B %Y} 6:05 AM"],
        [f"Exported by {day:%a}.user"],
        [f"({len(records)} row{'s' * (len(records) != 1)})"],
    ]


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_suppliers_report_lands_cleanly_day_after_day(lab, ending):
    first = [["Mug", 1, 10.5], ["Cup", 2, 4]]
    sample = lab.drop(f"acme.{ending}", as_file(report(date(2027, 1, 4), first), ending), "acme")
    said = lab.dq("init", "--feed", sample).stdout
    assert "    - 'pcs | EUR'\n    - 'Printed on {date}'\n" in said
    assert "  total: Payments Total\n" in said
    later = [
        ([["Mug", 3, 7.25]], True),
        ([], True),
        ([["Jug", 1, 1], ["Printed on Canvas", 5, 29.5], ["Exported by sea", 1, 2]], False),
    ]
    for month, (records, units) in enumerate(later, 2):
        rows = report(date(2027, month, 9), records, units)
        lab.drop(f"later{month}.{ending}", as_file(rows, ending), "acme")
    lab.ingest()
    expected = [*first, *(record for records, _ in later for record in records)]
    assert sorted(lab.records("acme")) == sorted(map(tuple, expected))
    assert lab.sql("SELECT raw, errors FROM dead_letters") == []


def test_nine_rows_of_metadata_are_drafted_and_the_columns_get_their_types(tmp_path):
    metadata = [
        *("Name,Air,Rain", "Unit,°C,mm", "Sensor,PT100,Bucket", "Latitude,51.2,51.2", "Remark,,"),
        *("Height,2,1", "Installed,2020-03-01,2021-04-01", "Owner,Met office,", "Kind,mean,sum"),
    ]
    rows = ["day,temp,rain", *metadata, "2027-01-01,1.5,0", "2027-01-02,-2,3", ""]
    result = inferred(tmp_path, "\n".join(rows))
    assert [column.type for column in result.trial.columns] == ["DATE", "DOUBLE", "BIGINT"]
    assert (len(result.settings["skip_rows"]), result.trial.valid, result.trial.invalid) == (
        9,
        2,
        0,
    )


@pytest.mark.parametrize(
    ("last", "drafted"),
    [
        ("Source: the tills, 2026", ["Source: the tills, {number}"]),
        ("* Provisional,,", ["* Provisional"]),
        ("\nAll figures are in thousands,,", ["All figures are in thousands"]),
        (",,\nNotes,,\n1. Rounded to whole units,,", ["Notes", "{number}. Rounded to whole units"]),
        ("Rows:,2,", ["Rows: | {number}"]),
        ("Total,3", ["Total | {number}"]),
        ("Total,3,0.3\nConfidential,,", ["Confidential"]),
        ("Total,3,0.3\nVAT,,0.06", ["VAT | {number}"]),
        ("Total Recall,5,9\nC,,0.06", []),
        ("All prices here include VAT,,", ["All prices here include VAT"]),
        ("Prices are net", ["Prices are net"]),
        ("Initech Inc.,,", []),
        ("Plan,,\nC,3,0.4\nWrite the user guide again,,", []),
        ("Printed on Canvas A2,,", []),
        ("*NEW Blue mug,,", []),
        ("\nEd Fu,3,\nGi Ho,4,", []),
        ("Hex bolt,3,", []),
        ("Hex bolt", []),
        ("C,3\nTotal Recall,5", []),
        ("Source: the tills,,\nC,3,0.4", []),
    ],
)
def test_notes_under_a_table_are_told_from_its_last_records(tmp_path, last, drafted):
    settings = inferred(tmp_path, f"{HEADER}{RECORDS}{last}\n").settings
    assert settings.get("skip_rows", []) == drafted
    assert ("total" in settings) == last.startswith("Total,3,")


@pytest.mark.parametrize(("amount", "total"), [("7,5", "Yhteensä"), ("7,6", None)])
def test_a_label_in_any_language_is_drafted_if_its_row_adds_up(tmp_path, amount, total):
    result = inferred(tmp_path, f"sku;city;price\nA;X;1,5\nB;X;2\nC;Y;4\nYhteensä;;{amount}\n")
    assert (result.settings.get("total"), result.trial.valid) == (total, 3 if total else 4)


@pytest.mark.parametrize(
    ("rows", "drafted", "offered"),
    [
        (f"Owner: Jo,,\nState: draft,,\n{RECORDS}", ["Owner: Jo", "State: draft"], None),
        (f",pcs,EUR\nC,pending,\n{RECORDS}", ["pcs | EUR"], "C | pending"),
        (
            f"unit,kg,m\nmin,0,0\nby,lab,lab\n{RECORDS}",
            ["unit | kg | m", "by | lab | lab"],
            "min | 0 | 0",
        ),
        (f"{RECORDS}Initech Inc.,,\n", [], "Initech Inc."),
    ],
)
def test_a_row_that_could_be_a_record_is_asked_about_and_not_drafted(
    tmp_path, rows, drafted, offered
):
    result = inferred(tmp_path, HEADER + rows)
    assert result.settings.get("skip_rows", []) == drafted
    options = [
        note.rpartition("--set ")[2]
        for note in result.notes
        if "--set" in note and "record" in note
    ]
    offers = [parse_settings([shlex.split(o)[0][:-1]])["skip_rows"] for o in options]
    assert [*filter(None, offers)] == ([[*drafted, offered]] if offered else [])


def test_a_draft_can_be_declined(tmp_path):
    result = inferred(tmp_path, f"{HEADER}code,pcs,EUR\n{RECORDS}", skip_rows=[])
    assert (result.trial.valid, result.setting_lines) == (3, [])


def test_each_option_offered_for_an_odd_value_gives_its_column_a_type(tmp_path):
    content = f"{HEADER}$HOME's,pending,1.5\n{RECORDS}"
    [note] = inferred(tmp_path, content).notes
    assert note.startswith("qty stays text because of 'pending'.")
    offers = [shlex.split(offer)[0].removesuffix(".") for offer in note.split("--set ")[1:]]
    answered = [inferred(tmp_path, content, **parse_settings([offer])) for offer in offers]
    assert [(a.trial.columns[1].type, a.trial.valid) for a in answered] == [
        ("BIGINT", 3),
        ("BIGINT", 2),
    ]


def test_a_number_in_a_rows_first_cell_is_drafted_as_it_is(tmp_path):
    """It may be a key, and a pattern for any number would match the records of other keys."""
    content = f"{HEADER}SKU-1,tbd,tbd\n{RECORDS}Total,3,0.3\nPallet 2,,5\n"
    drafted = inferred(tmp_path, content).settings["skip_rows"]
    assert drafted == ["SKU-1 | tbd | tbd", "Pallet 2 | {number}"]
