"""A power cut: every process stops at once, and what was not flushed is lost, torn or zeros."""

import contextlib
import os
import signal
import subprocess
import uuid

import psutil

from .testbed import family, signal_each

# The start of a commit, as Redis writes one.
_UNFINISHED = b"*1\r\n$5\r\nMULTI\r\n*4\r\n$4\r\nHSET\r\n$4\r\ntorn\r\n$1\r\na\r\n$1\r\nb\r\n"


def kill_everything():
    """The suite has a PID namespace to itself, so whatever it did not start is the pool's."""
    stopped = set()
    while running := set(psutil.process_iter()) - {psutil.Process(1), *_own()} - stopped:
        signal_each(running, signal.SIGSTOP)
        stopped |= running
    signal_each(stopped, signal.SIGKILL)
    psutil.wait_procs(stopped)


def _own():
    return family(psutil.Process())


def change_boot_id(folder):
    path = folder / f"boot-{uuid.uuid4()}"
    path.write_text(f"{uuid.uuid4()}\n")
    subprocess.run(["mount", "--bind", path, "/proc/sys/kernel/random/boot_id"], check=True)


class Unflushed:
    """The files that nobody flushes. What they hold when this is made counts as on the disk."""

    def __init__(self, bed, work):
        self._bed = bed
        appended = [
            *work.folder.glob("*.log"),
            *bed.spool.glob("queue-replay.*.new"),
            *bed.home.path.glob("run/agents/*/*.agent"),
        ]
        self._sizes = {path: path.stat().st_size for path in appended}
        self._witness = bed.spool / "queue-position.json"
        self._note = self._witness.read_bytes()

    def lose(self, dice):
        for path, flushed in self._sizes.items():
            with contextlib.suppress(FileNotFoundError):
                size = path.stat().st_size
                os.truncate(path, dice.randint(min(flushed, size), size))
                if dice.random() < 0.5:  # its size reached the disk before its data
                    os.truncate(path, size)
        self._witness.write_bytes(dice.choice([self._note, self._witness.read_bytes()]))
        # Redis flushes each write before it answers, so only one that is under way can be torn.
        files = self._bed.home.redis.glob("appendonlydir/*.incr.aof")
        with max(files, key=lambda path: int(path.name.split(".")[2])).open("ab") as file:
            torn = _UNFINISHED[: dice.randint(1, len(_UNFINISHED))]
            zeros = bytes(dice.randint(1, 8192))
            file.write(dice.choice([torn, zeros, torn + zeros]))
