"""Expands `${NAME}` and `${NAME:-default}` in the settings of `dq.yaml` that take variables."""

import re
from collections.abc import Mapping

from dq_assets.errors import ConfigError

_VARIABLE = re.compile(r"\$\{(?P<name>\w+)(?::-(?P<default>[^{}]*))?\}")


def expand(text: str, variables: Mapping[str, str | None], file_name: str) -> str:
    """Replaces the variables in `text`. As in a shell, an empty variable takes its default."""
    if "${" in _VARIABLE.sub(" ", text) or re.match(r"\$\w", text):
        # The text may hold a password, so the message does not quote it.
        raise ConfigError(
            "it uses a variable in a form that is not supported.",
            "Write ${NAME} or ${NAME:-default}, with no braces in the default. "
            "A value that really holds ${ can come from a variable.",
        )

    def replacement(match: re.Match[str]) -> str:
        value = variables.get(match["name"]) or match["default"]
        if value is None or (not value and match[0] == text):
            raise ConfigError(
                f"the environment variable {match['name']} is not set.",
                f"Export it, or put it in a .env file beside {file_name}.",
            )
        return value

    return _VARIABLE.sub(replacement, text)
