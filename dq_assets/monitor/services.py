"""Sends alerts through Apprise, and pings the heartbeat. URLs are secret, and reach no log.

An on-call service, such as PagerDuty, opens an incident for each alert. It is given a key for that
incident, and the recovery resolves it by the same key.
"""

from urllib.parse import urlencode

import apprise
import requests
from apprise.plugins.jira import JIRA_API_LOOKUP, NotifyJira
from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP, NotifyOpsgenie

from dq_assets.model.logs import muted
from dq_assets.model.problems import Alert

_TYPES = {
    "warning": apprise.NotifyType.WARNING,
    "error": apprise.NotifyType.FAILURE,
    "recovered": apprise.NotifyType.SUCCESS,
}
_ASSET = apprise.AppriseAsset(app_id="dq-assets", app_desc="dq-assets", async_mode=False)

# The URL parameter for an incident's key, by scheme, where Apprise does not call it `dedup`.
_KEY_PARAMETERS = {"splunk": "entity_id", "opsgenie": "alias", "jira": "alias"}
# On-call services for which Apprise takes no key. A recovery would open another incident.
_CANNOT_RESOLVE = ("betterstack", "spike", "xmatters")


def send(url: str, alert: Alert, environment: str, is_rehearsal: bool) -> bool:
    """Returns whether the alert arrived, or is not meant for this service."""
    if (service := service_at(url)) is None:
        return False
    label = f"{environment}, rehearsal" if is_rehearsal else environment
    full_url: str = service.url()  # type: ignore[no-untyped-call]
    is_recovery = alert.tone == "recovered"
    scheme = full_url.partition(":")[0]
    parameter = "dedup" if "dedup" in service.template_args else _KEY_PARAMETERS.get(scheme)
    is_on_call = parameter or scheme in _CANNOT_RESOLVE
    if (is_on_call and is_rehearsal) or (alert.only_resolves and not is_on_call):
        return True
    if not (parameter and alert.paging_keys):
        return True if is_on_call and is_recovery else _notify(service, alert, label)
    if is_recovery and isinstance(service, NotifyOpsgenie | NotifyJira):
        return all(_close(service, key, alert) for key in alert.paging_keys)
    action = {"action": "map"} if is_recovery else {}  # which makes a success resolve
    keyed = (f"{full_url}&{urlencode({parameter: key, **action})}" for key in alert.paging_keys)
    return all(_notify(service_at(keyed_url), alert, label) for keyed_url in keyed)


@muted()
def ping(url: str) -> bool:
    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False


@muted()
def service_at(url: str) -> apprise.NotifyBase | None:
    """Returns None if Apprise cannot parse the URL."""
    return apprise.Apprise.instantiate(url, asset=_ASSET)


@muted()
def _notify(service: apprise.NotifyBase | None, alert: Alert, label: str) -> bool:
    return service is not None and bool(
        apprise.Apprise(service, asset=_ASSET).notify(
            title=f"[{label}] {alert.title}",
            body=alert.body,
            notify_type=_TYPES[alert.tone],
            body_format=apprise.NotifyFormat.TEXT,
        )
    )


@muted()
def _close(service: NotifyOpsgenie | NotifyJira, key: str, alert: Alert) -> bool:
    """Close an Opsgenie or Jira alert by its alias.

    Apprise would use the id of the request that opened it, which only that process knows.
    """
    apis = OPSGENIE_API_LOOKUP if isinstance(service, NotifyOpsgenie) else JIRA_API_LOOKUP
    try:
        return requests.post(
            f"{apis[str(service.region_name)]}/{key}/close",
            params={"identifierType": "alias"},
            headers={"Authorization": f"GenieKey {service.apikey}"},
            json={"source": _ASSET.app_id, "note": alert.body},
            timeout=service.request_timeout,
            verify=service.verify_certificate,
        ).ok
    except requests.RequestException:
        return False
