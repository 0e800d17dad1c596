"""Turns a destination's errors into messages that have no credential and no value of a row."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from dq_assets.model.outputs import Output
from dq_assets.outputs.dlt.settings import variable_prefix

_SECRET_NAME = re.compile("pass|pwd|secret|token|key|credentials$", re.IGNORECASE)


def message_of(error: BaseException, output: Output) -> str:
    """The driver's message, for a statement that touches no row."""
    text = str(_from_driver(error))
    for secret in sorted(filter(None, _secrets(output)), key=len, reverse=True):
        text = text.replace(secret, "***")
    text = re.sub(r"(?<=://)\S*@", "", text)
    return " ".join(text.split())[:400].rstrip(".") or kind_of(error)


def kind_of(error: BaseException) -> str:
    """The class and the number of the driver's error. Its message may quote a row."""
    cause = _from_driver(error)
    number = getattr(cause, "errno", None) or next(iter(cause.args), None)
    return type(cause).__name__ + (f" {number}" if isinstance(number, int) else "")


def _from_driver(error: BaseException) -> BaseException:
    """dlt wraps the driver's error, and so does SQLAlchemy, which adds the statement."""
    for attribute in ("dbapi_exception", "inner_exc", "orig"):
        if inner := getattr(error, attribute, None):
            return _from_driver(inner)
    is_wrapper = type(error).__module__.startswith("dlt.") and error.__cause__
    return _from_driver(error.__cause__) if is_wrapper and error.__cause__ else error


def _secrets(output: Output) -> Iterator[str]:
    """The credentials, whole and in their secret parts, in each way that they may be written."""
    prefix = variable_prefix(output)
    variables = {name: value for name, value in os.environ.items() if name.startswith(prefix)}
    given = [v for name, v in variables.items() if _SECRET_NAME.search(name.removeprefix(prefix))]
    for text in [output.credentials or "", *given]:
        is_path = text == output.credentials and not re.search("[@=?{]", text)
        named = dict(re.findall(r"(\w+)=([^&;]*)", text))
        with suppress(ValueError, TypeError):
            named |= json.loads(text)
        parts = [str(value) for name, value in named.items() if _SECRET_NAME.search(name)]
        for password in re.findall(r"://[^:/@]*:(.*)@", text):
            # What follows an unescaped @ in a password is taken for the host, and quoted as such.
            parts += [password, *re.split("[@/?#]", password)]
        for part in [*parts, "" if is_path else text]:
            plain = unquote(part)
            yield from (part, plain, unquote_plus(part), quote(plain, safe=""), quote_plus(plain))
