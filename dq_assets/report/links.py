"""The addresses of a project's assets in Dagster's UI."""

import os
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

from dq_assets.checks.asset_keys import KeyPaths
from dq_assets.errors import DqError, UsageError
from dq_assets.runtime.context import ProjectContext

URL_VARIABLE = "DQ_DAGSTER_URL"

_DEFAULT_URL = "http://127.0.0.1:3000"  # that of `dq dev`
_URL, _PREFIX = "(Dagster's URL)", "(Dagster's key prefix)"  # their names in the journal


def note_dagster(context: ProjectContext, prefix: str) -> None:
    """Has the daemon note where its assets are, so that `dq report` links to the same."""
    with suppress(DqError):  # a journal that cannot be used is among the problems
        known = {_URL: _base(os.environ.get(URL_VARIABLE, "")), _PREFIX: prefix}
        if context.journal.published.some(known) != known:
            context.journal.published.put(known)


def asset_links(context: ProjectContext) -> Callable[[str], str]:
    """Returns a function from a name to its asset's address, and from "" to that of all assets."""
    noted: dict[str, str] = {}
    with suppress(DqError):
        noted = context.journal.published.some([_URL, _PREFIX])
    base = _base(os.environ.get(URL_VARIABLE) or noted.get(_URL, ""))
    keys = KeyPaths.among(context.config, noted.get(_PREFIX))

    def link(name: str) -> str:
        path = keys.path(name) if name else keys.prefix
        return "/".join([base, "assets", *(quote(part, safe="") for part in path)])

    return link


def _base(url: str) -> str:
    if url and (not url.startswith(("http://", "https://")) or "@" in url):
        remedy = "Write it like https://dagster.example.com, without a user or password."
        raise UsageError(
            f"{URL_VARIABLE} must be an http or https address with no login in it, since the "
            "report shows it.",
            remedy,
        )
    return (url or _DEFAULT_URL).rstrip("/")
