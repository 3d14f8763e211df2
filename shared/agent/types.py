"""The values that daemons and agents send each other.

They are tuples and are read by position, so a change of fields needs a new `wire.GREETING`.
"""

import stat
import time
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

from ..errors import KunturError

Step = Literal["prepare", "cwd", "stdin", "stdout", "stderr", "exec"]


def boot_time() -> float:
    """The clock of leases: it never jumps, and it runs on while the machine sleeps."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class AgentError(KunturError, OSError):
    """The agent could not be started, or died during the call: no fault of the file or the job."""


class SpawnError(OSError):
    """A job could not start. It holds nothing in the agent, so there is nothing to forget."""

    step: Step

    @classmethod
    def at(cls, step: Step, number: int | None, text: str | None, path: str | None) -> Self:
        error = cls(number, text, path)
        error.step = step
        return error


class FileInfo(NamedTuple):
    """A file's name, type, size and modification time."""

    name: str  # from `list_tree`: relative to the folder that was listed
    st_mode: int
    size: int
    mtime_ns: int

    @property
    def kind(self) -> Literal["file", "folder", "link", "other"]:
        if stat.S_ISREG(self.st_mode):
            return "file"
        if stat.S_ISDIR(self.st_mode):
            return "folder"
        return "link" if stat.S_ISLNK(self.st_mode) else "other"

    @property
    def mode(self) -> int:
        """The permission bits."""
        return stat.S_IMODE(self.st_mode)


# Marks the empty entries of a job's own folder on which the host's entries are mounted.
MOUNT_POINT_MODE = 0o1700


class Isolation(NamedTuple):
    """The private mounts that a job gets. With them comes its own System V IPC and POSIX queues."""

    # A folder of the host, and the one that takes its place. An empty name asks for a new tmpfs.
    replaced: Sequence[tuple[str, str]] = ()
    hidden: Sequence[str] = ()  # folders that seem empty and read-only
    # What these paths lead through at the top of a replaced folder stays in sight.
    needed: Sequence[str] = ()
    named: Sequence[str] = ()  # the same, but only if the job's user owns it


# A process that joins a job is not charged to the job while it holds no more. Its children are.
JOINED_ALLOWANCE_KIB = 64 * 1024


class Launch(NamedTuple):
    """A job to start. Relative paths are taken from `cwd`; PATH is not searched."""

    key: str  # names the job in later calls
    argv: Sequence[str]
    env: dict[str, str]
    cwd: str
    stdin: str = "/dev/null"
    stdout: str = "/dev/null"
    stderr: str = "/dev/null"
    append: bool = False  # keep what stdout and stderr hold already
    core_bytes: int | None = None  # None: the agent's own limit; negative: no limit
    lease: float | None = None  # the `boot_time` at which the job is killed; None: never
    note: bytes = b""  # handed back by `Agent.jobs`
    # Made first, in this order: folders for the user alone, then small files as (path, content).
    folders: Sequence[str] = ()
    files: Sequence[tuple[str, bytes]] = ()
    # Checked by sampling; 0 is no limit. Past the first two it is killed, past the third made nice.
    max_memory_kib: int = 0
    max_threads: int = 0
    max_cpus: int = 0
    # Descriptors of cgroups' member lists, in pairs: one to start the job in, then the agent's own.
    cgroups: Sequence[int] = ()
    stack_bytes: int | None = None  # like `core_bytes`
    umask: int = 0o022  # the job's, and for a missing stdout or stderr and its folders
    # For stdout and stderr, as (absolute path, backup): see `Agent.begin_output`.
    earlier_copies: Sequence[tuple[str, str]] = ()
    isolation: Isolation | None = None
    oom_score_adj: int = 200  # above the agent's, so that the kernel kills the job first
    shell_prefix: Sequence[str] = ()  # before a command, to run it in the job's wrapper and image
    # Files of which `Agent.run` says whether they have changed since this `Baseline`.
    inputs: Sequence[str] = ()
    inputs_since: tuple[float, str] = (0.0, "")


class JobUsage(NamedTuple):
    """What all of a job's processes, past and present, have used."""

    seconds: float = 0.0
    user_cpu: float = 0.0
    system_cpu: float = 0.0
    peak_memory_kib: int = 0
    processes: int = 0
    held_memory_kib: int = 0  # just now, without cached files
    quiet_seconds: float = 0.0  # since it last used the CPU or wrote anything


class JobExit(NamedTuple):
    """How a job ended, once all its processes are gone. Unless lost, it has a code or a signal."""

    code: int | None = None
    signal: int | None = None
    core_dumped: bool = False
    lease_expired: bool = False  # the agent killed it for that reason
    lost: bool = False  # its agent died, and what was left of the job was killed
    usage: JobUsage = JobUsage()
    # What it was seen to have, if the agent killed it for passing that limit.
    excess_memory_kib: int = 0
    excess_threads: int = 0


class AgentJob(NamedTuple):
    """A job, running or ended, that an agent still has a record of."""

    key: str
    note: bytes
    pid: int  # 0 if it is still starting
    lease: float | None
    suspended: bool
    exit: JobExit | None


def job_exit_from_plain(plain: Any) -> JobExit:
    code, signal, core_dumped, lease_expired, lost, usage, *excesses = plain
    return JobExit(code, signal, core_dumped, lease_expired, lost, JobUsage(*usage), *excesses)


class FileContent(NamedTuple):
    """A regular file, as it was at one moment."""

    info: FileInfo
    version: str
    ctime_ns: int
    data: bytes | None  # None: it is too large, or was changing


class NewFile(NamedTuple):
    """A file to write."""

    path: str
    mode: int
    data: bytes | None  # None: a folder
    mtime_ns: int = 0  # for `write_each`; 0 is now
    link: str = ""  # for `fill_folder`: it is a link with this text


class StatRequest(NamedTuple):
    """The arguments of `Agent.stat`."""

    path: str
    beneath: str | None = None
    follow_links: bool = True
