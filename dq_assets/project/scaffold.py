"""The part of the API that writes projects and schemas. It is slow to import."""

from dq_assets.scaffold.export import create_table, json_schema
from dq_assets.scaffold.init import init
from dq_assets.scaffold.schemas import infer_schema

__all__ = ["create_table", "infer_schema", "init", "json_schema"]
