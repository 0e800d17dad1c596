"""From `dq.yaml` to the model. Every mistake is reported with file, line, cause and remedy."""

from dq_assets.config.loader import Config, find_file, load_config, salvage_config

__all__ = ["Config", "find_file", "load_config", "salvage_config"]
