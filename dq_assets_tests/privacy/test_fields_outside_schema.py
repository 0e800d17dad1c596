"""`forget --field` erases a value under whichever schema its row landed."""

import pytest

from dq_assets.errors import UsageError

pytestmark = pytest.mark.both_warehouses


def declare(lab, **types):
    properties = {name: {"type": type_} for name, type_ in {"num": "integer", **types}.items()}
    lab.feed({"properties": properties})


def deliver(lab, content, name):
    lab.drop(name, content)
    lab.ingest()


def nums(lab):
    return [num for (num,) in lab.sql("SELECT num FROM orders ORDER BY 1")]


def test_rows_from_before_the_field_was_declared_or_retyped_go(lab):
    declare(lab)
    deliver(lab, "num,user\n1,007\n2,70\n3,guest\n", "a.csv")
    declare(lab, user="integer")
    deliver(lab, [{"num": 4, "user": 7}, {"num": 5, "user": 8}], "b.jsonl")
    lab.project().forget("orders", 7, field="user")
    assert nums(lab) == [2, 3, 5]
    declare(lab, user=["integer", "string"])
    deliver(lab, [{"num": 6, "user": "ann"}, {"num": 7, "user": "bob"}], "c.jsonl")
    lab.project().forget("orders", "ann", 8, "guest", field="user")
    assert nums(lab) == [2, 7]


@pytest.mark.parametrize("field", ["NUM", "$it's.a/b"])
def test_a_field_that_was_never_declared_goes_and_stays_out(lab, field):
    declare(lab)
    records = [
        {"num": 1, field: 2, "note": "\0"},
        {"num": 2, field: 3},
        {"num": 3, "in": {field: 2}},
    ]
    deliver(lab, records, "a.jsonl")
    lab.project().forget("orders", 2, field=field)
    deliver(lab, [{"num": 4, field: 2}, {"num": 5}], "b.jsonl")
    assert nums(lab) == [2, 3, 5]
    with pytest.raises(UsageError, match="has no field 'emial'"):
        lab.project().forget("orders", 2, field="emial")


def test_a_renamed_field_is_reported_until_its_old_name_is_forgotten_too(lab):
    declare(lab, email="string")
    deliver(lab, [{"num": 1, "email": "ann@x.org"}, {"num": 2, "email": "bob@x.org"}], "a.jsonl")
    declare(lab, mail="string")
    deliver(lab, [{"num": 3, "mail": "ann@x.org"}, {"num": 4, "email": "ann@x.org"}], "b.jsonl")
    [unreached] = lab.project().forget("orders", "ann@x.org", field="mail").unreached
    assert "`--field email`" in unreached
    assert lab.project().forget("orders", "ann@x.org", field="email").unreached == []
    assert nums(lab) == [2]


def test_another_spelling_of_the_field_is_reported_until_it_is_forgotten_too(lab):
    declare(lab)
    deliver(lab, "num,E-Mail Address\n1,ann@x.org\n2,bob@x.org\n", "a.csv")
    declare(lab, email_address="string")
    deliver(lab, "num,E-Mail Address\n3,ann@x.org\n", "b.csv")
    [unreached] = lab.project().forget("orders", "ann@x.org", field="email_address").unreached
    assert "`--field 'E-Mail Address'`" in unreached
    assert lab.project().forget("orders", "ann@x.org", field="E-Mail Address").unreached == []
    assert nums(lab) == [2]


def test_a_letter_whose_key_is_invalid_by_its_zeros_or_spaces_is_emptied(lab):
    declare(lab, user="integer", note="string")
    deliver(lab, "num,user,note\n1,7,ann\n2,007,ann\n3,070,bob\n", "a.csv")
    assert lab.project().forget("orders", 7, field="user").exit_code == 0
    deliver(lab, [{"num": 4, "user": " 7", "note": "ann"}, {"num": 5}], "b.jsonl")
    letters = lab.sql("SELECT status, raw FROM dead_letters ORDER BY origin")
    assert [(status, "bob" in raw, raw == "") for status, raw in letters] == [
        ("open", False, True),
        ("open", True, False),
        ("open", False, True),
    ]
