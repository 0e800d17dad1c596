"""`dq schema infer`, and then `dq ingest` with the schema and settings that it printed."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ruamel.yaml import YAML

from dq_assets_tests.support.feeds import workbook_of

pytestmark = pytest.mark.slow

DAY, NOON = date(2026, 4, 27), datetime(2026, 4, 27, 12, tzinfo=UTC)
FEATURE = '{"type": "Feature", "properties": {"n": %d}, "geometry": null}'


def infer_and_ingest(lab, name, content, *options):
    """Returns what `infer` said beside the schema."""
    result = lab.dq("schema", "infer", lab.drop(name, content), *options)
    assert result.exit_code == 0, result.stderr
    (lab.folder / "schema.json").write_text(result.stdout)
    settings = YAML(typ="safe").load(result.stderr.partition("in dq.yaml:\n")[2]) or {}
    lab.feed("schema.json", **settings)
    lab.ingest()
    return result.stderr


def parquet_of(**columns):
    pq.write_table(pa.table(columns), saved := pa.BufferOutputStream())
    return saved.getvalue().to_pybytes()


ORDINARY = {
    "index.csv": (",city,qty\n0,Bonn,3\n1,Oslo,4\n", [(0, "Bonn", 3), (1, "Oslo", 4)]),
    "alike.csv": ("Symbol,Change,Change %\nA,1.5,2%\nB,2,3%\n", [("A", 1.5, "2%"), ("B", 2, "3%")]),
    "semicolon.csv": ("name;price\nbolt;1,50\nnut;2,25\n", [("bolt", 1.5), ("nut", 2.25)]),
    "sep.csv": ("sep=;\nname;note\nbolt;a,b,c\n", [("bolt", "a,b,c")]),
    "space.csv": ("name,qty\nbolt, \nnut,2\n", [("bolt", None), ("nut", 2)]),
    "long.csv": (f"id,{'long ' * 14}one\n1,2\n", [(1, 2)]),
    "ticks.csv": ("at\n2026-04-27T10:00:00.1234567Z\n", [("2026-04-27T10:00:00.1234567Z",)]),
    "ticks.json": ('[{"at": "2026-04-27T10:00:00.1234567Z"}]', [("2026-04-27T10:00:00.1234567Z",)]),
    "codes.csv": (
        "a,b,c,d\n12E3,007,F,NO\n1,8,F,NO\n",
        [("12E3", "007", "F", "NO"), ("1", "8", "F", "NO")],
    ),
    "phones.csv": (
        "a,b,c\n+4930123,555 123 456,10.100.100.200\n",
        [("+4930123", "555 123 456", "10.100.100.200")],
    ),
    "statement.csv": (
        "2026-04-27,Shop,-4.50\n2026-04-27,Pay,9\n",
        [(DAY, "Shop", -4.5), (DAY, "Pay", 9)],
    ),
    "notes.csv": ("year,n\n2025,1\n2026,2\n,\nSource: a census,\n", [(2025, 1), (2026, 2)]),
    "total.csv": ("day;sum\n27.04.2026;1,5\n27.04.2026;1\nGesamt;2,5\n", [(DAY, 1.5), (DAY, 1)]),
    "repeated.csv": ("a,a,A\n1,2,3\n", [(1, 2, 3)]),
    "thousands.csv": ('town,people\nA,"6,718"\nB,950\n', [("A", 6718), ("B", 950)]),
    "accounts.csv": ("a,b,c\n(4.25),12.50-,$7.25\n1,2,-$3\n", [(-4.25, -12.5, 7.25), (1, 2, -3)]),
    "currencies.csv": ("price\n$1\n€1\n", [("$1",), ("€1",)]),
    "wrapped.csv": ('a,b\n="00123","=""45"""\n', [("00123", "45")]),
    "escaped.csv": ('a,b\n"say \\"hi\\"",C:\\new\n', [('say "hi"', "C:\\new")]),
    "short.csv": ("a,b,c\n1,2,3\n4,5\n6\n", [(1, 2, 3), (4, 5, None), (6, None, None)]),
    "nameless.csv": ("a,b,\n1,2,\n3,4,x\n", [(1, 2, ""), (3, 4, "x")]),
    "remarks.csv": ("name,qty,\nAl,1,vip\nBo,2,new\n", [("Al", 1, "vip"), ("Bo", 2, "new")]),
    "gap.csv": (
        "a,b,\nAl,X,\n\nCy,Y,new\nDi,Z,\n",
        [("Al", "X", ""), ("Cy", "Y", "new"), ("Di", "Z", "")],
    ),
    "bare.csv": ("2026-04-27,,,a\n2026-04-27,1,,b\n", [(DAY, None, "", "a"), (DAY, 1, "", "b")]),
    "versions.csv": (
        "a,b,c,zip\n1.1,0100.10,+49,53111\n1.10,1,+1,1\n",
        [("1.1", "0100.10", "+49", "53111"), ("1.10", "1", "+1", "1")],
    ),
    "one.json": ('{"id": 1, "tags": []}', [(1, "[]")]),
    "doubtful.csv": ("on,n\n03/04/2026,1\n", [("03/04/2026", 1)]),
    "namibia.csv": ("country,n\nNA,NA\nDE,1\n", [("NA", "NA"), ("DE", "1")]),
    "one column.csv": ("name\nSmith, Jo\nDoe, Al\n", [("Smith, Jo",), ("Doe, Al",)]),
    "one price.csv": ("price\n1,50\n2,75\n", [(1.5,), (2.75,)]),
    "exact.csv": ("n\n12345678901234567.89\n", [(Decimal("12345678901234567.89"),)]),
    "page.json": ('{"count": 2, "data": [{"n": 1}, {"n": 2}]}', [(1,), (2,)]),
    "map.geojson": (
        f'{{"type": "FeatureCollection", "features": [\n{FEATURE % 1},\n{FEATURE % 2}\n]}}',
        [("Feature", '{"n": 1}', None), ("Feature", '{"n": 2}', None)],
    ),
    "array.jsonl": ('[\n{"n": 1},\n{"n": 2}\n]', [(1,), (2,)]),
    "huge.jsonl": ('{"n": 12345678901234567890}', [(Decimal(12345678901234567890),)]),
    "typed.parquet": (
        parquet_of(price=[Decimal("1.50")], blob=[b"\xff"], on=[DAY]),
        [(Decimal("1.50"), "/w==", DAY)],
    ),
    "sheets.xlsx": (
        workbook_of([["a", "b"], ["Total", 3]], [["a", "b", "c"], ["x", 1, DAY], ["y", 2, DAY]]),
        [("x", 1, DAY), ("y", 2, DAY)],
    ),
}

# Each is written as that program writes it.
EXPORTS = {
    "sqlcmd.csv": (
        "id,name,made\r\n--,----,----\r\n1,bolt,2026-04-27 12:00:00.000\r\n2,NULL,NULL\r\n"
        "\r\n(2 rows affected)\r\n",
        [(1, "bolt", NOON), (2, None, None)],
    ),
    "psql unaligned.txt": (
        "id|ok|at\n1|t|2026-04-27 14:00:00+02\n2|f|\n(2 rows)\n",
        [(1, True, NOON), (2, False, None)],
    ),
    "mysql outfile.csv": (
        '1,"5\\" nail",2.50\n2,\\N,\\N\n',
        [(1, '5" nail', 2.5), (2, None, None)],
    ),
    "powershell.csv": (
        '#TYPE System.Diagnostics.Process\r\n"Name","Id","Started"\r\n'
        '"pwsh","412","4/27/2026 12:00:00 PM"\r\n'.encode("utf-16"),
        [("pwsh", 412, NOON)],
    ),
    "r.csv": ('"","n","ok"\n"1",1e-04,TRUE\n"2",NA,NA\n', [(1, 0.0001, True), (2, None, None)]),
    "salesforce.csv": (
        '"Account","Amount","Closed"\n"Acme","1200.00","4/27/2026"\n\n\n"Won deals"\n'
        '"Copyright (c) 2000-2026 salesforce.com, inc. All rights reserved."\n"Acme"\n',
        [("Acme", 1200, DAY)],
    ),
    "world bank.csv": (
        '\ufeff"Data Source","World Development Indicators",\r\n\r\n"Last Updated Date",'
        '"2026-04-27",\r\n\r\n"Country Name","Country Code","2024","2025",\r\n'
        '"Aruba","ABW","1.5","",\r\n'
        '"Chad","TCD","2","3.25",\r\n',
        [("Aruba", "ABW", 1.5, None), ("Chad", "TCD", 2, 3.25)],
    ),
    "google analytics.csv": (
        "# ----------------------------------------\n# Pages, screens\n# Start date: 20260401\n"
        "# ----------------------------------------\n\nPage path,Views\n/,120\n/cart,7\n",
        [("/", 120), ("/cart", 7)],
    ),
    "german bank.csv": (
        '"Girokonto";"DE02120300000000202051"\n""\n"Kontostand vom 27.04.2026:";"1.234,56 €"\n""\n'
        '"Buchungsdatum";"Empfänger";"Betrag (€)"\n"27.04.2026";"Bäcker";"-1.204,5"\n'
        '"27.04.2026";"Miete";"-1.000"\n',
        [(DAY, "Bäcker", -1204.5), (DAY, "Miete", -1000)],
    ),
    "quickbooks.xlsx": (
        workbook_of(
            [
                ["Acme"],
                ["Sales by Customer"],
                [],
                [None, "Date", "Num", "Amount"],
                ["Bo", DAY, 1001, 5.5],
                ["Cy", DAY, 1002, 4.5],
                ["TOTAL", None, None, 10],
                [],
                ["Monday, Apr 27, 2026 12:00:00 PM GMT - Accrual Basis"],
            ]
        ),
        [("Bo", DAY, 1001, 5.5), ("Cy", DAY, 1002, 4.5)],
    ),
    "jira.csv": (
        'Key,Labels,Labels,Description\nA-1,ui,bug,"one\r\ntwo"\nA-2,api,,\n',
        [("A-1", "ui", "bug", "one\r\ntwo"), ("A-2", "api", "", "")],
    ),
    "elasticsearch.json": (
        '{"took": 3, "hits": {"total": {"value": 1}, "hits": [{"_id": "a", "_score": 1.0}]}}',
        [("a", 1.0)],
    ),
    "odata.json": (
        '{\n "@odata.context": "x",\n "value": [\n  {"Id": 1, "At": "2026-04-27T12:00:00Z"}\n ]\n}',
        [(1, NOON)],
    ),
    "mongoexport.json": (
        '{"_id":{"$oid":"a1"},"n":1}\n{"_id":{"$oid":"a2"}}\n',
        [('{"$oid": "a1"}', 1), ('{"$oid": "a2"}', None)],
    ),
    "bigquery.csv": ("at,n\n2026-04-27 12:00:00.000000 UTC,1\n", [(NOON, 1)]),
}


@pytest.mark.parametrize("name", [*ORDINARY, *EXPORTS])
def test_a_file_lands_whole_and_unaltered(lab, name):
    content, records = (ORDINARY | EXPORTS)[name]
    said = infer_and_ingest(lab, name, content)
    assert (set(lab.records()), lab.sql("SELECT errors FROM dead_letters")) == (set(records), [])
    assert said.startswith(f"{len(records)} record")
    assert "_dq_extra" not in lab.columns("orders")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("thousands.csv", "    csv: {decimal: '.'}"),
        ("statement.csv", "seems to have no header"),
        ("page.json", "    records: data"),
        ("notes.csv", "line 5 (in `skip_rows`)"),
        ("doubtful.csv", "--set \"csv: {date_format: '%d/%m/%Y'}\""),
        ("namibia.csv", '--set "csv: {nulls: [NA]}"'),
        ("salesforce.csv", "date_format: '%m/%d/%Y'"),
        ("world bank.csv", "lines 1, 3 (above the header)"),
        ("sheets.xlsx", "    sheet: [Sheet1]"),
    ],
)
def test_infer_says_what_it_assumed_and_what_to_set(lab, name, said):
    assert said in lab.dq("schema", "infer", lab.drop(name, (ORDINARY | EXPORTS)[name][0])).stderr


def test_a_value_far_down_widens_its_column(lab):
    rows = "".join(f"{n},{n},{n}\n" for n in range(150_000))
    infer_and_ingest(lab, "a.csv", f"a,b,c\n{rows}0.5,007,\n")
    assert lab.sql("SELECT a, b, c FROM orders WHERE a = 0.5") == [(0.5, "007", None)]
    assert lab.letters() == []


def test_a_code_page_is_asked_for_and_then_read(lab):
    content = "name\nDvořák\n".encode("cp1250")
    refused = lab.dq("schema", "infer", lab.drop("a.csv", content))
    assert (refused.exit_code, "Dvořák in cp1250" in refused.stderr) == (2, True)
    infer_and_ingest(lab, "a.csv", content, "--set", "csv.encoding: cp1250")
    assert lab.records() == [("Dvořák",)]


def test_infer_names_the_lines_that_cannot_land(lab):
    said = infer_and_ingest(lab, "a.csv", "a,b\n1,2\n3,4,5\n6,7\n")
    assert (
        "2 records would land, with 1 dead letter.\nLine 3 would be a dead letter: the row has 3"
        in said
    )
    assert lab.records() == [(1, 2), (6, 7)]


def test_a_time_that_the_projects_zone_skips_keeps_its_column_text(lab):
    lab.save(timezone="Europe/Berlin")
    infer_and_ingest(lab, "a.csv", "at\n2026-03-29 02:30\n")
    assert lab.records() == [("2026-03-29 02:30",)]


@pytest.mark.parametrize(
    "setting", ["csv: {decimal: x}", "encoding: cp1252", "csv", "a: [", "csv: {encoding: x}"]
)
def test_a_wrong_setting_is_a_usage_error(lab, setting):
    assert lab.dq("schema", "infer", lab.drop("a.csv", "a\n1\n"), "--set", setting).exit_code == 2


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.csv", "a,b,c\n1,Al,2\n2,Bo,3\n3,Cy", "Line 4 would be a dead letter"),
        ("a.csv", "Al,Rome\nBo,Oslo\n", "header: false"),
        ("a.csv", 'ids\n"1,2"\n3\n', "'1,2' is read as 1.2"),
        ("a.csv", '"x","y"\n"1",5,6\n"2",7,8\n', "the row has 3 cells, and the header has 2"),
        ("a.csv", "on\n27.04.26\n", "'%d.%m.%y'"),
        ("a.json", '[{"a": 1}, null]', "_dq_extra"),
    ],
)
def test_infer_says_where_a_file_may_mean_something_else(lab, name, content, said):
    assert said in lab.dq("schema", "infer", lab.drop(name, content)).stderr
