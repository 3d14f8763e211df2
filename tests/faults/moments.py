"""When to strike. Each calls `strike` at its moment, and says whether it caught that moment."""

import contextlib
import os
import signal
import time

from .relay import DOWN, UP
from .testbed import FAR_WORKER, machine, signal_each
from .workload import Plan

URGENT = "priority = 10"

_PIECES = 400
_BIG_BYTES = 14 * 2**20
# Further in than a machine may have under way, so some chunks have been answered by then.
_STALL_OFFSET = 11 * 2**20
_GLANCE_SECONDS = 0.001


def on(worker):
    return f'requirements = Machine == "{machine(worker)}"'


def at_any_time(scene, strike):
    strike(lambda: None)
    return True


def during_a_submit(scene, strike):
    caught = []

    def once_connected(process):
        while process.poll() is None and not _has_socket(process.pid):
            time.sleep(_GLANCE_SECONDS)
        time.sleep(scene.dice.uniform(0, 0.05))
        caught.append(process.poll() is None)
        strike(lambda: None)

    scene.work.submit(scene.work.mixture(20, scene.dice), meanwhile=once_connected)
    return caught[0]


def during_a_transfer(scene, strike):
    """The relay holds back a large file's middle, and counts how often earlier chunks go by."""
    bed, work, dice = scene.bed, scene.work, scene.dice
    direction = dice.choice([UP, DOWN])
    content = dice.randbytes(_BIG_BYTES)
    *earlier, middle = (content[at : at + 16] for at in range(1000, _STALL_OFFSET + 1001, 2**20))
    name = f"big{scene.number}"
    (work.inputs / name).write_bytes(content)
    for marker in earlier:
        bed.relay.count(direction, marker)
    stalled = bed.relay.stall_at(direction, middle)
    batch = work.submit([Plan(name)], on(FAR_WORKER), URGENT)
    bed.wait(stalled.is_set, f"the middle of {name} to go {direction}")
    before = {marker: bed.relay.sightings[direction, marker] for marker in earlier}
    strike(bed.relay.heal)
    bed.wait((work.folder / "out" / f"{batch.key()}.result").exists, f"{name} to come back")
    bed.relay.forget_markers()
    must_resume = direction == UP or not scene.fault.restarts_inputs
    # Answers come in any order, so any one chunk may rightly be sent again.
    if must_resume and all(bed.relay.sightings[direction, each] > before[each] for each in earlier):
        scene.complain(f"the transfer of {name} ({direction}) began again instead of resuming")
    return True


def during_a_commit(scene, strike):
    """The commit begins by making a folder. Its agent is paused from then until the strike."""
    bed, work = scene.bed, scene.work
    agent = bed.process("agent shadow")
    batch = work.submit([Plan(pieces=_PIECES)], URGENT)
    folder = work.folder / f"pieces-{batch.key()}"
    deadline = time.monotonic() + bed.patience
    while not folder.exists():
        assert time.monotonic() < deadline, f"{batch.key()} is never committed"
        time.sleep(_GLANCE_SECONDS)
    signal_each([agent], signal.SIGSTOP)
    caught = len(os.listdir(folder)) < _PIECES
    is_victim = scene.fault.victim == "agent shadow"
    strike(lambda: None if is_victim else signal_each([agent], signal.SIGCONT))
    return caught


def _has_socket(pid):
    with contextlib.suppress(OSError):
        folder = f"/proc/{pid}/fd"
        return any(os.readlink(f"{folder}/{n}").startswith("socket:") for n in os.listdir(folder))
    return False
