"""A row at a table's end that may be a note is a dead letter, even if the schema allows it."""

import pytest

from dq_assets.ingest.formats import xlsx
from dq_assets_tests.support.tables import as_file, counts, ingest_each, ingest_file, open_origins

HEADER = ["sku", "qty", "price"]


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
def test_a_padded_note_does_not_land_until_it_is_replayed(lab, monkeypatch, ending):
    monkeypatch.setattr(xlsx, "BATCH_RECORDS", 1)
    rows = [HEADER, ["A", 1, 2], ["Source: ERP", None, None], ["Confidential", None, None]]
    ingested = ingest_file(lab, f"a.{ending}", as_file(rows, ending))
    assert "add it to `skip_rows`" in ingested.validity.samples[0].errors[0]
    assert (lab.records(), open_origins(lab)) == (
        [("A", 1, 2)],
        [f"a.{ending}:{n}" for n in (3, 4)],
    )
    (letters := lab.folder / "l.jsonl").write_text(lab.dq("dead-letters", "export").stdout)
    lab.dq("replay", letters)
    assert [sku for sku, *_ in lab.records()] == ["A", "Confidential", "Source: ERP"]


def test_notes_are_told_from_sparse_records(lab):
    expected = {  # the valid records and dead letters among these rows
        "All prices are net,,": (0, 1),
        "\nConfidential,,": (0, 1),
        "Rows:,1,": (0, 1),
        "Total,,": (0, 1),
        "B-17,,": (1, 0),
        "Hex bolt,3,": (1, 0),
        "Hex bolt,,\nC,1,1": (2, 0),
        "Hex bolt,,\nC,1,1\nWing nut,,": (3, 0),
        "Hex bolt,,\nC,1,1\nWing nut,,\n\nAll prices are net,,": (3, 1),
        "Wing nut,,\n" * 21: (21, 0),
    }
    results = ingest_each(
        lab, [f"sku,qty,price\nA,{n},2\n{rows}\n" for n, rows in enumerate(expected)]
    )
    found = [(valid - 1, invalid) for valid, invalid, _ in map(counts, results)]
    assert dict(zip(expected, found, strict=True)) == expected


def test_a_feed_of_short_rows_doubts_only_a_label_or_a_row_set_apart(lab):
    files = [f"sku,qty,price\nA,1,2\n{last}\n" for last in ("Wing nut", "Source: ERP")]
    results = ingest_each(lab, files, csv={"short_rows": True})
    assert [counts(result) for result in results] == [(2, 0, 0), (1, 1, 0)]


def test_a_snapshot_with_only_a_note_deletes_no_key(lab):
    ingest_file(lab, "a.csv", "sku,qty,price\nA,1,2\n", mode="snapshot", key="sku")
    empty = as_file([HEADER, ["No data found"]], "xlsx")
    assert ingest_file(lab, "b.xlsx", empty, mode="snapshot", key="sku").outcome == "refused"
    assert lab.records() == [("A", 1, 2)]
