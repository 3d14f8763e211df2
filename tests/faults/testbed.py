"""The pool under test, with disks that can be filled and a worker that can be cut off."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time

import psutil
from support.pool import Pool
from support.waiting import wait_until

from kuntur.deploy.home import Home
from kuntur.deploy.master.control import read_status
from kuntur.worker.sandbox import folder_name

from .relay import Relay

HOST = "faults.test"
WORKERS = ("worker1", "worker2", "worker3")
FAR_WORKER = "worker1"  # reaches the brokers through the relay
BROKEN_WORKER = "worker4"  # its scratch disk shows free space, but takes no file
CPUS = 6

_ROOMY = "8g"


def now():
    """The clock that jobs read in /proc/uptime."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def machine(worker):
    return f"{worker}.{HOST}"


def signal_each(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def family(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [process, *process.children(recursive=True)]
    return []


class Disk:
    def __init__(self, path, files=10**6):
        self.path = path
        path.mkdir(parents=True)
        options = f"size={_ROOMY},nr_inodes={files}"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", path], check=True)

    def fill(self):
        """Shrinking it first spares the memory. That fails if it has grown meanwhile."""
        while self._resize(shutil.disk_usage(self.path).used + 2**20):
            pass
        self.top_up()

    def top_up(self):
        with contextlib.suppress(OSError), open(self.path / "filler", "ab", buffering=0) as filler:
            while filler.write(bytes(2**16)):
                pass

    def free(self):
        (self.path / "filler").unlink(missing_ok=True)
        assert not self._resize(_ROOMY)

    def _resize(self, size):
        command = ["mount", "-o", f"remount,size={size}", self.path]
        return subprocess.run(command, capture_output=True).returncode


class Testbed:
    def __init__(self, folder, patience):
        self.patience = patience
        self.disks = {name: Disk(folder / name) for name in ("submit", "queue", "home")}
        for worker in WORKERS:
            self.disks[worker] = Disk(folder / "execute" / folder_name(machine(worker)))
        Disk(folder / "execute" / folder_name(machine(BROKEN_WORKER)), files=1)
        self.spool = folder / "queue" / "spool"
        settings = [
            f"FULL_HOSTNAME = {HOST}",
            f"SPOOL = {self.spool}",
            f"EXECUTE = {folder / 'execute'}",
            "JOB_LEASE_MARGIN = 3",
            "MAX_SHADOW_EXCEPTIONS = 3",
            "SET_ASIDE_TIME = 5",  # some faults wait for a job on the worker that another has hurt
            "MASTER_BACKOFF_CEILING = 2",
            "NOT_RESPONDING_TIMEOUT = 12",
            "MAX_DEFAULT_LOG = 1000000000",
        ]
        self.pool = Pool(folder, settings, workers=len(WORKERS) + 1, cpus=CPUS)
        self.home = Home(self.pool.home)
        self.home.create()
        (folder / "queue" / "redis").mkdir()
        self.home.redis.symlink_to(folder / "queue" / "redis")
        self.relay = Relay()

    def start(self):
        """Each start brings new ports, so the far worker is pointed at the relay each time.

        Returns what `kuntur up` said.
        """
        said = self.pool.start().stderr
        path = self.home.credentials(f"machine.{machine(FAR_WORKER)}")

        def relayed(url):
            return f"{url[1]}:{self.relay.forward_to(url[2], int(url[3]))}"

        path.write_text(
            re.sub(r"((amqp|redis)://[^@]+@127\.0\.0\.1):(\d+)", relayed, path.read_text())
        )
        startd = self.process(f"startd {FAR_WORKER}")
        signal_each([startd], signal.SIGTERM)
        self.await_successor(f"startd {FAR_WORKER}", startd)
        return said

    def wait(self, condition, what):
        return wait_until(condition, what, self.patience)

    def insist(self, *command):
        """Run a command until it works, as a user does while the pool is in trouble."""

        def works():
            result = self.pool.run(*command, check=False, timeout=self.patience)
            return result if result.returncode == 0 else time.sleep(0.5)

        return self.wait(works, " ".join(map(str, command))).stdout

    def process(self, name):
        """`name` is like "redis", "startd worker1", "agent shadow" or "agent worker1"."""
        return self.wait(lambda: self._find(name), f"{name} to be ready")

    def await_successor(self, name, process):
        self.wait(lambda: self._find(name) not in (None, process), f"a new {name}")

    def agents(self):
        """By the last part of their folders' names."""
        found = {}
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.NoSuchProcess):
                words = " ".join(process.cmdline()).split()
                if words[:1] == ["condor_agent"] and process.ppid() in self._reapers():
                    found[words[-1]] = process
        return found

    def services(self):
        status = read_status(self.home)
        running = {entry.label: entry.process for entry in status.entries if entry.ready}
        return {"master": status.master, **running}

    def rabbitmqctl(self, *arguments):
        """The broker's own environment names its node, its cookie and its name server."""
        wanted = ("HOME", "PATH", "LANG", "ERL_EPMD_", "ERL_AFLAGS", "RABBITMQ_NODENAME")
        known = self.process("rabbitmq").environ()
        environment = {name: value for name, value in known.items() if name.startswith(wanted)}
        server = json.loads(self.home.plan.read_text())[0][1][0]
        command = [os.path.join(os.path.dirname(server), "rabbitmqctl"), *arguments]
        return subprocess.check_output(command, env=environment, cwd=self.home.rabbitmq, text=True)

    def _reapers(self):
        return 1, read_status(self.home).master.pid

    def _find(self, name):
        kind, _, whose = name.partition(" ")
        label = f"startd.{machine(whose)}" if whose.startswith("worker") else whose or kind
        if kind == "agent":
            return self.agents().get(label)
        known = self.services().get(label)
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(known.pid) if known and known.is_alive else None
