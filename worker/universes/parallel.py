"""A gang's nodes: what each is told of the others, and the launcher of MPI and PVM programs."""

import os
import socket
from pathlib import Path

import psutil
from msgspec.structs import astuple

from ...shared.agent.types import Launch
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.setting import Setting
from ...shared.config.settings import containment, pool
from ...shared.config.settings import parallel as settings
from ...shared.job import gangs
from ...shared.job.environment import job_environment
from ...shared.job.hold_codes import HoldCode
from ...shared.job.terms import CannotStartError
from ...shared.transfer.job_files import OWN_PREFIX
from ..probes.running import ProbeError
from . import launcher
from .launcher.plan import PLAN_FILE, Peer, Plan
from .programs import find_program
from .universe import Run, Universe


def own_host(config: Config) -> str:
    default = config[pool.FULL_HOSTNAME] if config[containment.SHARED_POOL] else "127.0.0.1"
    return config[settings.PARALLEL_ADDRESS] or default


def node_variables(run: Run) -> dict[str, str]:
    if not run.peers:
        return {}
    return {
        "_CONDOR_PROCNO": str(run.job.integer(gangs.NODE)),
        "_CONDOR_NPROCS": str(run.job.integer(gangs.NODES)),
        "KUNTUR_LEADER_ADDRESS": run.peers[0].address,
        "KUNTUR_LEADER_PORT": str(run.peers[0].port),
    }


class Launched(Universe):
    """Programs that a system of their own starts from node 0, by what it takes for rsh."""

    def __init__(self, name: str, setting: Setting[str], *daemons: str) -> None:
        """One of the system's `daemons` lies beside the program that the setting names."""
        self._name = name
        self._setting = setting
        self._daemons = daemons
        self._program: str | None = None

    def takes(self, job: ClassAd) -> bool:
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

    def wrap(self, launch: Launch, run: Run, config: Config) -> Launch:
        if not (self._program and run.contact):
            reason = f"The machine has no {self._name.upper()}"
            raise CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, reason)
        folder = f"{run.scratch}/{OWN_PREFIX}gang"
        threads = job_environment(run.job).get("OMP_NUM_THREADS", "")
        plan = Plan(
            system=self._name,
            program=self._program,
            argv=list(launch.argv),
            threads=max(1, int(threads)) if threads.isdecimal() else 1,
            node=run.job.integer(gangs.NODE),
            secret=run.job.string(gangs.SECRET),
            own=Peer(*astuple(run.contact)),
            peers=[Peer(*astuple(peer)) for peer in run.peers],
        )
        return launch._replace(
            argv=launcher.command("node", folder),
            folders=[*launch.folders, folder],
            files=[*launch.files, (f"{folder}/{PLAN_FILE}", plan.to_bytes())],
        )


def _has_network() -> bool:
    others = (some for name, some in psutil.net_if_addrs().items() if name != "lo")
    return any(address.family == socket.AF_INET for some in others for address in some)


def launched_universes() -> list[Universe]:
    open_mpi = Launched("mpi", settings.MPIRUN, "orted", "prted")  # of versions 4 and 5
    return [open_mpi, Launched("pvm", settings.PVM, "pvmd")]
