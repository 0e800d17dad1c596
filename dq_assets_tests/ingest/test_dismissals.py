"""Dismissing dead letters: the dry run, undoing it, and what must stay closed."""

import gzip

import pytest

from dq_assets import DqError
from dq_assets_tests.support.feeds import DAMAGED, order

pytestmark = [pytest.mark.slow, pytest.mark.both_warehouses]

A = "inbox/orders/it's.jsonl"


def send(lab, name, *prices, day=0):
    lab.drop(name, [order(number, price) for number, price in enumerate(prices)])
    lab.ingest(day)


def statuses(lab):
    return [s for (s,) in lab.sql("SELECT status FROM dead_letters ORDER BY received_at, origin")]


def test_one_files_letters_are_previewed_dismissed_and_reopened(lab):
    def dismiss(*options):
        return lab.dq("dead-letters", "dismiss", "orders", *options)

    lab.feed()
    send(lab, "it's.jsonl", -1)
    send(lab, "b.jsonl", -2, -3)
    exported = lab.dq("dead-letters", "export", "--origin", A).stdout
    first, second, _ = (letter["id"] for letter in lab.project().dead_letters().export())
    preview = dismiss("--origin", A, "--dry-run").stdout
    assert A in preview
    assert preview.endswith("This would dismiss 1 dead letter. Nothing was changed.\n")
    for options, why in [
        (("--id", first, "--id", "f00"), "'f00' belongs to no dead letter"),
        (("--id", second, "--origin", A), "which was not chosen"),
        (("--id", first, "--undo"), "is open already"),
        (("--origin", "a.jsonl"), "no such dead letter"),
    ]:
        result = dismiss(*options)
        assert (result.exit_code, why in result.stderr) == (2, True), result.output
    assert statuses(lab) == ["open"] * 3

    assert dismiss("--origin", A).stdout == "Dismissed 1 dead letter.\n"
    assert (statuses(lab), len(lab.project(0).problems())) == (["dismissed", "open", "open"], 1)
    assert "Of 1 dead letter, 1 is dismissed" in dismiss("--origin", A).stderr
    replayed = lab.dq("replay", "-", input=exported)
    assert (replayed.exit_code, "it is dismissed. To replay it" in replayed.stdout) == (1, True)
    assert lab.project().dead_letters().dismiss(undo=True, dry_run=True) == 1
    assert dismiss("--undo").stdout == "Reopened 1 dead letter.\n"
    assert (statuses(lab), len(lab.project(0).problems())) == (["open"] * 3, 2)


@pytest.mark.parametrize("mode", ["append", "snapshot"])
def test_a_letter_stays_closed_once_a_later_file_has_its_record(lab, mode):
    lab.feed(mode=mode)
    send(lab, "a.jsonl", 1, -2, -3)
    letters = lab.project().dead_letters()
    early, _ = (letter["id"] for letter in letters.export())
    letters.dismiss([early])
    send(lab, "a.jsonl", 1, 2)
    with pytest.raises(DqError, match="corrected or replaced since"):
        letters.dismiss([early], undo=True)
    if mode == "append":  # the correction has left the other letter open
        assert (letters.dismiss(), letters.dismiss(undo=True)) == (1, 1)
        assert lab.letters() == [(2, -3)]


def test_a_forgotten_keys_letter_and_a_row_that_is_gone_stay_closed(lab):
    lab.feed(key="num")
    lab.items(schema={"pattern": "3"})
    lab.sync("sku", 0)
    send(lab, "a.jsonl", -1, -2)
    lab.project(0).forget("orders", 0)
    ids = [letter.id for letter in lab.project(0).dead_letters().dismissal().samples]
    lab.db.run("DELETE FROM items WHERE id = 1")
    lab.sync("sku", 1)
    by_id = lab.project(1).dead_letters().dismissal(ids, undo=True, dry_run=True)
    assert (len(ids), by_id.count, list(by_id.left.values())) == (3, 2, [1])
    done = lab.project(1).dead_letters().dismissal(undo=True)
    assert (done.count, sorted(done.left.values())) == (2, [1, 1])
    assert lab.letters() == [(2, "S2"), (1, -2)]


def test_a_dismissed_file_stays_dismissed_when_an_edit_has_it_read_again(lab):
    lab.feed()
    lab.drop("a.csv.gz", DAMAGED)
    lab.ingest()
    [problem] = lab.project(0).problems()
    assert "under the same name" in problem.remedy
    assert "`dq dead-letters dismiss orders --origin inbox/orders/a.csv.gz`" in problem.remedy
    lab.project().dead_letters().dismiss()
    lab.feed(key="num")
    assert [file.outcome for file in lab.ingest()] == ["refused"]
    assert lab.project(0).problems() == []
    assert lab.project().dead_letters().dismiss(undo=True, dry_run=True) == 1
    lab.drop("a.csv.gz", gzip.compress(b"num,price\n1,1\n"))
    lab.ingest()
    with pytest.raises(DqError, match="corrected or replaced since"):
        lab.project().dead_letters().dismiss(undo=True)
