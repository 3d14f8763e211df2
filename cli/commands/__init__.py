"""The commands: one module each, holding a click command named `command`."""

import importlib
import keyword
import os

import click

# Commands that HTCondor lacks are reached through `kuntur` alone.
_KUNTUR_ONLY = frozenset(
    {
        "backup",
        "completion",
        "doctor",
        "down",
        "flock",
        "join",
        "man",
        "master",
        "metrics",
        "ps",
        "redis-cli",
        "renew",
        "rerun",
        "replay",
        "restore",
        "revoke",
        "set-aside",
        "setup",
        "stop",
        "token",
        "up",
        "usage",
        "watch",
        "web",
        "why",
    }
)


def command_names() -> list[str]:
    """What may follow `kuntur`."""
    modules = [file[:-3] for file in os.listdir(__path__[0]) if file.endswith(".py")]
    return sorted(_name_of(module) for module in modules if not module.startswith("_"))


def load_command(name: str) -> click.Command | None:
    """The command called `q`, `condor_q` or the like. No other one is imported."""
    module = name.removeprefix("condor_").replace("-", "_")
    if keyword.iskeyword(module):
        module += "_"
    if _name_of(module) not in command_names():
        return None
    command: click.Command = importlib.import_module(f".{module}", __name__).command
    return command


def program_name(name: str) -> str:
    """How the command is usually typed: `condor_q`, `classad_eval` or `kuntur up`."""
    if name in _KUNTUR_ONLY:
        return f"kuntur {name}"
    return name if name.startswith("classad_") else f"condor_{name}"


def _name_of(module: str) -> str:
    dashed = module.replace("_", "-")
    return dashed if dashed in _KUNTUR_ONLY else module.rstrip("_")
