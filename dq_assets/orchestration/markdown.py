"""Messages as Markdown for the UI. A command in a remedy links to the job that does the same."""

import json
import re
from datetime import UTC, datetime
from urllib.parse import quote

from dq_assets.orchestration.keys import Keys

# The start of a command, and the job that does its work, with any config that it needs.
_JOBS: dict[str, tuple[str, dict[str, object]]] = {
    "dq resync": ("resync", {}),
    "dq sync --verify": ("resync", {"names": ["*"], "rebuild": False}),
    "dq diff": ("cross_check", {}),
    "dq dead-letters list": ("dead_letters", {}),
    "dq dead-letters dismiss": ("dismiss", {}),
}


def plain(text: str) -> str:
    """Text that may quote a source or a file, so that it shows as it is."""
    return re.sub(r"([\\`*_\[\]<>&|~#$@]|(?<=www)\.|:(?=//))", r"\\\1", re.sub(r"\s+", " ", text))


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def job_link(keys: Keys, text: str, op: str, name: str, **config: object) -> str:
    """A link to the launchpad of the job `dq_<op>`, filled in for one element or feed."""
    filled = {"ops": {keys.named(op): {"config": {"names": [name], **config}}}}
    launchpad = f"/guess/{keys.named(f'dq_{op}')}/playground/setup"
    return f"[{text}]({launchpad}?config={quote(json.dumps(filled, indent=2), safe='')})"


def remedy(keys: Keys, text: str, name: str) -> str:
    """A remedy for the element or feed `name`, with a link for each command that has a job."""

    def render(code: str) -> str:
        for command, (op, config) in _JOBS.items():
            if code.startswith(command):
                force = {"force": True} if code.endswith("--force") else {}
                return job_link(keys, f"`{code}`", op, name, **config, **force)
        return f"`{code}`"

    parts = re.split(r"`([^`\n]+)`", text)
    return "".join(render(part) if n % 2 else plain(part) for n, part in enumerate(parts))
