"""The part of the API that writes projects and schemas. It is slow to import."""

from dq_assets.config.loader import file_of
from dq_assets.outputs.dbt import dbt_sources
from dq_assets.outputs.pandera_model import pandera_model
from dq_assets.outputs.schema_export import create_table, json_schema
from dq_assets.outputs.schemas import schema_text
from dq_assets.scaffold.databases.update import update
from dq_assets.scaffold.files.feeds import add_feed
from dq_assets.scaffold.files.inference import Inferred, infer, parse_settings, project_zone
from dq_assets.scaffold.init import init

__all__ = [
    "Inferred",
    "add_feed",
    "create_table",
    "dbt_sources",
    "file_of",
    "infer",
    "init",
    "json_schema",
    "pandera_model",
    "parse_settings",
    "project_zone",
    "schema_text",
    "update",
]
