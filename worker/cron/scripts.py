"""The scripts that the configuration lists."""

from pathlib import Path
from typing import NamedTuple

from ...shared.config import Config
from ...shared.config.config import ConfigError
from ...shared.config.settings import cron as settings


class Script(NamedTuple):
    name: str
    argv: list[str]
    env: dict[str, str]
    cwd: Path | None
    mode: str
    period: int
    prefix: str
    slots: list[int]
    kill: bool
    hang_up: bool  # on reconfig
    rerun: bool  # on reconfig


def read_scripts(config: Config) -> dict[str, Script]:
    return {name.upper(): _script(config, name) for name in config[settings.JOBLIST]}


def _script(config: Config, name: str) -> Script:
    def lacking(setting: str) -> ConfigError:
        problem = f"{settings.JOBLIST.name} lists {name}, which needs STARTD_CRON_{name}_{setting}"
        return ConfigError(problem, config.source(settings.JOBLIST.name))

    executable = config[settings.EXECUTABLE.member(name)]
    mode, period = config[settings.MODE.member(name)], config[settings.PERIOD.member(name)]
    if executable is None:
        raise lacking("EXECUTABLE")
    if mode == "Periodic" and not period:
        raise lacking("PERIOD")
    return Script(
        name=name,
        argv=[str(executable), *config[settings.ARGS.member(name)]],
        env=config[settings.ENV.member(name)],
        cwd=config[settings.CWD.member(name)],
        mode=mode,
        period=period,
        prefix=config[settings.PREFIX.member(name)],
        slots=config[settings.SLOTS.member(name)],
        kill=config[settings.KILL.member(name)],
        hang_up=config[settings.RECONFIG.member(name)],
        rerun=config[settings.RECONFIG_RERUN.member(name)],
    )
