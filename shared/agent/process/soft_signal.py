"""Asking a job to leave, so that a program beneath a wrapper script hears of it too.

A process that handles the signal is trusted to tell its own children, who may be workers that it
needs in order to save. One that does not handle it tells nobody, and neither does a shell that
waits for a foreground command. There the signal is passed down to the programs that handle it.
Other processes are left alone: ending the `tee` of a pipeline would break the program before it.
"""

import contextlib
import os
import re
import signal
from collections.abc import Iterable

from . import processes

_SHELLS = {"sh", "bash", "dash", "ash", "busybox", "ksh", "ksh93", "mksh", "zsh", "csh", "tcsh"}
_MASK = re.compile(rb"^Sig(Blk|Ign|Cgt):\s+(\w+)$", re.MULTILINE)


class SoftSignal:
    """One signal's way through a job's processes."""

    def __init__(self, number: int) -> None:
        self._number = number
        self._seen: set[int] = set()
        self._handlers: set[int] = set()

    def send(self, main: int) -> None:
        self._deliver({main, *self._recipients([main])})

    def send_to_orphans(self, orphans: Iterable[int]) -> None:
        """For those whose parents ended without passing it on. None gets it twice."""
        self._deliver(self._recipients([pid for pid in orphans if pid not in self._seen]))

    def is_being_handled(self, roots: Iterable[int]) -> bool:
        """Whether a process that got the signal, and handles it, still runs beneath `roots`."""
        remaining = self._handlers.intersection(processes.with_descendants(roots))
        return any((status := processes.status_of(pid)) and not status.dead for pid in remaining)

    def _recipients(self, tops: list[int]) -> set[int]:
        """The handlers that nobody else will tell, and the processes between them and `tops`."""
        chosen: set[int] = set()
        waiting: list[tuple[int, tuple[int, ...]]] = [(pid, ()) for pid in tops]
        while waiting:
            pid, wrappers = waiting.pop()
            self._seen.add(pid)
            children = processes.children_of(pid)
            if _handles(pid, self._number):
                self._handlers.add(pid)
                chosen.update([*wrappers, pid])
                children = list(filter(_is_in_foreground, children)) if _is_shell(pid) else []
            waiting += [(child, (*wrappers, pid)) for child in children if child not in self._seen]
        return chosen

    def _deliver(self, pids: set[int]) -> None:
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, self._number)


def _masks(pid: int) -> dict[bytes, int]:
    found = _MASK.findall(processes.read_file(f"/proc/{pid}/status"))
    return {name: int(mask, 16) for name, mask in found}


def _handles(pid: int, number: int) -> bool:
    """By a handler, by a signalfd or by `sigwait`, during which the signal shows as unblocked."""
    masks = _masks(pid)
    if (masks.get(b"Cgt", 0) | masks.get(b"Blk", 0)) >> (number - 1) & 1:
        return True
    return b"sigtimedwait" in processes.read_file(f"/proc/{pid}/wchan")


def _is_shell(pid: int) -> bool:
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")) in _SHELLS
    except OSError:
        return False


def _is_in_foreground(pid: int) -> bool:
    """POSIX has a script's background commands ignore these two signals."""
    ignored = _masks(pid).get(b"Ign", 0)
    return not any(ignored >> (number - 1) & 1 for number in (signal.SIGINT, signal.SIGQUIT))
