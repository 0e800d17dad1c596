"""Sends alerts through Apprise, and keeps those that do not arrive. URLs are never shown."""

import hashlib
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import apprise
import requests

from dq_assets.journal import Shelf
from dq_assets.model.trouble import Alert

KEPT = 1000
PATIENCE = 120  # seconds, for which only the whole message is tried

_SHORT = 250  # characters
_TYPES = {
    "warning": apprise.NotifyType.WARNING,
    "error": apprise.NotifyType.FAILURE,
    "recovered": apprise.NotifyType.SUCCESS,
}
_ASSET = apprise.AppriseAsset(app_id="dq-assets", app_desc="dq-assets", async_mode=False)

for _chatty in ("apprise", "urllib3"):  # both log the URLs that they fail to reach
    logging.getLogger(_chatty).propagate = False


def is_usable(url: str) -> bool:
    return bool(apprise.Apprise(asset=_ASSET).add(url))


def post(outbox: Shelf[Alert], alerts: Sequence[Alert]) -> None:
    at = time.time_ns()
    outbox.put({f"{at + number:020}": alert for number, alert in enumerate(alerts)})


def deliver(outbox: Shelf[Alert], routes: Mapping[str, Sequence[str]], label: str) -> int:
    """Sends what is waiting, in order and once to each URL. Gives how many still wait."""
    waiting = sorted(outbox.all().items())
    outbox.put({}, gone=[key for key, _ in waiting[:-KEPT]])
    down: set[str] = set()
    for key, alert in waiting[-KEPT:]:
        urls = {_mark(url): url for url in routes.get(alert.route) or routes.get("default", ())}
        for mark, url in urls.items():
            if mark in down or mark in alert.delivered_to:
                continue
            if any(_send(url, form, label) for form in _forms(alert, posted=int(key))):
                alert = replace(alert, delivered_to=(*alert.delivered_to, mark))
                outbox.put({key: alert})
            else:
                down.add(mark)
        if urls.keys() <= set(alert.delivered_to):
            outbox.remove(key)
    return len(outbox.all())


def ping(url: str) -> bool:
    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False


def _forms(alert: Alert, posted: int) -> Iterator[Alert]:
    """A service may refuse a long message, which would then hold up all later ones."""
    yield alert
    if len(alert.body) > _SHORT and time.time_ns() - posted > PATIENCE * 10**9:
        yield replace(alert, body=f"{alert.body[: _SHORT - 30]}... `dq status` has the rest.")


def _send(url: str, alert: Alert, label: str) -> bool:
    service = apprise.Apprise(asset=_ASSET)
    return bool(
        service.add(url)
        and service.notify(
            title=f"[{label}] {alert.title}",
            body=alert.body,
            notify_type=_TYPES[alert.tone],
            body_format=apprise.NotifyFormat.TEXT,
        )
    )


def _mark(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:6]  # too short to test a guessed password
