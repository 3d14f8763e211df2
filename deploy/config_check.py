"""Checks a configuration as each daemon would read it, before any of them is given it."""

from collections.abc import Callable

from ..scheduler.negotiator.policy import NegotiatorPolicy
from ..scheduler.schedd.options import ScheddOptions
from ..shared.config import Config
from ..worker.startd.resources.machine_ad import check_policy


def check_config(load: Callable[[str], Config]) -> Config:
    """Raise for the first mistake. `load` reads it for a subsystem. Returns the master's."""
    configs = {name: load(name) for name in ("MASTER", "SCHEDD", "SHADOW", "NEGOTIATOR", "STARTD")}
    for config in configs.values():
        config.check()
    ScheddOptions.read(configs["SCHEDD"])
    NegotiatorPolicy.read(configs["NEGOTIATOR"])
    check_policy(configs["STARTD"])
    return configs["MASTER"]
