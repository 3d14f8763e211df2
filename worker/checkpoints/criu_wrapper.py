"""`keeper.py ORDERS`: start or restore a job in namespaces that look alike on every machine.

The job sees the same process ids and the same path to its scratch folder wherever it runs, and its
monotonic clocks never go back. This process stands in for it: it passes signals on, and ends as the
job did. Its child is the first process of the namespaces, and the job's parent.

It runs as a script, and imports nothing of Kuntur's.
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

Orders = dict[str, Any]

_NEW_TIME, _NEW_MOUNTS, _NEW_PIDS = 0x80, 0x20000, 0x20000000
_BIND, _RECURSIVE, _SLAVE = 0x1000, 0x4000, 0x80000
_RLIMIT_LOCKS = 10  # the agent knows a job's processes by it
_SIGNALS = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}

_libc = ctypes.CDLL(None, use_errno=True)


def main(orders: Orders) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    for mark in ("running", "unstarted", "unrestored"):
        Path(orders[mark]).unlink(missing_ok=True)
    reader, writer = os.pipe()
    try:
        _call("unshare", _NEW_MOUNTS | _NEW_PIDS)
    except OSError as error:
        _give_up(orders, "unstarted", str(error))
    if (child := os.fork()) == 0:
        os.write(writer, b"%d" % _be_first_process(orders))
        os._exit(0)
    os.close(writer)
    status = _attend(child)
    _end_like(int(os.read(reader, 32) or status))


def _be_first_process(orders: Orders) -> int:
    outside_pid = os.readlink("/proc/self")
    try:
        _arrange_mounts(orders["scratch"], orders["view"])
        (_restore if orders["restore"] else _start)(orders)
    except OSError as error:
        _give_up(orders, "unrestored" if orders["restore"] else "unstarted", str(error))
    Path(orders["running"]).write_text(outside_pid)
    return _attend(orders["pid"])


def _arrange_mounts(scratch: str, view: str) -> None:
    _mount("none", "/", "", _RECURSIVE | _SLAVE)
    _mount("proc", "/proc", "proc", 0)
    os.makedirs(view, exist_ok=True)
    _mount(scratch, view, "", _BIND)
    os.chdir(view)


def _start(orders: Orders) -> None:
    # CRIU saves the clocks of a job that has its own. A kernel before 5.6 cannot give it any.
    with contextlib.suppress(OSError):
        _call("unshare", _NEW_TIME)
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(orders["pid"] - 1))
    if os.fork() == 0:
        try:
            _become_job(orders)
        except (OSError, ValueError) as error:
            _give_up(orders, "unstarted", str(error))


def _become_job(orders: Orders) -> NoReturn:
    os.setsid()
    # Opened anew, since CRIU can only find a file again by a path of this namespace.
    writing = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    for number, path in enumerate(orders["streams"]):
        os.dup2(os.open(path, writing if number else os.O_RDONLY, 0o666), number)
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python
        signal.signal(ignored, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execve(orders["argv"][0], orders["argv"], orders["env"])


def _restore(orders: Orders) -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])  # CRIU would inherit the mask
    criu = subprocess.run(orders["restore"], capture_output=True, check=False)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    if criu.returncode:
        words = criu.stderr.decode(errors="replace")
        _give_up(orders, "unrestored", words or f"criu ended with {criu.returncode}")
    pids = [int(name) for name in os.listdir("/proc") if name.isdecimal() and name != "1"]
    Path("/proc/sys/kernel/ns_last_pid").write_text(str(max(pids, default=orders["pid"])))
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, _RLIMIT_LOCKS, resource.getrlimit(_RLIMIT_LOCKS))
            os.kill(pid, signal.SIGCONT)  # it may have been saved while it was suspended


def _attend(child: int) -> int:
    """Pass signals on to a child until it ends, and reap orphans."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == child:
            return status
        if not pid and (number := signal.sigwait(_SIGNALS)) not in (signal.SIGCHLD, signal.SIGCONT):
            os.kill(child, number)


def _end_like(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os._exit(os.WEXITSTATUS(status))


def _give_up(orders: Orders, mark: str, reason: str) -> NoReturn:
    try:
        Path(orders[mark]).write_bytes(os.fsencode(reason))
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
