"""The table of all commands, and `kuntur`, the command that holds them.

A command's module is imported only when that command is run or described.
"""

import importlib

import click

from ..shared.version import VERSION

# Each name leads to MODULE.FUNCTION in `commands`, or to MODULE if the function is `command`.
# These are also programs of their own, listed under [project.scripts] in pyproject.toml.
_HTCONDOR_COMMANDS = {
    "chirp": "chirp",
    "classad_eval": "classad_eval",
    "config_val": "config_val",
    "continue": "job_actions.continue_",
    "dagman": "dag.dagman",
    "drain": "machines.drain",
    "history": "history",
    "hold": "job_actions.hold",
    "htcondor": "htcondor",
    "off": "daemons.off",
    "on": "daemons.on",
    "prio": "job_edits.prio",
    "q": "q",
    "qedit": "job_edits.qedit",
    "reconfig": "daemons.reconfig",
    "release": "job_actions.release",
    "reschedule": "reschedule",
    "restart": "daemons.restart",
    "rm": "job_actions.rm",
    "run": "run",
    "ssh_to_job": "ssh_to_job",
    "status": "status",
    "submit": "submit",
    "submit_dag": "dag.submit_dag",
    "submit_dagman": "dag.submit_dag",
    "suspend": "job_actions.suspend",
    "tail": "tail",
    "transfer_data": "transfer_data",
    "userlog": "userlog",
    "userprio": "userprio",
    "vacate": "machines.vacate",
    "vacate_job": "job_actions.vacate_job",
    "version": "version",
    "wait": "wait",
    "watch_q": "watch_q",
    "who": "who",
}
# Commands that HTCondor lacks are reached through `kuntur` alone.
_KUNTUR_COMMANDS = {
    "backup": "backup.backup",
    "completion": "completion",
    "doctor": "inspection.doctor",
    "down": "personal_pool.down",
    "flock": "flock",
    "join": "shared_pool.join",
    "man": "man",
    "master": "shared_pool.master",
    "metrics": "web.metrics",
    "ps": "inspection.ps",
    "redis-cli": "inspection.redis_cli",
    "relay": "relay",
    "renew": "shared_pool.renew",
    "replay": "replay",
    "rerun": "rerun",
    "restore": "backup.restore",
    "results": "results",
    "revoke": "shared_pool.revoke",
    "saved-results": "saved_results",
    "set-aside": "machines.set_aside",
    "setup": "shared_pool.setup",
    "stop": "shared_pool.stop",
    "token": "shared_pool.token",
    "up": "personal_pool.up",
    "usage": "usage",
    "watch": "watch",
    "web": "web",
    "why": "why",
    "workers": "workers",
}
# The modules whose commands work on this computer's own pool or files, and so only on Linux.
_NOT_FOR_LAPTOPS = {
    *("backup", "daemons", "flock", "inspection", "personal_pool", "replay", "shared_pool"),
    *("who", "workers"),
}


def command_names() -> list[str]:
    """What may follow `kuntur`."""
    return sorted([*_HTCONDOR_COMMANDS, *_KUNTUR_COMMANDS])


def load_command(name: str) -> click.Command | None:
    """Import the command called `q`, `condor_q` or the like. Dashes and underscores are alike."""
    name = name.removeprefix("condor_").replace("-", "_")
    place = _HTCONDOR_COMMANDS.get(name) or _KUNTUR_COMMANDS.get(name.replace("_", "-"))
    if place is None:
        return None
    module_name, _, function = place.partition(".")
    if module_name in _NOT_FOR_LAPTOPS:
        from .laptop import is_laptop, stand_in

        if is_laptop():
            typed = name if name in _HTCONDOR_COMMANDS else name.replace("_", "-")
            return stand_in(program_name(typed))
    module = importlib.import_module(f".commands.{module_name}", __package__)
    command: click.Command = getattr(module, function or "command")
    return command


def program_name(name: str) -> str:
    """How the command is usually typed: `condor_q`, `classad_eval` or `kuntur up`."""
    if name in _KUNTUR_COMMANDS:
        return f"kuntur {name}"
    return name if name in ("classad_eval", "htcondor") else f"condor_{name}"


class _LazyGroup(click.Group):
    """A click group whose members come from the tables above."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return command_names()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return load_command(cmd_name)


@click.command(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "-help", "--help"]})
@click.version_option(VERSION, "--version", "-version", message="kuntur %(version)s")
def kuntur() -> None:
    """Run batch jobs with HTCondor's commands and files.

    `kuntur up` starts a personal pool. Each condor_x is also `kuntur x`, and `kuntur man x` shows
    its manual.
    """
