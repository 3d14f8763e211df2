"""What a pool with an empty queue must no longer have."""

import contextlib
import os

import psutil

from .testbed import BROKEN_WORKER, CPUS, WORKERS, family, machine


def of_idle_pool(bed):
    yield from _slots(bed)
    yield from _files(bed)
    for pattern in ("queue:*:job:*", "queue:*:cluster*", "queue:*:staged"):
        keys = bed.insist("kuntur", "redis-cli", "KEYS", pattern).split()
        yield from (f"Redis still has {key}" for key in keys)
    expected = {process.pid for process in bed.agents().values()}
    for name, service in bed.services().items():
        has_helpers = name == "rabbitmq"
        expected |= (
            {p.pid for p in family(psutil.Process(service.pid))} if has_helpers else {service.pid}
        )
    yield from _processes(expected)


def of_stopped_pool(bed):
    yield from _files(bed)
    yield from _processes()


def _processes(expected=()):
    """The suite has a PID namespace to itself, so any other process is the pool's."""
    for process in psutil.process_iter():
        if process.pid not in (1, os.getpid(), *expected):
            with contextlib.suppress(psutil.NoSuchProcess):
                yield f"process {process.pid} is left: {process.name()} {process.cmdline()}"


def _slots(bed):
    slots = sorted(bed.insist("condor_status", "-af", "Machine", "State", "Cpus").splitlines())
    if slots != [f"{machine(worker)} Unclaimed {CPUS}" for worker in (*WORKERS, BROKEN_WORKER)]:
        yield f"the slots are not all free: {slots}"


def _files(bed):
    left = [*bed.disks["submit"].path.rglob(".kuntur-*"), *bed.spool.glob("landing/*")]
    for worker in WORKERS:
        left += bed.disks[worker].path.iterdir()
    yield from (f"{path} is left" for path in left if path.name != "input-cache")
