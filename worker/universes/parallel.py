"""The parallel universe: tells a gang's nodes of each other, and launches MPI and PVM programs."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable
from pathlib import Path

import psutil
from msgspec.structs import astuple

from ...shared.agent.types import Launch
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.setting import Setting
from ...shared.config.settings import pool, starter
from ...shared.config.settings import universes as settings
from ...shared.job import gangs
from ...shared.job.arguments import job_environment
from ...shared.job.job_files import OWN_PREFIX
from ...shared.protocol.reports import NodeContact
from ..probes.programs import ProbeError, find_program
from . import launcher
from .launcher.plan import PLAN_FILE, NodeAddress, NodePlan
from .wrapper import PlacedJob, UniverseWrapper, launch_error


def own_host(config: Config) -> str:
    """The host name or address at which a gang's other nodes reach this machine."""
    default = config[pool.FULL_HOSTNAME] if config[starter.SHARED_POOL] else "127.0.0.1"
    return config[settings.PARALLEL_ADDRESS] or default


def node_variables(run: PlacedJob) -> dict[str, str]:
    if not run.peers:
        return {}
    return {
        "_CONDOR_PROCNO": str(run.job.integer(gangs.NODE)),
        "_CONDOR_NPROCS": str(run.job.integer(gangs.NODES)),
        "KUNTUR_LEADER_ADDRESS": run.peers[0].address,
        "KUNTUR_LEADER_PORT": str(run.peers[0].port),
    }


class Launched(UniverseWrapper):
    """Runs an MPI or PVM job: a launcher starts on every node, and node 0's runs the program."""

    def __init__(self, name: str, setting: Setting[str], *daemons: str) -> None:
        """One of the system's `daemons` lies beside the program that the setting names."""
        self._name = name
        self._setting = setting
        self._daemons = daemons
        self._program: str | None = None

    def handles(self, job: ClassAd) -> bool:
        return gangs.is_parallel(job) and job.string(gangs.LAUNCHER) == self._name

    async def probe(self, config: Config) -> dict[str, object]:
        self._program = None
        if not (program := find_program(config, self._setting)):
            return {}
        found = [
            name for name in self._daemons if os.access(Path(program).with_name(name), os.X_OK)
        ]
        if found == ["prted"] and not _has_network():
            raise ProbeError(
                "Open MPI 5 cannot start its daemons on a host with no network but loopback, "
                "so this machine takes no MPI jobs. When it has one, run condor_reconfig."
            )
        if not found:
            raise ProbeError(
                f"{program} has no {' or '.join(self._daemons)} beside it, so this machine takes "
                f"no {self._name.upper()} jobs. Name another with {self._setting.name}."
            )
        self._program = program
        return {gangs.LAUNCHERS[self._name]: True}

    def wrap(self, launch: Launch, run: PlacedJob, config: Config) -> Launch:
        if not (self._program and run.contact):
            raise launch_error(f"The machine has no {self._name.upper()}")
        folder = f"{run.scratch}/{OWN_PREFIX}gang"
        threads = job_environment(run.job).get("OMP_NUM_THREADS", "")
        plan = NodePlan(
            system=self._name,
            program=self._program,
            argv=list(launch.argv),
            threads=max(1, int(threads)) if threads.isdecimal() else 1,
            node=run.job.integer(gangs.NODE),
            secret=run.job.string(gangs.SECRET),
            own=NodeAddress(*astuple(run.contact)),
            peers=[NodeAddress(*astuple(peer)) for peer in run.peers],
        )
        return launch._replace(
            argv=launcher.command("node", folder),
            folders=[*launch.folders, folder],
            files=[*launch.files, (f"{folder}/{PLAN_FILE}", plan.to_bytes())],
        )


def _has_network() -> bool:
    others = (addresses for name, addresses in psutil.net_if_addrs().items() if name != "lo")
    return any(address.family == socket.AF_INET for addresses in others for address in addresses)


_REPEAT_SECONDS = 2


class Barrier:
    """One node's wait for the others. The schedd opens it, and tells it their addresses."""

    def __init__(self) -> None:
        self.own: NodeContact | None = None
        self.peers: list[NodeContact] = []
        self._is_waiting = False
        self._opened = asyncio.Event()

    @property
    def contact(self) -> NodeContact | None:
        """For reports, which ask the schedd to open the barrier for as long as they have one."""
        return self.own if self._is_waiting else None

    async def wait(self, host: str, cores: int, report: Callable[[], None]) -> None:
        """Keeps a port free meanwhile, for the job to listen on. May raise OSError."""
        with socket.socket() as placeholder:
            placeholder.bind((await asyncio.to_thread(socket.gethostbyname, host), 0))
            address, port = placeholder.getsockname()
            self.own, self._is_waiting = NodeContact(address, port, cores), True
            try:
                while not self._opened.is_set():
                    report()
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._opened.wait(), _REPEAT_SECONDS)
            finally:
                self._is_waiting = False

    def open(self, peers: list[NodeContact]) -> None:
        self.peers = peers
        self._opened.set()
