"""Inboxes on OpenSSH and on moto."""

import asyncio
import json
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import asyncssh
import dagster as dg
import psutil
import pytest
from fsspec.asyn import get_loop
from fsspec.callbacks import Callback

from dq_assets import build_definitions
from dq_assets.errors import ConfigError
from dq_assets.ingest import polls
from dq_assets.ingest.arrivals import note_failure
from dq_assets.model.outcomes import Failure
from dq_assets.remote import clients, files
from dq_assets.remote.s3 import S3Client
from dq_assets.remote.sftp import SftpClient
from dq_assets.runtime import retries
from dq_assets_tests.support.feeds import order, outcomes
from dq_assets_tests.support.file_servers import LocalFolder
from dq_assets_tests.support.lab import ORDER
from dq_assets_tests.support.runs import Sensors
from dq_assets_tests.support.servers import eventually, free_port

pytestmark = [pytest.mark.slow, pytest.mark.server]

LONG_AGO = 1_700_000_000


@pytest.fixture(params=["sftp", "s3"])
def far(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def fetches(monkeypatch):
    """Counts the downloads by name. `fetches.then` is called after each."""
    counted = Counter()
    counted.then = lambda: None
    for kind in (SftpClient, S3Client):

        def get(self, path, local, real=kind.get):
            real(self, path, local)
            counted[local.name] += 1
            counted.then()

        monkeypatch.setattr(kind, "get", get)
    return counted


@pytest.fixture
def clock(monkeypatch):
    """The clock of the polls, which a sleep moves at once. `clock.meanwhile` is called then."""

    def sleep(seconds):
        clock.now += seconds
        clock.meanwhile()

    clock = SimpleNamespace(now=time.time(), sleep=sleep, meanwhile=lambda: None)
    clock.time = lambda: clock.now
    monkeypatch.setattr(polls, "time", clock)
    return clock


def declare(lab, far, name="orders", pattern="*", **spec):
    lab.declare("feeds", name, path=f"{far.url}/{pattern}", schema=ORDER, **spec)


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def stored_bytes(lab):
    ours = [*(lab.folder / ".dq").rglob("*"), lab.folder / "warehouse.duckdb"]
    return b"".join(bytes(path) + path.read_bytes() for path in ours if path.is_file())


@pytest.mark.parametrize(
    ("seed", "spec"), [(1, {}), (2, {"key": "num"}), (3, {"key": "num", "mode": "snapshot"})]
)
def test_a_server_gives_what_a_folder_gives(lab, sftp, s3, clock, fetches, seed, spec):
    """The same new, repeated, grown, fixed and removed files reach three inboxes."""
    places = {"here": LocalFolder(lab.folder / "in"), "on_sftp": sftp, "on_s3": s3}
    for name, place in places.items():
        declare(lab, place, name, "**/*.jsonl", **spec)
    choose, sent, seen = random.Random(seed), {}, set()
    for day in range(5):
        for number in range(2):
            name = choose.choice(["a.jsonl", "b é#1?.jsonl", "store=x/a.jsonl", "c.jsonl.part"])
            old = sent.get(name, [])
            fresh = [order(choose.randrange(6), choose.choice([1, 2, -3])) for _ in range(3)]
            fixed = [record | {"price": abs(record["price"])} for record in old]
            again = choose.choice([*sent.values(), fresh])
            sent[name] = choose.choice([fresh, old + fresh, fixed or fresh, again])
            for place in places.values():
                place.put(name, lines(*sent[name]), LONG_AGO + day * 86400 + number)
        results = lab.ingest(day)
        told = [[(r.outcome, r.validity) for r in results if r.name == name] for name in places]
        assert [[(o, v and (v.valid, v.invalid)) for o, v in each] for each in told] == [
            [(o, v and (v.valid, v.invalid)) for o, v in told[0]]
        ] * 3
        seen |= {*outcomes(results)}
        if day % 3 == 2:
            del sent[name]
            for place in places.values():
                place.remove(name)
    tables = [(lab.records(name), lab.letters(name=name)) for name in places]
    assert (tables, "landed" in seen, bool(tables[0][0])) == ([tables[0]] * 3, True, True)
    fetches.clear()
    assert (lab.ingest(9), fetches) == ([], {})
    assert sftp.files() == s3.files() == places["here"].files()
    assert not [*(lab.folder / ".dq/fetched").iterdir()]


def test_a_file_is_not_read_while_it_is_uploaded_whatever_its_time_says(lab, far, clock, fetches):
    def grow():
        records.append(order(len(records)))
        far.put("a.jsonl", lines(*records), LONG_AGO)

    records = []
    declare(lab, far)
    assert lab.ingest() == []
    grow()
    clock.meanwhile = grow
    assert (outcomes(lab.ingest()), fetches) == (["waiting"], {})
    clock.meanwhile, fetches.then = lambda: None, grow
    assert outcomes(lab.ingest()) == ["waiting"]
    fetches.then, started = lambda: None, clock.now
    [landed] = lab.ingest()
    assert (landed.file, len(lab.records())) == (f"{far.url}/a.jsonl", 3)
    assert clock.now - started == pytest.approx(30 if far.url.startswith("sftp") else 2)


def test_a_listing_is_paged(lab, s3):
    declare(lab, s3)
    for number in range(1_050):
        s3.put(f"{number}.jsonl", "{}")
    assert len(lab.project().new_arrivals(["orders"])) == 1_050


def test_a_server_that_is_down_fails_its_feed_alone_and_loses_nothing(lab, sftp, clock, fetches):
    declare(lab, sftp, key="num", expect_by="06:00")
    lab.feed(name="local")
    sftp.put("a.jsonl", lines(order(1, 5)), LONG_AGO)
    sftp.put("b.jsonl", lines(order(1, 6)), LONG_AGO + 1)
    lab.ingest()
    sftp.server.stop()
    try:
        lab.drop("a.jsonl", [order(1)], "local")
        result = lab.dq("ingest", day=0)
        assert (result.exit_code, "no new files" in result.output) == (3, False)
        assert "cannot be reached: Connection refused" in result.output
        assert lab.records("local") == [(1, 1)]
        assert lab.status("orders", 0).failure.kind == "transient"
        alerts = [p for p in lab.project(2).watch(None).problems() if p.name == "orders"]
        assert {p.headline for p in alerts} == {"its inbox cannot be read", "no file has come"}
        assert {p.remedy for p in alerts} == {"Check the server and the network."}
    finally:
        sftp.server.start()
    assert (lab.ingest(), lab.status("orders", 0).failure) == ([], None)
    sftp.server.stop()  # as when it closes an idle connection
    sftp.server.start()
    assert lab.project().claim_arrivals(["orders"]) == []
    assert (lab.status("orders", 0).failure, lab.records()) == (None, [(1, 6)])
    assert fetches == {"a.jsonl": 1, "b.jsonl": 1}


def test_each_mistake_of_a_server_is_named(lab, sftp, s3, monkeypatch):
    def failure(path):
        clients.disconnect()
        lab.declare("feeds", "orders", path=path, schema=ORDER)
        [result] = lab.project().ingest()
        assert [probe.failure for probe in lab.project().check()] == [result.failure]
        return f"{result.failure.kind}: {result.failure.message}"

    assert "permanent: there is no folder" in failure(f"{sftp.url}/nowhere/*")
    checked, as_json = lab.dq("check"), lab.dq("check", "--json")
    assert (checked.exit_code, as_json.exit_code, "ok  orders" in checked.output) == (2, 2, False)
    assert "permanent: there is no bucket s3://nowhere" in failure("s3://nowhere/out/*")
    assert "permanent: there is no bucket s3://nowhere" in failure("s3://nowhere/out/**")
    (sftp.folder / "shut").mkdir(mode=0o000)
    assert "denies access" in failure(f"{sftp.url}/**/*.csv")
    (sftp.folder / "shut").rmdir()
    for far in (sftp, s3):
        far.put("acme.com/ORDERS", "{}")
        assert "is a folder. Put a / at the end of `path`" in failure(f"{far.url}/acme.com")
        assert "If the path names a file" in failure(f"{far.url}/acme.com/ORDERS")
    ssh = Path.home() / ".ssh"
    (key := ssh / "id_ed25519").chmod(0o600)
    subprocess.run(["ssh-keygen", "-qp", "-N", "a phrase", "-f", key], check=True)
    assert "passphrase must be in the SSH agent" in failure(sftp.url)
    other_key = (sftp.server.folder / "user_key.pub").read_text()
    (ssh / "known_hosts").write_text(f"[127.0.0.1]:{sftp.server.port} {other_key}")
    assert "is unknown, or has changed" in failure(sftp.url)
    (ssh / "known_hosts").unlink()
    assert "permanent: the host key" in failure(sftp.url)
    (ssh / "config").write_text("UserKnownHostsFile none\n")
    assert "permanent: the host key" in failure(sftp.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    assert f"transient: s3://{s3.bucket} cannot be reached" in failure(s3.url)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    assert "permanent: there are no credentials" in failure(s3.url)


def test_only_the_folders_that_match_are_opened_and_links_are_followed(lab, sftp, clock):
    declare(lab, sftp, pattern="2*/*.jsonl")
    sftp.put("archive/a.jsonl", lines(order(1)))
    (sftp.folder / "2026").symlink_to("archive")
    (sftp.folder / "lost+found").mkdir(mode=0o000)
    assert [result.file for result in lab.ingest()] == [f"{sftp.url}/2026/a.jsonl"]


def test_an_odd_key_lands_or_fails_alone(lab, s3, clock):
    declare(lab, s3)
    for number, name in enumerate(["a?versionId=1.jsonl", "é" * 300 + ".jsonl", "z.jsonl"]):
        s3.put(name, lines(order(number)), LONG_AGO + number)
    results = lab.project().ingest()
    assert outcomes(results) == ["failed", "landed", "landed"]
    assert "cannot find it under that name" in results[0].failure.cause


def test_our_full_disk_is_not_blamed_on_the_server(lab, far, clock, monkeypatch):
    def causes():
        return [result.failure.cause for result in lab.project().ingest()]

    declare(lab, far)
    far.put("a.jsonl", lines(order(1)))
    monkeypatch.setattr(retries, "FIRST_WAIT", 0)
    for kind in (SftpClient, S3Client):
        monkeypatch.setattr(kind, "get", lambda c, path, _, get=kind.get: get(c, path, "/dev/full"))
    start = "a server's file cannot be copied to this machine"
    assert causes() == [f"{start}: No space left on device."]
    (copies := lab.folder / ".dq/fetched").rmdir()
    copies.touch()
    assert causes() == [f"{start}: File exists."]


def test_failed_files_cost_no_request_for_each_file_that_lands(lab, sftp, clock, monkeypatch):
    declare(lab, sftp)
    for number in range(12):
        sftp.put(f"{number}.jsonl", lines(order(number)))
    project, asked, real = lab.project(), [], files._stat_now
    for arrival in project.new_arrivals(["orders"]):  # as a poll does if the warehouse is busy
        note_failure(project, arrival, Failure("transient", "it is busy.", ""))
    monkeypatch.setattr(files, "_stat_now", lambda file: asked.append(file) or real(file))
    assert outcomes(lab.ingest()) == ["landed"] * 12
    assert len(asked) <= 3 * 12


@pytest.mark.parametrize("mishap", [signal.SIGSTOP, signal.SIGKILL])
def test_a_fetch_goes_on_after_sftp_hangs_or_dies_in_it(lab, sftp, clock, monkeypatch, mishap):
    """Only the process that serves SFTP is hit, so SSH still answers."""

    def update(self, value):
        self.value = value
        if not hit:
            sessions = psutil.Process(sftp.server.process.pid).children(recursive=True)
            hit.append(max(sessions, key=lambda process: (process.create_time(), process.pid)))
            hit[0].send_signal(mishap)

    hit = []
    declare(lab, sftp)
    sftp.put("a.jsonl", lines(*(order(number, note="x" * 10**5) for number in range(200))))
    monkeypatch.setattr("dq_assets.remote.sftp.TIMEOUT", 1)
    monkeypatch.setattr(Callback, "absolute_update", update)
    try:
        assert (outcomes(lab.ingest()), len(hit), len(lab.records())) == (["landed"], 1, 200)
    finally:
        with suppress(psutil.NoSuchProcess):
            hit[0].kill()


def test_a_password_logs_in_and_is_kept_nowhere(lab, sftp, clock, monkeypatch):
    """OpenSSH takes a password only from a system account, so this server is asyncssh's."""

    class Login(asyncssh.SSHServer):
        def password_auth_supported(self):
            return True

        def validate_password(self, username, password):
            tried.append(password)
            return password == "hun@ter/2*"

    async def listen():
        return await asyncssh.listen(
            "127.0.0.1",
            port,
            server_factory=Login,
            server_host_keys=[sftp.server.folder / "host_key"],
            sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=bytes(sftp.folder)),
        )

    port, tried, known = free_port(), [], Path.home() / ".ssh/known_hosts"
    known.write_text(known.read_text().replace(str(sftp.server.port), str(port), 1))
    server = asyncio.run_coroutine_threadsafe(listen(), get_loop()).result()
    try:
        url = f"sftp://acme:${{PASSWORD}}@127.0.0.1:{port}/~/out"
        lab.declare("feeds", "orders", path=url, schema=ORDER)
        sftp.put("out/a.jsonl", lines(order(1), order(2, -1)))
        monkeypatch.setenv("PASSWORD", "hunter1")
        for _ in range(10):
            lab.project().claim_arrivals(["orders"])
            clock.now += 61
        assert (tried, "hunter" in lab.dq("status").output) == (["hunter1"], False)
        monkeypatch.setenv("PASSWORD", "hun@ter%2F2*")
        output = lab.dq("ingest").output
    finally:
        get_loop().call_soon_threadsafe(server.close)
    assert f"sftp://acme@127.0.0.1:{port}/~/out/a.jsonl: landed" in output
    assert not any(part in stored_bytes(lab) + output.encode() for part in (b"hun@", b"hunter"))


@pytest.mark.parametrize(
    "path",
    ["ftp://a:hunter2@h/x", "sftp://h/x", "sftp://a:1/hunter2@h/x", "sftp://a:b@c/hunter2@h/x"],
)
def test_a_url_that_is_unclear_is_refused_and_not_repeated(lab, path):
    lab.declare("feeds", "orders", path=path, schema=ORDER)
    with pytest.raises(ConfigError, match="sftp://user@host/path") as caught:
        lab.project()
    assert "hunter2" not in str(caught.value)


def test_names_that_are_hidden_later_are_found_on_the_server(lab, far, clock, fetches):
    spec = {"pattern": "**", "key": "num", "mode": "snapshot"}
    declare(lab, far, **spec)
    far.put("of=quintilla/quintilla.jsonl", lines(*map(order, range(30))), LONG_AGO)
    lab.ingest()
    declare(lab, far, sensitive=True, **spec)
    far.put("of=quintilla/quintilla-2.jsonl", lines(order(1)), LONG_AGO + 1)
    [refused] = lab.ingest()
    assert (refused.outcome, refused.file.startswith(f"{far.url}/of=hidden-")) == ("refused", True)
    assert lab.dq("locate", refused.file).output == f"{far.url}/of=quintilla/quintilla-2.jsonl\n"
    assert lab.dq("ingest", "orders", refused.file, "--force").exit_code == 0
    assert (len(lab.records()), fetches["quintilla.jsonl"]) == (1, 1)
    assert b"quintilla" not in stored_bytes(lab)
    assert "there is no file" in lab.dq("ingest", "orders", f"{far.url}/b.jsonl").output
    assert "not on the server of any inbox" in lab.dq("ingest", "orders", "s3://other/a").output


def test_the_copy_that_a_killed_run_has_left_is_removed(lab, sftp):
    declare(lab, sftp, settle="1s")
    sftp.put("a.jsonl", lines(*map(order, range(200_000))))
    with lab.spawn("ingest") as process:
        eventually(lambda: [*lab.folder.glob(".dq/fetched/*/a.jsonl")])
        process.send_signal(signal.SIGKILL)
    assert [*lab.folder.glob(".dq/fetched/*/a.jsonl")]
    sftp.remove("a.jsonl")
    assert (lab.ingest(), [*lab.folder.glob(".dq/fetched/*")]) == ([], [])


def test_the_sensor_polls_once_a_minute_and_sooner_while_files_come(lab, sftp, clock):
    def after(seconds):
        clock.now += seconds
        return [run.success for run in sensors.tick_and_run("dq_inbox")]

    declare(lab, sftp)
    with dg.instance_for_test() as instance:
        sensors = Sensors(build_definitions(lab.folder), instance)
        assert after(0) == []
        sftp.put("a.jsonl", lines(order(1)))
        assert [after(59), after(2), after(29), after(2)] == [[], [], [], [True]]
        sftp.server.stop()
        try:
            clock.now += 61
            assert sensors.tick("dq_inbox").skip_message == "These inboxes cannot be read: orders."
        finally:
            sftp.server.start()
        clock.now += 61
        assert sensors.tick("dq_inbox").skip_message == "There are no new files."
    assert lab.records() == [(1, 1)]
