"""Starting a job's first process, or a later one. Any step may hang on a file system."""

import contextlib
import errno
import os
import resource
import socket
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...system.file_changes import Baseline
from ..open_files import closing
from ..types import Isolation, Launch, SpawnError, Step
from .files import OWN_UMASK, open_now, open_output, overwrite
from .libc import posix_spawn
from .namespaces import MountPlan, Mounts, Namespaces, plan_mounts
from .output_backups import back_up_in_place
from .processes import RLIMIT_LOCKS

# Running code between fork and exec would cost a full fork. So the agent takes on the job's
# folder, limits, namespaces and cgroups itself, for the moment of the spawn.
_spawn_lock = threading.Lock()
_SELF = b"0"
# Appending lets stdout and stderr share a file.
_WRITING = os.O_WRONLY | os.O_APPEND

_namespaces: Namespaces | None = None
_oom_score: tuple[int, int] | None = None  # the file of the agent's own adjustment, and its value


class SpawnedJob(NamedTuple):
    """A job's first process, and the mounts that must stay open while it runs."""

    pid: int
    mounts: Mounts | None  # for the receiver to close
    changed_inputs: Sequence[tuple[str, float]] = ()  # with their modification times


def prepare() -> None:
    """Open what a spawn needs of /proc/self, which closes to an agent that changes its user."""
    global _namespaces, _oom_score
    with contextlib.suppress(OSError):
        _namespaces = Namespaces()
    with contextlib.suppress(OSError):
        file = os.open("/proc/self/oom_score_adj", os.O_RDWR)
        # The daemons' protection ends here. What root writes is also the least that a job can set.
        own = max(0, int(os.read(file, 16)))
        os.write(file, b"%d" % own)
        _oom_score = file, own


def spawn(launch: Launch, tag: int, on_started: Callable[[int], None]) -> SpawnedJob:
    """Start a job, or raise SpawnError. `on_started` gets the pid at once, in this thread."""
    opened = list(launch.cgroups)
    writing = _WRITING if launch.append else _WRITING | os.O_TRUNC
    wanted: list[tuple[Step, str, int]] = [
        ("stdin", launch.stdin, os.O_RDONLY),
        ("stdout", launch.stdout, writing),
        ("stderr", launch.stderr, writing),
    ]
    step: Step = "prepare"
    path = ""
    try:
        for path in launch.folders:
            if not os.path.isdir(path):
                os.makedirs(path, 0o700, exist_ok=True)
        for name, content in launch.files:
            overwrite(path := _absolute(launch.cwd, name), content)
        step, path = "cwd", launch.cwd
        opened.append(folder := os.open(f"{path}/.", os.O_PATH))
        for step, name, flags in wanted:  # noqa: B007
            path = _absolute(launch.cwd, name)
            opened.append(_open_standard(launch, path, flags))
        step, path = "exec", _absolute(launch.cwd, launch.argv[0])
        _prefetch(path)
        plan = plan_mounts(Isolation(*launch.isolation)) if launch.isolation else None
        changed = list(Baseline(*launch.inputs_since).changed_files(launch.inputs))
        started = _start(launch, path, folder, opened[-3:], plan, tag)
        on_started(started.pid)
        return started._replace(changed_inputs=changed) if changed else started
    except SpawnError:
        raise
    except OSError as error:
        raise SpawnError.at(step, error.errno, error.strerror, path) from None
    except ValueError as error:  # such as a NUL in an argument
        raise SpawnError.at(step, errno.EINVAL, str(error), path) from None
    finally:
        for descriptor in opened:
            os.close(descriptor)


def join(
    launch: Launch, tag: int, mounts: Mounts | None, on_started: Callable[[int], None]
) -> tuple[int, int]:
    """Start a process in a running job. Returns its pid, and a socket to its standard files."""
    with contextlib.ExitStack() as opened:
        for descriptor in launch.cgroups:
            opened.callback(os.close, descriptor)
        ours, theirs = map(opened.enter_context, socket.socketpair())
        folder = opened.enter_context(closing(os.open(f"{launch.cwd}/.", os.O_PATH)))
        _prefetch(program := launch.argv[0])
        pid = _start(launch, program, folder, [theirs.fileno()] * 3, mounts, tag).pid
        on_started(pid)
        return pid, ours.detach()


def _open_standard(launch: Launch, path: str, flags: int) -> int:
    if path == os.devnull:
        return os.open(path, flags)
    if flags == os.O_RDONLY:
        return open_now(path, flags)
    if not launch.append and (backup := dict(launch.earlier_copies).get(path)):
        back_up_in_place(path, backup)
    return open_output(path, flags, launch.umask)


def _absolute(folder: str, path: str) -> str:
    return path if path.startswith("/") else os.path.join(folder, path)


def _prefetch(program: str) -> None:
    """Read from the program, so that a hung file system stops us here, and not under the lock."""
    flags = os.O_RDONLY | os.O_NONBLOCK
    with contextlib.suppress(OSError), closing(open_now(program, flags)) as descriptor:
        os.pread(descriptor, 1, 0)


def _start(
    launch: Launch,
    program: str,
    folder: int,
    streams: list[int],
    plan: MountPlan | Mounts | None,
    tag: int,
) -> SpawnedJob:
    limits = {
        RLIMIT_LOCKS: tag,
        resource.RLIMIT_CORE: launch.core_bytes,
        resource.RLIMIT_STACK: launch.stack_bytes,
    }
    mounts = None
    try:
        with _spawn_lock, contextlib.ExitStack() as undo:
            undo.callback(os.chdir, "/")
            if plan:
                mounts = _isolate(plan, undo)
                os.chdir(launch.cwd)  # the descriptor leads to the host's mounts
            else:
                os.fchdir(folder)
            os.umask(launch.umask)  # not sooner: namespaces give this thread a mask of its own
            undo.callback(os.umask, OWN_UMASK)
            for kind, value in limits.items():
                if value is not None:
                    undo.callback(resource.setrlimit, kind, _set_soft_limit(kind, value))
            if _oom_score and launch.oom_score_adj > _oom_score[1]:
                os.write(_oom_score[0], b"%d" % launch.oom_score_adj)
                undo.callback(os.write, _oom_score[0], b"%d" % _oom_score[1])
            for theirs, own in zip(launch.cgroups[::2], launch.cgroups[1::2], strict=True):
                _enter_cgroup(theirs)
                undo.callback(os.write, own, _SELF)
            pid = posix_spawn(program, launch.argv, launch.env, streams)
    except BaseException:
        if mounts:
            mounts.close()
        raise
    return SpawnedJob(pid, mounts)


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


def _set_soft_limit(kind: int, value: int) -> tuple[int, int]:
    """Returns the limits as they were."""
    before = _, hard = resource.getrlimit(kind)
    if value < 0 or (hard != resource.RLIM_INFINITY and value > hard):
        value = hard
    resource.setrlimit(kind, (value, hard))
    return before


def _enter_cgroup(members: int) -> None:
    """Join a cgroup. The daemon opened its list of members, so the job has no way in or out."""
    try:
        os.write(members, _SELF)
    except OSError as error:
        raise SpawnError.at("prepare", error.errno, error.strerror, "its cgroup") from None
