"""From `dq.yaml` to the model. Every mistake is reported with file, line, cause and remedy."""

from dq_assets.config.loader import find_file, load_config, salvage_config
from dq_assets.config.settings import Config

__all__ = ["Config", "find_file", "load_config", "salvage_config"]
