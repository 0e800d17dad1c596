"""Sends each alert once to each URL of its route, and keeps those that do not arrive."""

import hashlib
import os
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dq_assets.journal import Namespace
from dq_assets.model.problems import Alert
from dq_assets.runtime.context import ProjectContext

KEPT = 1000  # queued alerts; older ones are dropped
PATIENCE = 120  # seconds before a shortened message is tried too

_SHORT = 250  # characters
_USER = os.getuid() if hasattr(os, "getuid") else 0
_UNWRITTEN_MARKERS: set[str] = set()


def enqueue(outbox: Namespace[Alert], alerts: Sequence[Alert]) -> None:
    """Queue alerts behind those that wait, even if the clock has been set back since."""
    at = max([time.time_ns(), *(int(key) + 1 for key in outbox.all())])
    outbox.put({f"{at + number:020}": alert for number, alert in enumerate(alerts)})


def deliver(context: ProjectContext) -> int:
    """Send the queued alerts in order, once to each URL. Returns how many still wait."""
    outbox, routes = context.journal.outbox, context.config.alerts
    waiting = sorted(outbox.all().items())
    outbox.put({}, delete=[key for key, _ in waiting[:-KEPT]])
    down: set[str] = set()
    for key, alert in waiting[-KEPT:]:
        route = routes.get(alert.route) or routes.get("default", ())
        urls = {_url_hash(url): url for url in route}
        for url_hash, url in urls.items():
            if url_hash in down or url_hash in alert.delivered_to:
                continue
            if _send(context, url, alert, queued_at=int(key)):
                alert = replace(alert, delivered_to=(*alert.delivered_to, url_hash))
                outbox.put({key: alert})
            else:
                down.add(url_hash)
        if urls.keys() <= set(alert.delivered_to):
            outbox.remove(key)
    return len(outbox.all())


def deliver_without_journal(context: ProjectContext, alert: Alert, name: str) -> list[bool]:
    """Send an alert to the URLs that have not had it, or a recovery to those that have.

    Returns whether each send arrived. `name` identifies the incident in the marker files' names.
    """
    is_recovery, arrived = alert.tone == "recovered", []
    for url in context.config.alerts.get("default", ()):
        marker = _Marker(context.journal.folder, f"{name}-{_url_hash(url)}.alerted")
        if marker.exists() == is_recovery:
            arrived.append(_send(context, url, alert, queued_at=0))
            if arrived[-1]:
                marker.remove() if is_recovery else marker.make()
    return arrived


class _Marker:
    """An empty file, which even a full disk has room for, that says that a URL was alerted.

    It is made in the journal's folder and in the temporary one, since the first may be read-only
    or get deleted. If neither takes it, only this process remembers.
    """

    def __init__(self, folder: Path, name: str) -> None:
        self._name = name
        self._paths = [folder / name]
        with suppress(OSError):
            self._paths.append(Path(tempfile.gettempdir(), name))

    def exists(self) -> bool:
        for path in self._paths:
            with suppress(OSError):
                if path.lstat().st_uid == _USER:  # another user's file must not silence an alert
                    return True
        return self._name in _UNWRITTEN_MARKERS

    def make(self) -> None:
        for path in self._paths:
            with suppress(OSError):
                path.touch(exist_ok=False)
        if not self.exists():
            _UNWRITTEN_MARKERS.add(self._name)

    def remove(self) -> None:
        _UNWRITTEN_MARKERS.discard(self._name)
        for path in self._paths:
            with suppress(OSError):
                path.unlink()


def _send(context: ProjectContext, url: str, alert: Alert, queued_at: int) -> bool:
    """Try the alert, then a short version, since one refused as too long would block later ones."""
    from dq_assets.monitor.services import send  # Apprise is slow to import

    versions = [alert]
    if len(alert.body) > _SHORT and abs(time.time_ns() - queued_at) > PATIENCE * 10**9:
        short_body = f"{alert.body[: _SHORT - 30]}... `dq status` has the rest."
        versions.append(replace(alert, body=short_body))
    return any(send(url, v, context.config.environment, context.is_rehearsal) for v in versions)


def _url_hash(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:6]  # too short to test a guessed password
