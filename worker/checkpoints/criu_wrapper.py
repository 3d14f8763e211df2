"""`criu_wrapper.py SPEC`: start or restore a job in namespaces that look alike on every machine.

The job sees the same process ids and the same path to its scratch folder wherever it runs, and its
monotonic clocks never go back. This process stands in for it: it passes signals on, and ends as the
job did. Its child is the first process of the namespaces, and the job's parent.

SPEC is a JSON file from `criu.wrap_launch`. This runs as a script, and imports nothing of Kuntur's.
"""

import contextlib
import ctypes
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

Spec = dict[str, Any]

_NEW_TIME, _NEW_MOUNTS, _NEW_PIDS = 0x80, 0x20000, 0x20000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_RLIMIT_LOCKS = 10  # the agent knows a job's processes by it
_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}

_libc = ctypes.CDLL(None, use_errno=True)


def main(spec: Spec) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    for mark in ("running", "unstarted", "unrestored"):
        Path(spec[mark]).unlink(missing_ok=True)
    reader, writer = os.pipe()
    try:
        _call("unshare", _NEW_MOUNTS | _NEW_PIDS)
    except OSError as error:
        _give_up(spec, "unstarted", str(error))
    if (child := os.fork()) == 0:
        os.write(writer, b"%d" % _run_as_init(spec))
        os._exit(0)
    os.close(writer)
    status = _relay_signals(child)
    _exit_like(int(os.read(reader, 32) or status))


def _run_as_init(spec: Spec) -> int:
    outside_pid = os.readlink("/proc/self")
    try:
        _mount_view(spec["scratch"], spec["view"])
        (_restore if spec["restore"] else _start)(spec)
    except OSError as error:
        _give_up(spec, "unrestored" if spec["restore"] else "unstarted", str(error))
    Path(spec["running"]).write_text(outside_pid)
    return _relay_signals(spec["pid"])


def _mount_view(scratch: str, view: str) -> None:
    _mount("none", "/", "", _RECURSIVE | _SLAVE)
    _mount("proc", "/proc", "proc", 0)
    os.makedirs(view, exist_ok=True)
    _mount(scratch, view, "", _BIND)
    os.chdir(view)


def _start(spec: Spec) -> None:
    # CRIU saves the clocks of a job that has its own. A kernel before 5.6 cannot give it any.
    with contextlib.suppress(OSError):
        _call("unshare", _NEW_TIME)
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(spec["pid"] - 1))
    if os.fork() == 0:
        try:
            _become_job(spec)
        except (OSError, ValueError) as error:
            _give_up(spec, "unstarted", str(error))


def _become_job(spec: Spec) -> NoReturn:
    os.setsid()
    # Opened anew, since CRIU can only find a file again by a path of this namespace.
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    for number, path in enumerate(spec["streams"]):
        os.dup2(os.open(path, writing if number else os.O_RDONLY, 0o666), number)
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python
        signal.signal(ignored, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execve(spec["argv"][0], spec["argv"], spec["env"])


def _restore(spec: Spec) -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])  # CRIU would inherit the mask
    criu = subprocess.run(spec["restore"], capture_output=True, check=False)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    if criu.returncode:
        errors = criu.stderr.decode(errors="replace")
        _give_up(spec, "unrestored", errors or f"criu ended with {criu.returncode}")
    pids = [int(name) for name in os.listdir("/proc") if name.isdecimal() and name != "1"]
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(max(pids, default=spec["pid"])))
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, _RLIMIT_LOCKS, resource.getrlimit(_RLIMIT_LOCKS))
            os.kill(pid, signal.SIGCONT)  # it may have been saved while it was suspended


def _relay_signals(child: int) -> int:
    """Pass signals on to a child until it ends, and reap orphans."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return status
        if not pid and (number := signal.sigwait(_SIGNALS)) not in (signal.SIGCHLD, signal.SIGCONT):
            os.kill(child, number)


def _exit_like(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os._exit(os.WEXITSTATUS(status))


def _give_up(spec: Spec, mark: str, reason: str) -> NoReturn:
    try:
        Path(spec[mark]).write_bytes(os.fsencode(reason))
    finally:
        os._exit(1)


def _mount(source: str, target: str, kind: str, flags: int) -> None:
    _call("mount", *map(os.fsencode, (source, target, kind)), ctypes.c_ulong(flags), None)


def _call(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_bytes()))
