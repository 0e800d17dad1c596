"""The parts of JSON Schema that inference and export share."""

import orjson

DRAFT = "https://json-schema.org/draft/2020-12/schema"


def schema_text(schema: object) -> str:
    """Formats a schema as indented JSON, with its decimals exact."""
    return orjson.dumps(
        schema, lambda number: orjson.Fragment(f"{number:f}"), orjson.OPT_INDENT_2
    ).decode()
