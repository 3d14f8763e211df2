"""A real Slurm cluster on loopback, whose nodes are all this host. It needs root."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from .needs import check_programs, check_root
from .waiting import wait_until

_SETTINGS = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={port}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=300
GresTypes=gpu
MaxArraySize=10001
MessageTimeout=5
ReturnToService=2
SchedulerParameters=batch_sched_delay=0,sched_min_interval=2000,sched_interval=1
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP
"""
_NODE = (
    "NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={port} CPUs={cpus} "
    "RealMemory={memory} Gres=gpu:2\n"
)
_GPUS = "Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n"  # Slurm only needs devices that exist


class SlurmCluster:
    """`with SlurmCluster() as slurm:`, then run Slurm's commands with `slurm.env` added."""

    def __init__(self, nodes=2, cpus=4):
        self._nodes, self._cpus = [f"node{number}" for number in range(nodes)], cpus

    def __enter__(self):
        check_root()
        check_programs("munged", "slurmctld", "slurmd", "sbatch")
        with ExitStack() as self._stack:
            # A socket's path is short, and munged wants every folder above it open to all.
            self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
            self.folder.chmod(0o755)
            self.env = {"SLURM_CONF": str(self.folder / "slurm.conf")}
            self._write_files()
            files = (f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed"))
            self._start("munged", "-F", "--force", f"--socket={self.folder}/munge.socket", *files)
            wait_until((self.folder / "munge.socket").exists, "munged")
            self.controller = self._start("slurmctld", "-D")
            for node in self._nodes:
                self._start("slurmd", "-D", "-N", node)
            idle = ("sinfo", "-h", "-t", "idle", "-o", "%D")
            wait_until(lambda: self.run(*idle, check=False) == f"{len(self._nodes)}\n", "the nodes")
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        with self._stack:
            self.cancel_all()

    def run(self, *command, check=True):
        done = subprocess.run(
            list(map(str, command)), env=os.environ | self.env, capture_output=True, text=True
        )
        assert not check or done.returncode == 0, f"{command}: {done.stderr}"
        return done.stdout

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        """The ids of the jobs in these states, oldest first."""
        return sorted(self.run("squeue", "-h", "-t", states, "-o", "%A").split(), key=int)

    def cancel_all(self):
        self.run("scancel", "--user=root")
        wait_until(lambda: not self.jobs(), "Slurm's jobs to end")

    def _write_files(self):
        with ExitStack() as trials:
            listen = (socket.create_server(("127.0.0.1", 0)) for _ in range(len(self._nodes) + 1))
            first, *ports = (trials.enter_context(each).getsockname()[1] for each in listen)
        text = _SETTINGS.format(folder=self.folder, port=first)
        for name, port in zip(self._nodes, ports, strict=True):
            text += _NODE.format(name=name, port=port, cpus=self._cpus, memory=self._cpus * 1024)
        (self.folder / "slurm.conf").write_text(text)
        (self.folder / "gres.conf").write_text(_GPUS)
        (self.folder / "state").mkdir()
        (self.folder / "munge.key").touch(0o600)
        (self.folder / "munge.key").write_bytes(os.urandom(128))

    def _start(self, program, *arguments):
        path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
        with open(self.folder / f"{program}.log", "a") as log:
            process = subprocess.Popen(
                [path, *arguments], env=os.environ | self.env, stdout=log, stderr=log
            )
        self._stack.callback(process.wait)
        self._stack.callback(process.terminate)
        return process
