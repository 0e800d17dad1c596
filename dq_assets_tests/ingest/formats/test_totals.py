"""A last row is left out only if arithmetic proves it a total. In doubt it is a dead letter."""

import pytest

from dq_assets.ingest.formats import xlsx
from dq_assets_tests.support.feeds import workbook_of
from dq_assets_tests.support.tables import as_file, counts, ingest_each, ingest_file, open_origins

TOTAL, LETTER, RECORD = (2, 0, 1), (2, 1, 0), (3, 0, 0)  # under two records


def assert_counts(lab, expected, above="", **spec):
    """`expected` has, by the last rows of a file, its valid records, dead letters and totals."""
    results = ingest_each(lab, [f"{above}{rows}\n" for rows in expected], **spec)
    assert dict(zip(expected, map(counts, results), strict=True)) == expected


@pytest.mark.parametrize("ending", ["csv", "xlsx", "parquet", "json"])
def test_a_total_does_not_land_and_the_result_says_so(lab, ending):
    rows = [["sku", "qty", "price"], ["A", 1, 10.0], ["B", 2, 4.5], ["Payments Total", None, 14.5]]
    ingested = ingest_file(lab, f"a.{ending}", as_file(rows, ending))
    assert (lab.sql("SELECT sum(price) FROM orders"), open_origins(lab)) == ([(14.5,)], [])
    assert f"Left out: line {3 + (ending in ('csv', 'xlsx'))} (a total)." in str(ingested)


def test_a_total_is_told_by_its_label_its_place_and_its_numbers(lab):
    expected = {
        "Grand total:,3,14.50": TOTAL,
        "Total payments,3,14.50": TOTAL,
        "SUMME,3,": TOTAL,
        "Total,3,7.25": TOTAL,  # a sum and a mean
        ",,14.50": TOTAL,
        "Payments Total,,14.60": LETTER,
        "Payments Total,n/a,99": LETTER,
        "Total,9,14.50": LETTER,
        ",3,": LETTER,
        "Total,7,9": RECORD,
        "Total,3,9": RECORD,
        "Total Recall,5,14.53": RECORD,
        "Hex bolt,3,14.50": RECORD,
        ",,9": RECORD,
        "C,?,\nTotal,7,1": (2, 2, 0),
        "Total,3,14.50\nVAT,,2.90": (2, 1, 1),
        "Total,,14.60\nVAT,,2.90": (3, 1, 0),
        "Total,3,14.50\nC,1,1": (3, 0, 1),
        "Total,3,\nC,1,1": (3, 1, 0),
        "Total Recall,,9.99\nC,1,1": (4, 0, 0),
        "Total,3,14.50\nConfidential": (2, 1, 1),
        "Total Recall,1,0.5\nTotal,4,15": (3, 0, 1),
    }
    assert_counts(lab, expected, above="sku,qty,price\nA,1,10.00\nB,2,4.50\n")


def test_numbers_that_add_up_by_chance_prove_nothing(lab):
    expected = {
        "id,sku,qty\n1,partial,10\n2,partial,20\n3,total,75": RECORD,
        "id,sku\n1,partial\n2,partial\n3,total": RECORD,
        "line,sku,qty\n10,partial,10\n20,partial,20\n30,total,75": RECORD,
        "year,sku,qty\n2026,A,1\n2026,B,2\n2026,Total,3": TOTAL,
        "qty,sku\n1,A\n2,B\n3,Total": TOTAL,
        "sku,qty\nA,1\nB,2\nTotal Recall,3": LETTER,
        "sku,qty\nShell,0\nBP,0\nTotal,0": LETTER,
        "sku,qty\nA,100\n,200\n,300": RECORD,
        "sku,qty\nTotal,0": (0, 1, 0),
        "sku,qty\nShell,7\nTotal,7": (1, 1, 0),
        "sku,city,qty\nShell,Bonn,7\nTotal,,7": (1, 0, 1),
    }
    assert_counts(lab, expected)


def test_a_feeds_own_label_is_a_total_however_few_the_records_but_only_if_it_adds_up(lab):
    expected = {
        "Yhteensä 2027-01-04,0": (0, 0, 1),
        "A,7\nYhteensä 2027-01-05,7": (1, 0, 1),
        "A,1\nB,2\nYhteensä 2027-01-06,4": LETTER,
        "A,1\nYhteensä 2027-01-07,5\nB,2": RECORD,
    }
    assert_counts(lab, expected, above="sku,qty\n", total="Yhteensä {date}")


@pytest.mark.parametrize("batch", [1, 2])
def test_a_total_and_the_rows_under_it_may_be_in_different_batches(lab, monkeypatch, batch):
    monkeypatch.setattr(xlsx, "BATCH_RECORDS", batch)
    rows = [["sku", "qty"], ["A", 1], ["B", 2], ["Total", 3], ["C"], ["Confidential"]]
    ingest_file(lab, "a.xlsx", workbook_of(rows), skip_rows="Confidential")
    assert (lab.sql("SELECT sum(qty) FROM orders"), open_origins(lab)) == ([(3,)], ["a.xlsx:5"])


def test_each_sheet_may_have_a_total(lab):
    sheets = [[["sku", "qty"], [sku, 1], [sku, 2], ["Total", 3]] for sku in "AB"]
    ingest_file(lab, "a.xlsx", workbook_of(*sheets))
    assert lab.records() == [(sku, qty, None) for sku in "AB" for qty in (1, 2)]


@pytest.mark.parametrize("end", ["", "Total,7\n"])
def test_a_report_with_subtotals_is_refused_until_the_feed_describes_them(lab, end):
    report = f"sku,qty\nA,1\nSubtotal,1\nB,2\nC,4\nSubtotal,6\n{end}"
    refused = ingest_file(lab, "a.csv", report)
    assert "`skip_rows: ['Subtotal | {number}']`" in refused.failure.remedy
    ingest_file(lab, "a.csv", report, skip_rows=["Subtotal | {number}"])
    assert lab.sql("SELECT count(*), sum(qty) FROM orders") == [(3, 7)]


def test_a_report_that_grows_above_its_total_lands_each_record_once(lab):
    ingest_file(lab, "a.csv", "sku,qty\nA,1\nTotal,1\n")
    ingest_file(lab, "a.csv", "sku,qty\nA,1\nB,2\nTotal,3\n")
    assert lab.records() == [("A", 1, None), ("B", 2, None)]
