"""`kuntur workers add slurm` and `resume`: checks and stores a source, and ends its pause."""

import ipaddress
import socket
from collections.abc import Sequence

import msgspec

from ....shared.client.text import printable
from ...home import Home, PoolError, Say
from ...personal.lifecycle import PoolPlan
from ..control import add_source, await_sources
from ..records import read_source_records
from . import slurm
from .source import PAUSE_FILE
from .system import BatchOptions

_CHOSEN = ("cpus", "max_allocations", "time", "idle", "arguments", "environment")


def add_slurm_source(home: Home, options: BatchOptions, say: Say) -> tuple[str, bool]:
    """Return the source's name, and whether it is new. A repeated command adds no second one."""
    for word in slurm.check_arguments(options.arguments):
        say(f"Warning: {printable(word)} has no effect: Kuntur sets that option of sbatch itself.")
    for each in read_source_records(home).values():
        if not each.removed and all(each.options.get(k) == getattr(options, k) for k in _CHOSEN):
            return each.name, False
    cluster = slurm.Slurm(options)
    nodes = cluster.nodes()
    check_reachable(home, [address for address, _ in nodes])
    memory, options.gpus = slurm.requested_size(options)
    options.memory = memory or max((size for _, size in nodes), default=0)
    refusal = cluster.try_options()
    name = add_source(home, "slurm", "slurm", msgspec.to_builtins(options), say)
    if refusal:  # a partition or an account may yet be opened
        say(f"Warning: Slurm would refuse such an allocation now: {printable(refusal)}")
        say(f"If that is a mistake, run `kuntur workers remove {name}` and add it again.")
    await_sources(home, [name], say)
    return name, True


def resume_source(home: Home, name: str) -> bool:
    """Return whether it was paused."""
    try:
        (home.sources / name / PAUSE_FILE).unlink()
    except FileNotFoundError:
        return False
    return True


def check_reachable(home: Home, nodes: Sequence[str]) -> None:
    listen = PoolPlan.read(home).listen
    if (not listen or listen.is_loopback) and (far := [n for n in nodes if not _is_this_host(n)]):
        raise PoolError(
            f"The pool listens only on loopback, so Slurm's nodes, such as {printable(far[0])}, "
            "could not reach it. Run `kuntur down`, then `kuntur up --listen ADDRESS` with a name "
            "or address by which they know this host."
        )


def _is_this_host(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address.partition(".")[0] in ("localhost", socket.gethostname().partition(".")[0])
