"""Stands in for the on-call services: every request of `requests` is answered in this process."""

import json
from urllib.parse import parse_qs, urlsplit

import requests

URLS = {
    "pagerduty": "pagerduty://routingkey@apikey",
    "opsgenie": "opsgenie://apikey/#team?region=eu",
    "jira": "jira://apikey",
    "splunk": "splunk://routingkey@apikey",
    "splunk with an id": "victorops://routingkey@apikey/fixed",
    "pagertree": "pagertree://int_abcdefgh",
}


class Pager:
    """`open` holds the ids of the open incidents, and `events` all that was asked, in order."""

    def __init__(self, monkeypatch):
        self.open, self.events, self.is_down = set(), [], False
        monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", self._answer)

    @property
    def actions(self):
        return [action for action, _ in self.events]

    def _answer(self, request, **_):
        if self.is_down:
            raise requests.ConnectionError
        resolves, key = _read(urlsplit(request.url), json.loads(request.body))
        key = key or f"unnamed {len(self.events)}"
        self.events.append(("resolve" if resolves else "trigger", key))
        (self.open.discard if resolves else self.open.add)(key)
        response = requests.Response()
        response.status_code, response._content = 200, b'{"requestId": "not the alert\'s id"}'
        return response


def _read(url, sent):
    """Whether a request resolves an incident, and the key that its service knows that by."""
    if "pagerduty" in url.hostname:
        return sent["event_action"] == "resolve", sent.get("dedup_key")
    if "victorops" in url.hostname:
        return sent["message_type"] == "RECOVERY", sent["entity_id"]
    if "pagertree" in url.hostname:
        return sent["event_type"] == "resolve", sent["id"]
    if url.path.endswith("/close"):
        by_alias = parse_qs(url.query) == {"identifierType": ["alias"]}
        return True, url.path.split("/")[-2] if by_alias else None
    return False, sent.get("alias")
