"""Finding, measuring and signalling the processes of a job, through /proc.

Every process of a job carries the job's tag as its soft limit on file locks. Linux has ignored that
limit since 2.4, yet it passes through fork, exec and setsid, and takes no privilege to read. A
tag's upper half is the family: the same for all the jobs of an agent and of its successors.
"""

import contextlib
import os
import re
import resource
import signal
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

RLIMIT_LOCKS = 10
FAMILY_SHIFT = 32

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_SIZE = re.compile(rb"^(\w+):\s+(\d+) kB$", re.MULTILINE)
_TAG = re.compile(rb"^Max file locks +(\d+)", re.MULTILINE)
_KERNEL_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_KILLING_SECONDS = 5
_PAGE_BYTES = 4096
_SHELLS = {"sh", "bash", "dash", "ash", "busybox", "ksh", "ksh93", "mksh", "zsh", "csh", "tcsh"}
_MASK = re.compile(rb"^Sig(Blk|Ign|Cgt):\s+(\w+)$", re.MULTILINE)


class ProcessStatus(NamedTuple):
    """What /proc/PID/stat says of a process."""

    dead: bool
    stopped: bool
    parent: int
    session: int
    user_cpu: float  # with that of the children it has waited for
    system_cpu: float
    threads: int


def check_tagging() -> None:
    if resource.getrlimit(RLIMIT_LOCKS)[1] != resource.RLIM_INFINITY:
        raise OSError("jobs cannot be tracked unless `ulimit -Hx` (file locks) is unlimited")


def tag_of(pid: int) -> int:
    """A process's tag. Negative if it has none, or is another user's."""
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except PermissionError:  # it asks for the same real user id, which a machine's agent lacks
        found = _may_signal(pid) and _TAG.search(read_file(f"/proc/{pid}/limits"))
        return int(found[1]) if found else -1
    except OSError:
        return -1


def status_of(pid: int) -> ProcessStatus | None:
    # The program's name comes first, and may itself hold spaces and brackets.
    fields = read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields:
        return None
    user, system, children_user, children_system = map(int, fields[11:15])
    return ProcessStatus(
        dead=fields[0] in (b"Z", b"X") and int(fields[17]) <= 1,  # other threads may live on
        stopped=fields[0] == b"T",
        parent=int(fields[1]),
        session=int(fields[3]),
        user_cpu=(user + children_user) / _TICKS_PER_SECOND,
        system_cpu=(system + children_system) / _TICKS_PER_SECOND,
        threads=int(fields[17]),
    )


def read_sizes(path: str) -> dict[bytes, int]:
    """The lines of a file in /proc that give KiB."""
    return {name: int(size) for name, size in _SIZE.findall(read_file(path))}


def bytes_written(pid: int) -> int:
    """The bytes that a process has written, with those of the children that it has waited for."""
    found = re.search(rb"wchar: (\d+)", read_file(f"/proc/{pid}/io"))
    return int(found[1]) if found else 0


def make_nice(pids: Iterable[int], niceness: int) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):  # it has gone, or is nicer already
            for thread in map(int, os.listdir(f"/proc/{pid}/task")):
                if os.getpriority(os.PRIO_PROCESS, thread) < niceness:
                    os.setpriority(os.PRIO_PROCESS, thread, niceness)


class AdoptedChildren:
    """Lists the orphans that this process has adopted, perhaps among other children of its own.

    Linux hands orphans to the first thread, while jobs are started by the others.
    """

    def __init__(self) -> None:
        pid = os.getpid()
        path = f"/proc/{pid}/task/{pid}/children"
        self._list = os.open(path, os.O_RDONLY) if _KERNEL_LISTS_CHILDREN else None

    def adopted(self) -> list[int]:
        """Raises OSError if it cannot tell: an empty list means that ended jobs left nothing."""
        if self._list is None:
            return children_of(os.getpid())
        listed = b""
        while more := os.pread(self._list, _PAGE_BYTES, len(listed)):
            listed += more
        return list(map(int, listed.split()))


def with_descendants(roots: Iterable[int]) -> list[int]:
    found = list(roots)
    for pid in found:
        found += children_of(pid)
    return found


def signal_all(pids: Iterable[int], number: int) -> None:
    """Signal these processes of a job, and their groups, which catches any that they just forked.

    A job has a session to itself, so its groups hold nobody else's processes.
    """
    groups = set()
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            groups.add(os.getpgid(pid))
            os.kill(pid, number)
    for group in groups - {os.getpgrp()}:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def kill_family(family: int) -> None:
    """Search the whole machine for the jobs of an agent that died, and kill them."""
    _kill_where(lambda pid: tag_of(pid) >> FAMILY_SHIFT == family)


def kill_account() -> None:
    """Kill this user's other processes, however they came to be."""
    owner = b"\nUid:\t%d\t" % os.geteuid()
    _kill_where(lambda pid: _may_signal(pid) and owner in read_file(f"/proc/{pid}/status"))


def _may_signal(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _kill_where(is_wanted: Callable[[int], bool]) -> None:
    deadline = time.monotonic() + _KILLING_SECONDS
    # A process that outlasts the deadline is stuck in the kernel, and dies as it comes out.
    while time.monotonic() < deadline:
        wanted = list(filter(is_wanted, _all_pids()))
        alive = [pid for pid in wanted if (status := status_of(pid)) and not status.dead]
        signal_all(with_descendants(wanted), signal.SIGKILL)
        if not alive:
            return
        time.sleep(0.01)


def children_of(pid: int) -> list[int]:
    if not _KERNEL_LISTS_CHILDREN:
        return [each for each in _all_pids() if (seen := status_of(each)) and seen.parent == pid]
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    lists = (read_file(f"/proc/{pid}/task/{thread}/children") for thread in threads)
    return [int(child) for listed in lists for child in listed.split()]


def thread_has_children() -> bool:
    """Whether a process that this thread started has yet to be reaped, if the kernel says."""
    return bool(read_file("/proc/thread-self/children"))


def _all_pids() -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if pid != os.getpid()]


def read_file(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:  # it has gone, is another's, or there is no descriptor to spare just now
        return b""


class SoftSignal:
    """Delivers a job's kill signal so that a program beneath a wrapper script gets it too.

    A process that handles the signal is trusted to tell its own children, who may be workers that
    it needs in order to save. One that does not handle it tells nobody, and neither does a shell
    that waits for a foreground command. There the signal is passed down to the programs that handle
    it. Other processes are left alone: ending the `tee` of a pipeline would break the program
    before it.
    """

    def __init__(self, number: int) -> None:
        self._number = number
        self._seen: set[int] = set()
        self._handlers: set[int] = set()

    def send(self, main: int) -> None:
        self._deliver([main, *self._recipients([main])])

    def send_to_orphans(self, orphans: Iterable[int]) -> None:
        """Signal those whose parents ended without passing it on. None gets it twice."""
        self._deliver(self._recipients([pid for pid in orphans if pid not in self._seen]))

    def is_being_handled(self, roots: Iterable[int]) -> bool:
        """Whether a process that got the signal, and handles it, still runs beneath `roots`."""
        remaining = self._handlers.intersection(with_descendants(roots))
        return any((status := status_of(pid)) and not status.dead for pid in remaining)

    def _recipients(self, tops: list[int]) -> list[int]:
        """The handlers that nobody else will tell, and the processes between them and `tops`."""
        chosen: list[int] = []
        waiting: list[tuple[int, tuple[int, ...]]] = [(pid, ()) for pid in tops]
        while waiting:
            pid, wrappers = waiting.pop()
            self._seen.add(pid)
            children = children_of(pid)
            if _handles(pid, self._number):
                self._handlers.add(pid)
                chosen += [*wrappers, pid]
                children = list(filter(_is_in_foreground, children)) if _is_shell(pid) else []
            waiting += [(child, (*wrappers, pid)) for child in children if child not in self._seen]
        return chosen

    def _deliver(self, pids: list[int]) -> None:
        """Parents come first, or a shell would see its child end and run its next command."""
        for pid in dict.fromkeys(pids):
            with contextlib.suppress(OSError):
                os.kill(pid, self._number)


def _masks(pid: int) -> dict[bytes, int]:
    found = _MASK.findall(read_file(f"/proc/{pid}/status"))
    return {name: int(mask, 16) for name, mask in found}


def _handles(pid: int, number: int) -> bool:
    """Whether a process has a handler, a signalfd or a `sigwait`, which shows as unblocked."""
    masks = _masks(pid)
    if (masks.get(b"Cgt", 0) | masks.get(b"Blk", 0)) >> (number - 1) & 1:
        return True
    return b"sigtimedwait" in read_file(f"/proc/{pid}/wchan")


def _is_shell(pid: int) -> bool:
    try:
        return os.path.basename(os.readlink(f"/proc/{pid}/exe")) in _SHELLS
    except OSError:
        return False


def _is_in_foreground(pid: int) -> bool:
    """Tells by SIGINT and SIGQUIT, which POSIX has a script's background commands ignore."""
    ignored = _masks(pid).get(b"Ign", 0)
    return not any(ignored >> (number - 1) & 1 for number in (signal.SIGINT, signal.SIGQUIT))
