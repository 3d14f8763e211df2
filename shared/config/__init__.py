"""Configuration: reads files in HTCondor's syntax, and gives their settings as typed values.

`settings` declares every setting. `loading` reads the files into a `table`, which falls back on
`detected` facts and then on the defaults. `config` converts and checks the values.
`site_policy` reads the settings that keep users and jobs out.
`exchange` carries a submit host's configuration to a laptop.
"""

from .config import Config, ConfigError
from .detected import pool_home
from .loading import config_from_text, load_config

__all__ = ["Config", "ConfigError", "config_from_text", "load_config", "pool_home"]
