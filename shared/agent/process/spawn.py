"""Starting a job's first process, or a later one. Any step may hang on a file system."""

import contextlib
import errno
import os
import resource
import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ...system.file_changes import Baseline
from ..open_files import closing
from ..types import Isolation, Launch, SpawnError, Step, boot_time
from .event_loop import result_or_error
from .files import OWN_UMASK, open_now, open_output, overwrite
from .inheritance import Inheritance, open_oom_score
from .libc import CAN_SPAWN_INTO_CGROUP, posix_spawn
from .namespaces import MountPlan, Mounts, Namespaces, plan_mounts
from .output_backups import back_up_in_place
from .processes import RLIMIT_LOCKS

# Appending lets stdout and stderr share a file.
_WRITING = os.O_WRONLY | os.O_APPEND

_namespaces: Namespaces | None = None


class PreparedJob(NamedTuple):
    """A process whose files are ready and open, so that starting it is unlikely to hang."""

    launch: Launch
    tag: int
    program: str
    folder: int
    streams: tuple[int, ...]
    mounts: MountPlan | Mounts | None  # those to make, or those of the job that it joins
    opened: Sequence[int] = ()  # to close once it has started
    changed_inputs: Sequence[tuple[str, float]] = ()  # with their modification times
    cgroup_folder: int | None = None  # if it can be started there while the agent stays out


class SpawnedJob(NamedTuple):
    """A job's first process, and the mounts that must stay open while it runs."""

    pid: int
    mounts: Mounts | None  # for the receiver to close
    time: float  # a `boot_time`


def set_up() -> None:
    """Open what a spawn needs of /proc/self, which closes to an agent that changes its user."""
    global _namespaces
    with contextlib.suppress(OSError):
        _namespaces = Namespaces()
    open_oom_score()


def prepare(launch: Launch, tag: int) -> PreparedJob:
    """Make and open a job's files, or raise SpawnError. `start_each` must follow."""
    opened = list(launch.cgroups)
    writing = _WRITING if launch.append else _WRITING | os.O_TRUNC
    wanted: list[tuple[Step, str, int]] = [
        ("stdin", launch.stdin, os.O_RDONLY),
        ("stdout", launch.stdout, writing),
        ("stderr", launch.stderr, writing),
    ]
    step: Step = "prepare"
    path = os.devnull
    try:
        opened.append(null := os.open(path, os.O_RDWR))
        for path in launch.folders:
            if not os.access(f"{path}/", os.F_OK):
                os.makedirs(path, 0o700, exist_ok=True)
        for name, content in launch.files:
            overwrite(path := _absolute(launch.cwd, name), content)
        step, path = "cwd", launch.cwd
        opened.append(folder := os.open(f"{path}/.", os.O_PATH))
        streams = [null] * 3
        for number, (step, name, flags) in enumerate(wanted):  # noqa: B007
            if name != os.devnull:
                streams[number] = _open_standard(launch, path := _absolute(launch.cwd, name), flags)
                opened.append(streams[number])
        step, path = "exec", _absolute(launch.cwd, launch.argv[0])
        _prefetch(path)
        plan = plan_mounts(Isolation(*launch.isolation)) if launch.isolation else None
        changed = list(Baseline(*launch.inputs_since).changed_files(launch.inputs))
        if (cgroup := _open_cgroup_folder(launch.cgroups)) is not None:
            opened.append(cgroup)
        return PreparedJob(launch, tag, path, folder, tuple(streams), plan, opened, changed, cgroup)
    except BaseException as error:
        _close_all(opened)
        raise _as_spawn_error(error, step, path) from None


def start_each(
    jobs: Sequence[PreparedJob],
    on_pid: Callable[[int], None],
    on_result: Callable[[tuple[PreparedJob, Any]], None],
) -> None:
    """Start jobs one after another, which costs less than starting each alone.

    `on_pid` gets a pid at once. `on_result` gets a job with its `SpawnedJob` or OSError once the
    agent has left its cgroups, where a freeze or a kill would catch it. Both run in this thread.
    """
    with Inheritance() as inheritance:
        for job, following in zip(jobs, [*jobs[1:], None], strict=True):
            result = result_or_error(partial(_start_first, job, inheritance, on_pid))
            # Mounts are made outside, or their memory would be charged to a job's cgroup.
            if following is None or following.mounts or following.cgroup_folder is not None:
                inheritance.leave_cgroups()
            else:
                with contextlib.suppress(SpawnError):  # its own start raises it again
                    inheritance.enter_cgroups(following.launch.cgroups)
            on_result((job, result))
    # Closing waits for a file server, and so is done without the lock.
    for job in jobs:
        _close_all(job.opened)


def join(
    launch: Launch, tag: int, mounts: Mounts | None, on_pid: Callable[[int], None]
) -> tuple[int, int]:
    """Start a process in a running job. Returns its pid, and a socket to its standard files."""
    with contextlib.ExitStack() as opened:
        opened.callback(_close_all, launch.cgroups)
        ours, theirs = map(opened.enter_context, socket.socketpair())
        folder = opened.enter_context(closing(os.open(f"{launch.cwd}/.", os.O_PATH)))
        _prefetch(program := launch.argv[0])
        process = PreparedJob(launch, tag, program, folder, (theirs.fileno(),) * 3, mounts)
        with Inheritance() as inheritance:
            on_pid(pid := _start(process, inheritance).pid)
        return pid, ours.detach()


def _as_spawn_error(error: BaseException, step: Step, path: str) -> BaseException:
    if isinstance(error, ValueError):  # such as a NUL in an argument
        return SpawnError.at(step, errno.EINVAL, str(error), path)
    if isinstance(error, OSError) and not isinstance(error, SpawnError):
        return SpawnError.at(step, error.errno, error.strerror, path)
    return error


def _open_standard(launch: Launch, path: str, flags: int) -> int:
    if flags == os.O_RDONLY:
        return open_now(path, flags)
    if not launch.append and (backup := dict(launch.earlier_copies).get(path)):
        back_up_in_place(path, backup)
    return open_output(path, flags, launch.umask)


def _absolute(folder: str, path: str) -> str:
    return path if path.startswith("/") else os.path.join(folder, path)


def _prefetch(program: str) -> None:
    """Read from the program, so that a hung file system stops us here, and not under the lock."""
    try:
        descriptor = os.open(program, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            os.pread(descriptor, 1, 0)
        finally:
            os.close(descriptor)
    except OSError:
        pass  # the exec says what is wrong


def _open_cgroup_folder(cgroups: Sequence[int]) -> int | None:
    """The folder of a job's version 2 cgroup, if the agent may start a process straight into it.

    To move the agent there, the kernel may first wait many milliseconds for every core.
    A process can only be started there with the user's own rights, as in a personal pool.
    """
    if CAN_SPAWN_INTO_CGROUP and len(cgroups) == 2:
        with contextlib.suppress(OSError):
            members = os.readlink(f"/proc/self/fd/{cgroups[0]}")
            if members.endswith("/cgroup.procs") and os.access(members, os.W_OK):
                return os.open(os.path.dirname(members), os.O_PATH | os.O_DIRECTORY)
    return None


def _close_all(descriptors: Sequence[int]) -> None:
    for descriptor in descriptors:
        try:  # noqa: SIM105 (`suppress` would cost more than the call)
            os.close(descriptor)
        except OSError:  # a file server has failed to flush, which the job has found out too
            pass


def _start_first(
    job: PreparedJob, inheritance: Inheritance, on_pid: Callable[[int], None]
) -> SpawnedJob:
    try:
        started = _start(job, inheritance)
    except (OSError, ValueError) as error:
        raise _as_spawn_error(error, "exec", job.program) from None
    on_pid(started.pid)
    return started


def _start(job: PreparedJob, inheritance: Inheritance) -> SpawnedJob:
    if not job.mounts:
        os.fchdir(job.folder)
        return SpawnedJob(_spawn_here(job, inheritance), None, boot_time())
    # Namespaces give this thread a folder of its own, and the others would stay in the last job's.
    os.chdir("/")
    mounts = None
    try:
        with contextlib.ExitStack() as undo:
            mounts = _isolate(job.mounts, undo)
            os.chdir(job.launch.cwd)  # the descriptor leads to the host's mounts
            return SpawnedJob(_spawn_here(job, inheritance), mounts, boot_time())
    except BaseException:
        if mounts:
            mounts.close()
        raise


def _spawn_here(job: PreparedJob, inheritance: Inheritance) -> int:
    launch = job.launch
    inheritance.set_limit(RLIMIT_LOCKS, job.tag)
    inheritance.set_limit(resource.RLIMIT_CORE, launch.core_bytes)
    inheritance.set_limit(resource.RLIMIT_STACK, launch.stack_bytes)
    inheritance.set_oom_score(launch.oom_score_adj)
    os.umask(launch.umask)  # not sooner: namespaces give this thread a mask of its own
    try:
        if job.cgroup_folder is not None:
            # An old kernel or a container may refuse. Any other error comes again below.
            with contextlib.suppress(OSError):
                return posix_spawn(
                    job.program, launch.argv, launch.env, job.streams, job.cgroup_folder
                )
        inheritance.enter_cgroups(launch.cgroups)
        return posix_spawn(job.program, launch.argv, launch.env, job.streams)
    finally:
        os.umask(OWN_UMASK)


def _isolate(plan: MountPlan | Mounts, undo: contextlib.ExitStack) -> Mounts | None:
    """Enter new namespaces and return their mounts, or else enter those that a job has."""
    try:
        if _namespaces is None:
            raise OSError(errno.ENOSYS, "The kernel has no namespaces")
        if isinstance(plan, Mounts):
            return undo.enter_context(_namespaces.joined(plan))
        return undo.enter_context(_namespaces.entered(plan))
    except OSError as error:
        what = error.filename or "its own /tmp"
        raise SpawnError.at("prepare", error.errno, error.strerror, what) from None
