"""Configuration: HTCondor's syntax and names, read into typed settings."""

from .config import Config, ConfigError
from .detected import pool_home
from .loading import config_from_text, load_config

__all__ = ["Config", "ConfigError", "config_from_text", "load_config", "pool_home"]
