"""A file whose reading kills the process stops no other file."""

import dagster as dg
import pytest

from dq_assets import build_definitions
from dq_assets_tests.support.feeds import order, outcomes
from dq_assets_tests.support.runs import Sensors

pytestmark = pytest.mark.slow

# Python runs this at the start of each process. It stands for a reader's fault on the file `bomb`.
FAULT = """
import os, signal, sys

def on_open(event, arguments):
    if event == "open" and "bomb." in str(arguments[0]) and "FAULT" in os.environ:
        exec(os.environ["FAULT"])

sys.addaudithook(on_open)
"""


@pytest.fixture
def fault(lab, monkeypatch):
    """Returns the function that sets the code which new processes run when they open `bomb`."""
    lab.feed(key="num")
    lab.drop("bomb.jsonl", [order(1, 1), order(2, 1)])
    lab.drop("later.jsonl", [order(2, 2)])
    (lab.folder / "sitecustomize.py").write_text(FAULT)
    monkeypatch.setenv("PYTHONPATH", str(lab.folder), prepend=":")
    return lambda code: monkeypatch.setenv("FAULT", code)


def run(lab, day=0):
    with lab.spawn("ingest", day=day, start_new_session=True) as process:
        process.communicate()
    return process.returncode


@pytest.mark.both_warehouses
def test_a_file_that_kills_its_reader_fails_alone_and_keeps_its_place(lab, fault, webhook):
    fault("os.kill(os.getpid(), signal.SIGKILL)")
    assert run(lab) == -9
    failed, later = lab.project(0).ingest()
    assert outcomes([failed, later]) == ["failed", "landed"]
    assert "was ended by SIGKILL" in str(failed)
    assert "Split the file" in str(failed)
    lab.project(0).notify()
    assert webhook.titles == ["orders: a file cannot be ingested"]
    fault("pass")
    assert outcomes(lab.ingest(1)) == ["landed"]
    assert (lab.records(), lab.project(1).problems()) == ([(1, 1), (2, 2)], [])


def test_a_dagster_run_lands_the_other_files_and_fails_with_the_remedy(lab, fault):
    fault("os._exit(134)")
    assert run(lab, day=None) == 134
    with dg.instance_for_test() as instance:
        [result] = Sensors(build_definitions(lab.folder), instance).tick_and_run("dq_inbox")
    [failure] = result.get_step_failure_events()
    assert "exit code 134. Split the file" in failure.step_failure_data.error.message
    assert lab.records() == [(2, 2)]


def test_a_file_that_takes_all_processes_with_it_goes_last(lab, fault):
    fault("os.killpg(0, signal.SIGKILL)")  # as when a container runs out of memory
    assert [run(lab) for _ in range(3)] == [-9] * 3
    assert lab.records() == [(2, 2)]
    assert "bomb.jsonl: 2 runs in a row" in lab.status("orders", 0).failure.cause
    fault("pass")
    lab.ingest(1)
    assert (lab.records(), lab.project(1).problems()) == ([(1, 1), (2, 2)], [])


def test_a_file_that_was_being_read_at_an_interruption_lands_in_its_turn(lab):
    def interrupt(*_):
        raise KeyboardInterrupt

    lab.feed()
    lab.drop("monday.csv", "num,price\n1,1\n2,-1\n")
    lab.drop("so-far.csv", "num,price\n1,1\n2,-1\n3,3\n")
    with pytest.raises(KeyboardInterrupt):
        list(lab.project(0).iter_ingest(on_records=interrupt))
    assert [(one.validity.valid, one.validity.invalid) for one in lab.ingest()] == [(1, 1), (1, 0)]
    assert (lab.records(), lab.ingest()) == ([(1, 1), (3, 3)], [])


def test_a_lack_of_memory_is_a_failure_with_a_remedy(lab, monkeypatch):
    lab.feed()
    lab.drop("a.csv", "num,price\n1,1\n")
    monkeypatch.setattr("dq_assets.ingest.formats.delimited.read", lambda *_: bytes(2**62))
    [failed] = lab.project(0).ingest()
    assert "there was not enough memory to read it. Split the file" in str(failed)
