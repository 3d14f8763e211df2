"""What a startd would refuse in a configuration, beyond the kinds of its values."""

from ...shared.config import Config
from ..cron.scripts import read_scripts
from .machine_ad import owners_attributes


def check_policy(config: Config) -> None:
    owners_attributes(config)
    read_scripts(config)
