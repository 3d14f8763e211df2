"""Carries a submit host's configuration to a laptop, whose commands then go by it."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from ..macros import Location
from .config import Config
from .detected import DETECTED
from .loading import overrides_in
from .table import ENVIRONMENT, ConfigTable

# Facts that only such a configuration has: the interpreter of the host's Kuntur, such as "3.12".
HOST_PYTHON = "HOST_PYTHON"
HOST_PYTHON_VERSION = "HOST_PYTHON_VERSION"
PYTHON_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"

_VARIABLE = re.compile(r"\$ENV\((\w+)")


def exported_config(config: Config) -> dict[str, Any]:
    """This host's settings and facts, and those of its variables that the settings name."""
    table = config.table
    facts = {name: str(detect(table)) for name, detect in DETECTED.items()}
    facts |= {HOST_PYTHON: sys.executable, HOST_PYTHON_VERSION: PYTHON_VERSION}
    named = {name for each in table for name in _VARIABLE.findall(each.value)}
    return {
        "files": config.files,
        "facts": facts | table.facts,
        "variables": {name: os.environ[name] for name in named & os.environ.keys()},
        "definitions": [[each.name, each.value, *(each.location or ENVIRONMENT)] for each in table],
    }


def imported_config(
    exported: Mapping[str, Any], host: str, subsystem: str, environ: Mapping[str, str]
) -> Config:
    """The host's settings, under the _CONDOR_ variables of `environ`.

    They can name no other variable of this computer, and no file is read for them.
    """
    table = ConfigTable(subsystem, exported["variables"])
    table.facts = exported["facts"] | table.facts
    for name, value, file, line in exported["definitions"]:
        table.define(name, value, Location(f"{host}:{file}", line))
    for name, value in overrides_in(environ).items():
        table.define(name, value, ENVIRONMENT)
    return Config(table, [f"{host}:{file}" for file in exported["files"]], host=host)
