"""What Open MPI and PVM each need: on every node, and on node 0 to run the job's program."""

import ipaddress
import os
import re
import shlex
import subprocess
from abc import ABC, abstractmethod
from pathlib import Path

from . import command
from .plan import NodeAddress, NodePlan

NODE_PREFIX = "kuntur-node"  # no real host must have such a name, or it would be taken for that
SHARING_NODES = "KUNTUR_SHARING_NODES"  # lists those that need a host name of their own
# PVM refuses 127.0.0.1, and so each node gets another address of the loopback network.
_PVM_LOOPBACK = ipaddress.IPv4Address("127.1.0.1")


class LaunchError(Exception):
    """The job's program could not be started on its nodes."""


class ParallelSystem(ABC):
    """Sets up a system that starts its own daemons on the nodes, such as Open MPI."""

    def __init__(self, plan: NodePlan, folder: Path) -> None:
        self._plan = plan
        self._folder = folder

    @abstractmethod
    def prepare(self) -> None:
        """Set up what the daemon that is started on this node will inherit."""

    @abstractmethod
    def leader_command(self, rsh: Path) -> list[str]:
        """The command to run on node 0. `rsh` knows each node by `NODE_PREFIX`."""

    def _write(self, name: str, lines: list[str]) -> str:
        path = self._folder / name
        path.write_bytes(os.fsencode("".join(f"{line}\n" for line in lines)))
        return str(path)


class OpenMPI(ParallelSystem):
    """Runs the job with mpirun, which starts node 0's processes through rsh like the others'."""

    def prepare(self) -> None:
        plan = self._plan
        folder = self._folder.resolve()  # its alias is closed to a renamed node's processes
        # mpirun hands on node 0's folder, arguments and OMPI_ variables; this restores the node's.
        rank = [
            f"cd {shlex.quote(os.getcwd())} || exit",
            f"export OMPI_MCA_btl_vader_backing_directory={shlex.quote(str(folder))}",
            f"exec {shlex.join(plan.argv)}",
        ]
        os.environ["KUNTUR_RANK_SCRIPT"] = os.path.realpath(self._write("rank", rank))
        rename = f'exec {shlex.join(command("rename", str(plan.node)))} "$@"'
        os.environ["KUNTUR_RENAME_SCRIPT"] = self._write("rename", [rename])
        os.environ["PATH"] = f"{os.environ.get('PATH', '')}:{os.path.dirname(plan.program)}"
        os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(plan.threads)
        os.environ["MKL_NUM_THREADS"] = str(plan.threads)

    def leader_command(self, rsh: Path) -> list[str]:
        plan = self._plan
        ranks = [max(1, peer.cores // plan.threads) for peer in plan.peers]
        hosts = [f"{NODE_PREFIX}{number} slots={count}" for number, count in enumerate(ranks)]
        is_5 = _has_prrte(plan.program)
        # Version 5 starts its daemons through PRRTE, which has settings of its own.
        runtime, option, agent = ("PRTE", "--prtemca", "ssh") if is_5 else ("OMPI", "--mca", "rsh")
        binding = "hwloc_default_binding_policy" if is_5 else "hwloc_base_binding_policy"
        os.environ.setdefault(f"{runtime}_MCA_{binding}", "none")
        if _is_loopback(plan.own):
            os.environ.setdefault("OMPI_MCA_btl_tcp_if_include", "lo")
            if not is_5:  # PRRTE's daemons refuse to use loopback
                os.environ.setdefault("OMPI_MCA_oob_tcp_if_include", "lo")
        if is_5:  # MPI_Init hangs if two of its daemons have one host name
            addresses = [peer.address for peer in plan.peers]
            sharing = (n for n, address in enumerate(addresses) if address in addresses[:n])
            os.environ[SHARING_NODES] = " ".join(map(str, sharing))
        fixed = {
            "plm": agent,
            f"plm_{agent}_agent": f"/bin/sh {rsh}",  # each daemon looks for its first word
            f"plm_{agent}_no_tree_spawn": "1",
            "prte_do_not_resolve" if is_5 else "if_base_do_not_resolve": "1",
        }
        not_here = ["--map-by", "slot:NOLOCAL"] if is_5 else ["--nolocal"]
        return [
            *(plan.program, "--allow-run-as-root", *not_here, "--wdir", "/"),
            *(word for name, value in fixed.items() for word in (option, name, value)),
            *("--hostfile", self._write("hosts", hosts), "-n", str(sum(ranks))),
            *("/bin/sh", "-c", '. "$KUNTUR_RANK_SCRIPT"'),
        ]


def _has_prrte(mpirun: str) -> bool:
    """Whether mpirun is of version 5 or later. A host may have both versions' daemons together."""
    printed = subprocess.run([mpirun, "--version"], capture_output=True, check=False).stdout
    return not re.search(rb"\) [1-4]\.", printed)


class PVM(ParallelSystem):
    """The program runs once, on node 0, and spawns its tasks in a machine of all the nodes.

    The daemons end with their nodes' jobs. `halt` would wait for one that has been lost.
    """

    def prepare(self) -> None:
        os.environ["PVM_TMP"] = str(self._folder)
        os.environ["PVM_ALLOW_ROOT"] = "1"
        os.environ["KUNTUR_PROGRAM_FOLDER"] = os.path.dirname(self._plan.argv[0])
        os.environ["KUNTUR_PVMD"] = os.path.join(os.path.dirname(self._plan.program), "pvmd")

    def leader_command(self, rsh: Path) -> list[str]:
        os.environ["PVM_RSH"] = str(rsh)
        addresses = [
            str(_PVM_LOOPBACK + number) if _is_loopback(peer) else peer.address
            for number, peer in enumerate(self._plan.peers)
        ]
        places = "wd=$_CONDOR_JOB_IWD ep=$_CONDOR_JOB_IWD:$KUNTUR_PROGRAM_FOLDER"
        # "$" lets a host have several daemons.
        hosts = [
            f"{'$' * (address in addresses[:number])}{address} lo={NODE_PREFIX}{number}"
            for number, address in enumerate(addresses)
        ]
        host_file = self._write("hosts", [f"{host} dx=$KUNTUR_PVMD {places}" for host in hosts])
        printed = self._start_machine(f"-n{addresses[0]}", host_file)
        if not re.search(rf"\b{len(hosts)} hosts?,", printed):
            raise LaunchError(f"PVM did not start on every node:\n{printed}{self._log()}")
        return self._plan.argv

    def _start_machine(self, *arguments: str) -> str:
        """Run PVM's console. Its daemon keeps stderr open, so that cannot be a pipe."""
        with (self._folder / "console").open("w+", errors="replace") as printed:
            subprocess.run(
                [self._plan.program, *arguments],
                input=b"conf\nquit\n",
                stdout=printed,
                stderr=printed,
                check=False,
            )
            printed.seek(0)
            return printed.read()

    def _log(self) -> str:
        return "".join(log.read_text(errors="replace") for log in self._folder.glob("pvml.*"))


def _is_loopback(peer: NodeAddress) -> bool:
    return ipaddress.IPv4Address(peer.address).is_loopback


SYSTEMS: dict[str, type[ParallelSystem]] = {"mpi": OpenMPI, "pvm": PVM}
