"""Everything that `kuntur up` checks, finds and writes before it starts a master."""

import os
from collections.abc import Callable, Iterator

from ...shared.config import Config, config_from_text
from ...shared.config.settings import master as master_settings
from ...shared.config.settings import pool as settings
from ...shared.errors import KunturError
from .accounts import MACHINE, NEGOTIATOR, SUBMIT, check_name, daemons_of
from .choices import Choices, config_text, read_config_text
from .home import Home, PoolError, write_private
from .plan import Plan
from .programs import find_programs


def prepare(
    home: Home, earlier: Choices, asked: Choices, say: Callable[[str], None]
) -> tuple[Plan, Config]:
    """If this fails, the pool's configuration is what it was."""
    choices = earlier.updated(asked)
    if choices.config and os.path.realpath(choices.config) == os.path.realpath(home.config):
        raise PoolError(f"--config cannot name {home.config}, which `kuntur up` writes.")
    host = config_from_text()
    old_text = read_config_text(home)
    sizes = host[settings.DETECTED_CPUS], host[settings.DETECTED_MEMORY]
    write_private(home.config, config_text(choices, *sizes, old_text))
    try:
        config = home.load_config()
        for warning in _warnings(home, config, earlier, asked):
            say(f"Warning: {warning}")
        plan = _plan(config, choices, say)
        make_folders(config)
    except (KunturError, OSError):
        write_private(home.config, old_text)
        raise
    choices._replace(
        schedd=choices.schedd or plan.schedds[0], redis_from_conda=plan.programs.redis_from_conda
    ).write(home)
    return plan, config


def _plan(config: Config, choices: Choices, say: Callable[[str], None]) -> Plan:
    for setting in (settings.FULL_HOSTNAME, settings.SCHEDD_NAME):
        check_name(config[setting], f"{config.source(setting.name)}: {setting.name}")
    schedd = config[settings.SCHEDD_NAME]
    machines = choices.machines(config[settings.FULL_HOSTNAME])
    roles = [(SUBMIT, schedd), (NEGOTIATOR, ""), *((MACHINE, machine) for machine in machines)]
    daemons = [daemon for role in roles for daemon in daemons_of(*role)]
    source = config[master_settings.BROKER_SOURCE]
    programs = find_programs(source, bool(choices.redis_from_conda), say)
    return Plan(programs, machines, [schedd], daemons)


def make_folders(config: Config) -> None:
    for setting in (settings.LOG, settings.SPOOL, settings.EXECUTE, settings.RUN):
        folder = config[setting]
        if not folder.is_absolute():
            raise PoolError(
                f"{config.source(setting.name)}: {setting.name} is {folder}, which is not an "
                "absolute path, so the daemons and the commands would not agree on it"
            )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def _warnings(home: Home, config: Config, earlier: Choices, asked: Choices) -> Iterator[str]:
    yield from config.warnings
    for flag, name, value in (("cpus", "NUM_CPUS", asked.cpus), ("memory", "MEMORY", asked.memory)):
        if value and config.lookup(name) != str(value):
            yield f"{config.source(name)}: {name} overrides --{flag}"
    if earlier.schedd not in (None, config[settings.SCHEDD_NAME]):
        yield f"jobs that were queued under SCHEDD_NAME = {earlier.schedd} are kept, but not run"
    named = os.environ.get("CONDOR_CONFIG")
    if named and os.path.realpath(named) != os.path.realpath(home.config):
        yield f"CONDOR_CONFIG makes commands read {named}, but this pool reads {home.config}"
