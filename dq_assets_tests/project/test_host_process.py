"""As a library, we leave the host program's logging and retries as they are."""

import logging
import subprocess
import sys
import threading

import requests

from dq_assets import queries
from dq_assets_tests.support.servers import free_port

HOST = """
import logging, sys
import dq_assets
dq_assets.Project(sys.argv[1]).sync()
dq_assets.Project(sys.argv[1]).notify()
assert "stamina" not in sys.modules
for name in "urllib3", "urllib3.connectionpool", "apprise", "sqlglot":
    logger = logging.getLogger(name)
    ours = [filter_ for filter_ in logger.filters if "dq_assets" in filter_.__module__]
    assert (logger.propagate, logger.level, ours) == (True, logging.NOTSET, []), name
"""


def test_using_us_changes_no_logger_and_no_retry_hook(lab, webhook):
    lab.declare("anchors", "ids", query="SELECT nothing")
    done = subprocess.run([sys.executable, "-c", HOST, lab.folder], capture_output=True, text=True)
    assert (done.returncode, len(webhook.alerts)) == (0, 1), done.stderr


def test_our_urls_reach_no_log_and_the_hosts_do(lab, webhook, caplog, monkeypatch):
    urls = [webhook.url("secret-1"), f"json://127.0.0.1:{free_port()}/secret-2", "slak://secret-3"]
    lab.save(alerts={"default": urls}, heartbeat=webhook.url("secret-4", "http"))
    lab.declare("anchors", "ids", query="SELECT nothing")
    get = requests.get

    def get_while_the_host_does(url, **options):
        host = threading.Thread(target=get, args=[webhook.url("meanwhile", "http")])
        host.start()
        host.join()
        return get(url, **options)

    monkeypatch.setattr(requests, "get", get_while_the_host_does)
    with caplog.at_level(1):
        lab.dq("check")
        lab.project().notify()
        get(webhook.url("afterwards", "http"))
    assert (len(webhook.alerts), webhook.pings) == (1, 3)
    assert [word in caplog.text for word in ("secret-", "meanwhile", "afterwards")] == [0, 1, 1]


def test_sqlglot_is_silent_about_our_queries_alone(caplog):
    assert queries.tables_read("SELECT json_extract(a, '$$[') FROM t", "mysql") == [("t",)]
    logging.getLogger("sqlglot").warning("the host's")
    assert caplog.messages == ["the host's"]
