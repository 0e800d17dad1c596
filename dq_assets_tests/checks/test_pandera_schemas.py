"""A check in Pandera finds the rows that plain Pandera finds in an ordinary frame."""

import runpy

import pandas as pd
import pyarrow as pa
import pytest
from pandera.errors import SchemaErrors

pytestmark = pytest.mark.slow

NAMES = ["José", "a b", "日本", None, "٣", "x\n", "STRASSE"]
SCRIPT = r"""
import pandas as pd, pandera.pandas as pa, pyarrow

def of(dtype, *checks, **options):
    return pa.Column(dtype, list(checks), nullable=True, **options)

word = pa.Check.str_matches(r"^\w+$")
columns = {
    "word": of(str, word),
    "ahead": of(str, pa.Check.str_matches(r"(?!a)(?=.*[^é]$)")),
    "digit": of("string", pa.Check.str_contains(r"^\D"), coerce=True),
    "own_rule": of(str, pa.Check(lambda names: ~names.str.match(r".*(.)\1"))),
    "arrow": of(pd.ArrowDtype(pyarrow.string()), word),
}
"""


def found_by_dq(lab, columns, script):
    """The failing rows, as (id, column), of a table that has `NAMES` in each of these columns."""
    lab.db.run("CREATE TABLE people (id INTEGER, name TEXT)")
    with lab.db.connect() as connection:
        connection.executemany("INSERT INTO people VALUES (?, ?)", enumerate(NAMES))
    lab.declare_table("people", columns={column: {"sql": "name"} for column in columns})
    (lab.folder / "rules.py").write_text(SCRIPT + script, "utf-8")
    lab.declare("checks", "rules", asset="people__wide", pandera="rules.py:schema")
    lab.sync("*", 0)
    [tested] = lab.project(0).test()
    assert tested.failure is None
    return {(sample["id"], sample["column"]) for sample in tested.violations.samples}


def test_patterns_are_pythons_unless_the_column_is_declared_as_arrow(lab):
    columns = ["word", "ahead", "digit", "own_rule", "arrow"]
    found = found_by_dq(lab, columns, "schema = pa.DataFrameSchema(columns)")
    frame = pd.DataFrame(dict.fromkeys(columns, NAMES))
    with pytest.raises(SchemaErrors) as plain:
        runpy.run_path(lab.folder / "rules.py")["schema"].validate(
            frame.astype({"arrow": pd.ArrowDtype(pa.string())}), lazy=True
        )
    cases = plain.value.failure_cases
    assert found == set(zip(cases["index"].map(str), cases["column"], strict=True))
    assert (("0", "word") in found, ("0", "arrow") in found) == (False, True)  # José


def test_no_option_hides_a_violation(lab):
    script = """
schema = pa.DataFrameSchema({
    "dropped": of(str, word, drop_invalid_rows=True),
    "required": pa.Column(str, drop_invalid_rows=True),
    "like_.*": of(str, pa.Check.ne("José"), regex=True, drop_invalid_rows=True),
    "warned": of(str, pa.Check.ne("a b", raise_warning=True)),
}, drop_invalid_rows=True)
"""
    found = found_by_dq(lab, ["dropped", "required", "like_this", "warned"], script)
    assert found == {("1", "dropped"), ("3", "required"), ("0", "like_this"), ("1", "warned")}


def test_a_type_is_checked_for_each_column_that_a_pattern_matches(lab):
    script = """schema = pa.DataFrameSchema({"id|name": of(int, regex=True)})"""
    assert {column for _, column in found_by_dq(lab, ["name"], script)} == {"name"}
