"""Turns pydantic's validation errors into messages with a line, a cause and a remedy."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from dq_assets.config.document import Document, Location
from dq_assets.config.spec import ProjectSpec
from dq_assets.errors import ConfigError

_MAX_ERRORS_SHOWN = 10


def parse_project(document: Document) -> ProjectSpec:
    try:
        return ProjectSpec.model_validate(document.data)
    except ValidationError as error:
        # A misspelt key is reported as unknown and as missing. Only the former helps.
        errors = error.errors(include_input=False)
        misspelt = {e["loc"][:-1] for e in errors if e["type"] == "extra_forbidden"}
        errors = [e for e in errors if e["type"] != "missing" or e["loc"][:-1] not in misspelt]
        *earlier, last = [_explain(document, details) for details in errors[:_MAX_ERRORS_SHOWN]]
        raise ConfigError("\n".join([*map(str, earlier), last.cause]), last.remedy) from None


def suggest_name(word: str, known: Iterable[str]) -> str:
    """Returns the remedy for a name that is not among `known`."""
    known = list(known)
    if close := get_close_matches(word, known, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Use one of: {', '.join(known[:20])}." if known else "Declare it first."


def _explain(document: Document, details: ErrorDetails) -> ConfigError:
    location = details["loc"]
    path = ".".join(map(str, location))
    inside = ".".join(map(str, location[:-1])) or "the file"
    match details["type"]:
        case "extra_forbidden":
            cause = f"{inside} has an unknown key {location[-1]!r}."
            remedy = suggest_name(str(location[-1]), _keys_at(location[:-1]))
        case "missing":
            cause, remedy = f"{inside} has no {location[-1]!r}.", "Add that key."
        case "model_type" | "dict_type":
            cause = f"{path or 'the file'} should hold keys with values."
            remedy = "Write `key: value` lines, indented under it."
        case _:
            problem = details["msg"].removeprefix("Value error, ").removeprefix("Input ")
            cause, remedy = f"{path}: {problem[0].lower()}{problem[1:]}.", "Change that value."
    return document.mistake(location, cause, remedy)


def _keys_at(location: Location) -> list[str]:
    """Returns the keys that `dq.yaml` allows at `location`."""
    model: type[BaseModel] = ProjectSpec
    steps = iter(location)
    for step in steps:
        annotation = model.model_fields[str(step)].annotation
        candidates = (annotation, *get_args(annotation))
        model = next(c for c in candidates if isinstance(c, type) and issubclass(c, BaseModel))
        if get_origin(annotation) is dict:
            next(steps)  # the user's own name for a source or element
    return [field.alias or name for name, field in model.model_fields.items()]
