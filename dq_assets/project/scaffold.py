"""The part of the API that needs no project yet. It is slow to import."""

from dq_assets.scaffold.init import init
from dq_assets.scaffold.schemas import infer_schema

__all__ = ["infer_schema", "init"]
