"""Starting a job's first process. Any step may hang on a file system."""

import contextlib
import errno
import os
import resource
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ..types import Isolation, Launch, SpawnError, Step
from .earlier import take_over
from .files import OWN_UMASK, open_now, open_output, overwrite
from .libc import posix_spawn
from .namespaces import Mounts, Namespaces, Plan, plan_for
from .processes import RLIMIT_LOCKS
from .workers import outcome

# Running code between fork and exec would cost a full fork. So the agent takes on the job's
# folder, limits, namespaces and cgroups itself, for the moment of the spawn.
_standing_in = threading.Lock()
_SELF = b"0"
# Appending lets stdout and stderr share a file.
_WRITING = os.O_WRONLY | os.O_APPEND

_namespaces: Namespaces | None = None
_oom_score: tuple[int, int] | None = None  # the file of the agent's own adjustment, and its value


class Started(NamedTuple):
    pid: int
    mounts: Mounts | None  # for the receiver to close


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


def spawn(launch: Launch, tag: int, born: Callable[[int], None]) -> Started:
    """`born` gets the process id at once, in the thread that is its parent."""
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
            overwrite(path := _from(launch.cwd, name), content)
        step, path = "cwd", launch.cwd
        opened.append(folder := os.open(f"{path}/.", os.O_PATH))
        for step, name, flags in wanted:  # noqa: B007
            path = _from(launch.cwd, name)
            opened.append(_open_standard(launch, path, flags))
        step, path = "exec", _from(launch.cwd, launch.executable or launch.argv[0])
        _touch(path)
        plan = plan_for(Isolation(*launch.isolation)) if launch.isolation else None
        start = partial(_start, launch, path, folder, opened[-3:], plan, tag, born)
        return _nicely(start, launch.nice) if launch.nice else start()
    except SpawnError:
        raise
    except OSError as error:
        raise SpawnError.at(step, error.errno, error.strerror, path) from None
    except ValueError as error:  # such as a NUL in an argument
        raise SpawnError.at(step, errno.EINVAL, str(error), path) from None
    finally:
        for descriptor in opened:
            os.close(descriptor)


def _open_standard(launch: Launch, path: str, flags: int) -> int:
    if path == os.devnull:
        return os.open(path, flags)
    if flags == os.O_RDONLY:
        return open_now(path, flags)
    if not launch.append and (copy := dict(launch.earlier_copies).get(path)):
        take_over(path, copy)
    return open_output(path, flags, launch.umask)


def _from(folder: str, path: str) -> str:
    return path if path.startswith("/") else os.path.join(folder, path)


def _touch(program: str) -> None:
    """If the program's file system hangs, let it be here, where no other job has to wait."""
    with contextlib.suppress(OSError):
        descriptor = open_now(program, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.pread(descriptor, 1, 0)
        finally:
            os.close(descriptor)


def _start(
    launch: Launch,
    program: str,
    folder: int,
    streams: Sequence[int],
    plan: Plan | None,
    tag: int,
    born: Callable[[int], None],
) -> Started:
    limits = {
        RLIMIT_LOCKS: tag,
        resource.RLIMIT_CORE: launch.core_bytes,
        resource.RLIMIT_STACK: launch.stack_bytes,
    }
    mounts = None
    try:
        with _standing_in, contextlib.ExitStack() as undo:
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
                _enter(theirs)
                undo.callback(os.write, own, _SELF)
            pid = posix_spawn(program, launch.argv, launch.env, streams)
    except BaseException:
        if mounts:
            mounts.close()
        raise
    born(pid)
    return Started(pid, mounts)


def _isolate(plan: Plan, undo: contextlib.ExitStack) -> Mounts:
    try:
        if _namespaces is None:
            raise OSError(errno.ENOSYS, "The kernel has no namespaces")
        return undo.enter_context(_namespaces.entered(plan))
    except OSError as error:
        what = error.filename or "its own /tmp"
        raise SpawnError.at("prepare", error.errno, error.strerror, what) from None


def _nicely(start: Callable[[], Started], nice: int) -> Started:
    """Niceness belongs to a thread and cannot be taken back, so one thread is spent on it."""
    results: list[Any] = []

    def lower_and_start() -> Started:
        with contextlib.suppress(PermissionError):  # only root may be less nice
            os.nice(nice)
        return start()

    thread = threading.Thread(target=lambda: results.append(outcome(lower_and_start)), daemon=True)
    thread.start()
    thread.join()
    if isinstance(results[0], OSError):
        raise results[0]
    return Started(*results[0])


def _set_soft_limit(kind: int, value: int) -> tuple[int, int]:
    """Returns the limits as they were."""
    before = _, hard = resource.getrlimit(kind)
    if value < 0 or (hard != resource.RLIM_INFINITY and value > hard):
        value = hard
    resource.setrlimit(kind, (value, hard))
    return before


def _enter(members: int) -> None:
    """The daemon opened this list of a cgroup's, so the job itself has no way in or out."""
    try:
        os.write(members, _SELF)
    except OSError as error:
        raise SpawnError.at("prepare", error.errno, error.strerror, "its cgroup") from None
