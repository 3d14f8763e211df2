"""Finding the program that a universe runs its jobs with."""

import os
import shutil

from ...shared.config import Config
from ...shared.config.setting import Setting
from ..probes.running import ProbeError


def find_program(config: Config, setting: Setting[str]) -> str | None:
    """None if the machine simply has none. One that was named and is missing is an error."""
    if program := shutil.which(config[setting]):
        return os.path.abspath(program)
    if config.is_set(setting):
        raise ProbeError(f"{setting.name} is `{config[setting]}`, which is not a program")
    return None
