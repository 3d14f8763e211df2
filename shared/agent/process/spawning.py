"""Starting a job's first process. This runs in a worker thread."""

import contextlib
import errno
import os
import resource
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..types import Launch, SpawnError, Step
from .files import open_now, write_file
from .processes import RLIMIT_LOCKS
from .workers import outcome

# Running code between fork and exec would cost a full fork. So the agent takes on the job's
# limits and cgroups itself, for the moment of the spawn.
_wearing_limits = threading.Lock()
_SELF = b"0"


def spawn(launch: Launch, tag: int, born: Callable[[int], None]) -> int:
    """`born` gets the process id at once, in the thread that is its parent."""
    try:
        return _spawn(launch, tag, born)
    finally:
        for descriptor in launch.cgroups:
            os.close(descriptor)


def _spawn(launch: Launch, tag: int, born: Callable[[int], None]) -> int:
    _prepare(launch)
    with _step("cwd", launch.cwd):
        os.stat(os.path.join(launch.cwd, "."))
    with contextlib.ExitStack() as cleanup:
        streams = _open_streams(launch, cleanup)
        program = os.path.join(launch.cwd, launch.executable or launch.argv[0])

        def start() -> int:
            pid = _start(launch, program, streams, tag)
            born(pid)
            return pid

        with _step("exec", program):
            _touch(program)
            return _nicely(start, launch.nice) if launch.nice else start()


def _prepare(launch: Launch) -> None:
    for folder in launch.folders:
        with _step("prepare", folder):
            os.makedirs(folder, 0o700, exist_ok=True)
    for name, content in launch.files:
        path = os.path.join(launch.cwd, name)
        with _step("prepare", path):
            write_file(path, content)


def _open_streams(launch: Launch, cleanup: contextlib.ExitStack) -> list[int]:
    # Appending lets stdout and stderr, or several jobs, share a file.
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if launch.append else os.O_TRUNC)
    wanted: list[tuple[Step, str, int]] = [
        ("stdin", launch.stdin, os.O_RDONLY),
        ("stdout", launch.stdout, writing),
        ("stderr", launch.stderr, writing),
    ]
    streams = []
    for step, name, flags in wanted:
        path = os.path.join(launch.cwd, name)
        with _step(step, path):
            streams.append(open_now(path, flags))
        cleanup.callback(os.close, streams[-1])
    return streams


def _touch(program: str) -> None:
    """If the program's file system hangs, let it be here, where no other job has to wait."""
    with contextlib.suppress(OSError):
        descriptor = open_now(program, os.O_RDONLY)
        try:
            os.pread(descriptor, 1, 0)
        finally:
            os.close(descriptor)


def _start(launch: Launch, program: str, streams: list[int], tag: int) -> int:
    stdin, stdout, stderr = streams
    with (
        _wearing_limits,
        _soft_limit(RLIMIT_LOCKS, tag),
        _soft_limit(resource.RLIMIT_CORE, launch.core_bytes),
        _soft_limit(resource.RLIMIT_STACK, launch.stack_bytes),
        _visiting(launch.cgroups),
    ):
        process = subprocess.Popen(
            launch.argv,
            executable=program,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=launch.cwd,
            env=launch.env,
            start_new_session=True,
        )
    process.returncode = 0  # or `subprocess` would reap it, and the exit status would be lost
    return process.pid


def _nicely(start: Callable[[], int], nice: int) -> int:
    """Niceness belongs to a thread and cannot be taken back, so one thread is spent on it."""
    results: list[Any] = []

    def lower_and_start() -> int:
        with contextlib.suppress(PermissionError):  # only root may be less nice
            os.nice(nice)
        return start()

    thread = threading.Thread(target=lambda: results.append(outcome(lower_and_start)), daemon=True)
    thread.start()
    thread.join()
    if isinstance(results[0], OSError):
        raise results[0]
    return int(results[0])


@contextlib.contextmanager
def _soft_limit(kind: int, value: int | None) -> Iterator[None]:
    if value is None:
        yield
        return
    soft, hard = resource.getrlimit(kind)
    if value < 0 or (hard != resource.RLIM_INFINITY and value > hard):
        value = hard
    resource.setrlimit(kind, (value, hard))
    try:
        yield
    finally:
        resource.setrlimit(kind, (soft, hard))


@contextlib.contextmanager
def _visiting(cgroups: Sequence[int]) -> Iterator[None]:
    """The daemon opened these lists, so the job itself has no way in or out."""
    with contextlib.ExitStack() as way_back:
        for theirs, own in zip(cgroups[::2], cgroups[1::2], strict=True):
            with _step("prepare", "its cgroup"):
                os.write(theirs, _SELF)
            way_back.callback(os.write, own, _SELF)
        yield


@contextlib.contextmanager
def _step(step: Step, path: str) -> Iterator[None]:
    try:
        yield
    except SpawnError:
        raise
    except OSError as error:
        raise SpawnError.at(step, error.errno, error.strerror, path) from None
    except ValueError as error:  # such as a NUL in an argument
        raise SpawnError.at(step, errno.EINVAL, str(error), path) from None
