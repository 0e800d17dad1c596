"""Expands `${NAME}` and `${NAME:-default}` in the settings of `dq.yaml` that take variables."""

import os
import re
from pathlib import Path

from dotenv import dotenv_values

from dq_assets.config.document import not_text_error
from dq_assets.errors import ConfigError

_VARIABLE = re.compile(r"\$\{(?P<name>\w+)(?::-(?P<default>[^{}]*))?\}")


class Variables:
    """The environment's variables, and those of the `.env` file beside the project's file."""

    def __init__(self, project_file: Path) -> None:
        self._file_name, dotenv = project_file.name, project_file.with_name(".env")
        try:
            self._values = {**dotenv_values(dotenv, encoding="utf-8-sig"), **os.environ}
        except UnicodeDecodeError:
            raise not_text_error(dotenv) from None

    def expand(self, text: str) -> str:
        """Replaces the variables in `text`. As in a shell, an empty variable takes its default."""
        if "${" in _VARIABLE.sub(" ", text) or re.match(r"\$\w", text):
            # The text may hold a password, so the message does not quote it.
            raise ConfigError(
                "the value uses a variable in a form that is not supported.",
                "Write ${NAME} or ${NAME:-default}, with no braces in the default. If the value "
                "really contains ${, put the whole value in a variable.",
            )
        return _VARIABLE.sub(self._replacement, text)

    def _replacement(self, match: re.Match[str]) -> str:
        value = self._values.get(match["name"]) or match["default"]
        if value is None or (not value and match[0] == match.string):
            raise ConfigError(
                f"the environment variable {match['name']} is not set.",
                f"Export it, or put it in a .env file beside {self._file_name}.",
            )
        return value
