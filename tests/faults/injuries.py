"""What can be done to the pool. Each calls `struck` once it has taken hold, and then mends it."""

import contextlib
import os
import resource
import signal
import time
from functools import partial

import psutil

from . import odd_jobs, power
from .moments import URGENT
from .testbed import BROKEN_WORKER, FAR_WORKER, family, machine, signal_each
from .workload import Plan

_SHORT_LEASE_SECONDS = 6
_DESCRIPTORS_OF_A_JOB = 12  # a job that inherits a lower limit cannot even start its shell


def kill(scene, struck):
    signal_each(scene.victims, signal.SIGKILL)
    struck()
    scene.bed.await_successor(scene.fault.victim, scene.victims[0])


def kill_master(scene, struck):
    signal_each(scene.victims, signal.SIGKILL)
    struck()
    scene.linger()
    scene.bed.start()


def freeze(scene, struck):
    signal_each(scene.victims, signal.SIGSTOP)
    struck()
    scene.linger()
    signal_each(scene.victims, signal.SIGCONT)


def hang(scene, struck):
    """Frozen for good: the master has to notice."""
    signal_each(scene.victims, signal.SIGSTOP)
    struck()
    scene.bed.await_successor(scene.fault.victim, scene.victims[0])


def starve(scene, struck):
    """It may keep the descriptors that it has, but gets no more."""
    process = scene.victims[0]
    with contextlib.suppress(psutil.NoSuchProcess):
        soft, hard = process.rlimit(resource.RLIMIT_NOFILE)
        few = _DESCRIPTORS_OF_A_JOB if scene.fault.victim.startswith("agent worker") else 3
        process.rlimit(resource.RLIMIT_NOFILE, (few, hard))
        struck()
        scene.linger()
        process.rlimit(resource.RLIMIT_NOFILE, (soft, hard))


def kill_worker(scene, struck):
    """As in a power cut, none of its processes sees another die."""
    bed, worker = scene.bed, scene.fault.victim
    startd, agent = bed.process(f"startd {worker}"), bed.process(f"agent {worker}")
    signal_each([startd, agent], signal.SIGSTOP)
    jobs = family(agent)[1:]
    signal_each(jobs, signal.SIGSTOP)
    signal_each([startd, agent, *jobs], signal.SIGKILL)
    for job in jobs:  # whatever they forked meanwhile
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
    struck()
    bed.await_successor(f"startd {worker}", startd)


def cut_off(scene, struck):
    _cut(scene)
    struck()
    scene.linger()
    scene.bed.relay.heal()


def cut_off_past_the_lease(scene, struck):
    """One job has a short lease, and must move. The worker's other jobs must stay."""
    bed, work, gate = scene.bed, scene.work, f"lease{scene.number}"
    with work.gate(gate):
        # Another fault may make so short a lease run out too early.
        while work.runs_of(batch := _start_with_a_short_lease(scene, gate)) > 1:
            pass
        _cut(scene)
        struck()
        bed.wait(lambda: work.runs_of(batch) > 1, "the job with a short lease to move")
        bed.relay.heal()


def _start_with_a_short_lease(scene, gate):
    bed, work = scene.bed, scene.work
    first_there = f'(NumJobStarts == 0) == (Machine == "{machine(FAR_WORKER)}")'
    batch = work.submit(
        [Plan(stream=True, gate=gate)],
        f'requirements = {first_there} && Machine != "{machine(BROKEN_WORKER)}"',
        f"+JobLeaseDuration = {_SHORT_LEASE_SECONDS}",
        URGENT,
    )
    batch.may_rerun = True
    bed.wait(lambda: work.runs_of(batch), "the job with a short lease to start")
    starts = ("condor_q", batch.cluster, "-af", "NumJobStarts")
    bed.wait(lambda: int(bed.insist(*starts)), "the schedd to hear of its start")
    return batch


def fill(scene, struck):
    disk = scene.bed.disks[scene.fault.victim]
    disk.fill()
    struck()
    scene.linger(disk.top_up)
    disk.free()


def fill_home(scene, struck):
    """Redis's files and SPOOL lie on a disk of their own here, which is filled too."""
    bed = scene.bed
    disks = [bed.disks["home"], bed.disks["queue"]]
    redis = bed.process("redis")
    for disk in disks:
        disk.fill()
    for log in bed.home.path.glob("log/*.log"):  # its last block would take a few more lines
        with contextlib.suppress(OSError), log.open("ab", buffering=0) as file:
            file.write(b"\n" * (-log.stat().st_size % resource.getpagesize()))
    struck()
    signal_each([redis], signal.SIGKILL)  # it would stop by itself, but perhaps not yet
    for _ in range(2):
        scene.linger(lambda: [disk.top_up() for disk in disks])
    for disk in disks:
        disk.free()
    bed.await_successor("redis", redis)


def cut_power(scene, struck):
    bed = scene.bed
    unflushed = power.Unflushed(bed, scene.work)
    scene.work.submit(scene.work.mixture(20, scene.dice))
    scene.linger()
    power.kill_everything()
    struck()
    unflushed.lose(scene.dice)
    power.change_boot_id(bed.pool.folder)
    if "lost" in (said := bed.start()):
        scene.complain(f"acknowledged changes were lost: {said}")


def submit(scene, struck):
    """The jobs stay in the queue through later faults, if they do not end."""
    struck()
    run = partial(scene.bed.pool.run, check=False, timeout=scene.bed.patience)
    for command, text in odd_jobs.commands(scene.work.folder, scene.dice):
        if "Traceback" in (complaint := run(*command, input=text).stderr):
            scene.complain(complaint)
    scene.bed.insist("condor_q")


def raise_alarm(scene, struck):
    bed = scene.bed
    bed.rabbitmqctl("set_vm_memory_high_watermark", "absolute", "1MB")
    # Not from its log, which RabbitMQ gives up once the disk has been full.
    bed.wait(lambda: "memory" in bed.rabbitmqctl("eval", "rabbit_alarm:get_alarms()."), "an alarm")
    struck()
    scene.linger()
    bed.rabbitmqctl("set_vm_memory_high_watermark", "0.4")


def remove_many(scene, struck):
    bed, count = scene.bed, scene.options.remove
    cluster = scene.work.submit_text(f"requirements = false\nlog = removed.log\nqueue {count}")
    scene.removed[cluster] = count
    struck()
    while bed.insist("condor_q", cluster, "-limit", 1, "-af", "ProcId"):
        bed.pool.run("condor_rm", cluster, check=False, timeout=bed.patience)
        time.sleep(0.2)


def _cut(scene):
    relay = scene.bed.relay
    if protocols := scene.dice.choice([(), ("amqp", "redis"), ("amqp",), ("redis",)]):
        relay.sever(*protocols)
    else:
        relay.stall()
