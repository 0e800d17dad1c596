"""`--now` says what would have been sent, and leaves real trouble as it is."""

from datetime import timedelta

PAST = "2026-04-27T00:20"


def titles(webhook):
    return [alert["title"] for alert in webhook.alerts]


def test_a_rehearsal_does_not_end_a_real_outage(lab, webhook):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.sync("ids", 0)
    lab.project().notify()
    result = lab.dq("--now", PAST, "status", "--notify")
    lab.project().notify()
    assert titles(webhook) == ["[production] ids: behind schedule"]
    assert "rehearsal" in result.stderr


def test_a_rehearsal_says_that_it_is_one_and_opens_nothing(lab, webhook):
    lab.declare("anchors", "ids", query="SELECT 1")
    lab.sync("ids", 0)
    lab.project(3).notify()
    lab.project().sync()
    lab.project().diff()
    lab.project().notify()
    assert titles(webhook) == ["[production, rehearsal] ids: behind schedule"]


def test_a_rehearsal_with_a_typo_says_so_too(lab, webhook):
    lab.save(tpyo=1)
    lab.dq("--now", PAST, "status", "--notify")
    assert titles(webhook) == ["[production, rehearsal] dq.yaml: not working"]


def test_a_rehearsal_leaves_the_heartbeat_the_probes_and_a_real_failure_alone(lab, webhook):
    lab.items()
    lab.project().sync()
    lab.db.run("ALTER TABLE items RENAME TO goods")
    lab.project().notify()
    lab.db.run("ALTER TABLE goods RENAME TO items")
    lab.save(heartbeat=webhook.url("beat", "http"))
    probed = lab.project().journal.last_done.all()
    lab.project(PAST).notify()
    assert lab.status("sku", None).state == "failing"
    assert (webhook.pings, lab.project().journal.last_done.all()) == (0, probed)


def test_what_a_rehearsal_probes_or_first_sees_is_no_real_trouble(lab, webhook):
    lab.feed(expect_by="06:00")
    lab.declare("anchors", "ids", query="SELECT nothing")
    lab.project(PAST).notify()
    assert lab.status("ids", PAST).state == "failing"
    assert lab.status("ids", None).state == "new"
    assert lab.status("orders", None).lag < timedelta(days=1)
