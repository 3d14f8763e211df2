"""What a login on a borrowed host runs. Its text is sent there, so it imports nothing of Kuntur.

It finds its worker, or installs Kuntur and starts one, and then joins the login to that worker.
Until then it speaks in lines of JSON, each after MARK.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import platform
import shutil
import signal
import socket
import stat
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import threading
import time
import venv
from pathlib import Path
from typing import Any

MARK = "kuntur-bootstrap "  # a shell's start-up files may print too
_WORKER = "kuntur.deploy.borrowed.ssh.remote"
_LONGEST_SECONDS = 3600  # for a login whose pool has vanished in the middle of a step
_KEEP_SECONDS = 7 * 24 * 3600
_PIECE_BYTES = 2**17
# The one command that jobs run. It names no folder, since an installation is renamed into place.
_CHIRP = """#!/bin/sh
exec "${0%/*}/python" -I -c 'from kuntur.shared.chirp.tool import main
raise SystemExit(main())' "$@"
"""


def main(worker_id: str, scratch: str, may_start: bool) -> None:
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("the pool no longer answers"))
    signal.alarm(_LONGEST_SECONDS)
    scratch = os.path.expanduser(os.path.expandvars(scratch))
    folder = Path(scratch or os.environ.get("TMPDIR") or "/var/tmp", f"kuntur-{worker_id}")
    folder = folder.absolute()
    try:
        worker = _connect(folder)
        if worker is None and (may_start or folder.exists()):  # a dead one's jobs may live on
            worker = _start(folder, _installed(folder.parent))
    except OSError as error:
        sys.exit(f"cannot use {error.filename or folder}: {error.strerror or error}")
    signal.alarm(0)
    if worker is None:
        _say("absent")
        return
    _say("joined")
    threading.Thread(target=_copy_input, args=[worker], daemon=True).start()
    with contextlib.suppress(OSError):
        while data := worker.recv(_PIECE_BYTES):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    with contextlib.suppress(OSError):  # in case it has crashed
        print(*(folder / "worker.log").read_text().splitlines()[-1:], file=sys.stderr, flush=True)
    os._exit(0)


def _copy_input(worker: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, _PIECE_BYTES):
            worker.sendall(data)
    os._exit(0)


def _say(step: str, **details: Any) -> None:
    print(f"\n{MARK}{json.dumps({'step': step, **details})}", flush=True)


def _ask(step: str, **details: Any) -> str:
    _say(step, **details)
    return sys.stdin.buffer.readline().decode().strip() or sys.exit("the pool has left")


def _check_private(folder: Path) -> None:
    status = folder.lstat()
    if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
        sys.exit(f"{folder} belongs to another user")


def _connect(folder: Path) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    try:
        _check_private(folder)
        with contextlib.chdir(folder):  # since a socket's address is short
            connection.connect("socket")
    except (FileNotFoundError, ConnectionError):
        connection.close()
        return None
    return connection


def _start(folder: Path, installation: tuple[Path, int]) -> socket.socket:
    """Start a worker, unless another login does so first."""
    python, in_use = installation
    while (connection := _connect(folder)) is None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        _check_private(folder)
        with (folder / "worker.log").open("ab") as log, socket.socket(socket.AF_UNIX) as listener:
            if not _try_lock(log.fileno(), fcntl.LOCK_EX):  # the worker holds it while it lives
                time.sleep(0.1)
                continue
            (folder / "socket").unlink(missing_ok=True)
            with contextlib.chdir(folder):
                listener.bind("socket")
            listener.listen()
            subprocess.Popen(
                [python, "-P", "-m", _WORKER, str(listener.fileno())],
                cwd=folder,
                env={k: v for k, v in os.environ.items() if not k.startswith(("PYTHON", "SSH_"))},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno(), in_use],
                start_new_session=True,
            )
            connection = _connect(folder)
            if connection:
                break
    return connection


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _installed(scratch: Path) -> tuple[Path, int]:
    """A Python that has the pool's packages, and a lock that keeps it from being pruned."""
    digest = _ask("host", **describe_host())
    # Hosts with different Pythons may share the home.
    name = hashlib.sha256(f"{digest} {sys.executable} {sys.version}".encode()).hexdigest()[:24]
    base = os.environ.get("XDG_CACHE_HOME", "")
    cache = Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "kuntur/workers")
    try:
        cache.mkdir(0o700, parents=True, exist_ok=True)
    except OSError:  # as for an account with no home
        cache = scratch / f"kuntur-cache-{os.geteuid()}"
        cache.mkdir(0o700, parents=True, exist_ok=True)
    _check_private(cache)
    if not (cache / name / "used").exists():
        _prune(cache)
        _install(cache / name, int(_ask("send")))
    in_use = os.open(cache / name / "used", os.O_RDWR)
    with contextlib.suppress(OSError):  # some shared file systems have no locks
        fcntl.flock(in_use, fcntl.LOCK_SH)
    os.utime(in_use)
    return cache / name / "bin/python", in_use


def describe_host() -> dict[str, Any]:
    libc, libc_version = platform.libc_ver()
    return {
        "system": f"{sys.platform} {sys.implementation.name}",
        "python": sys.version_info[:3],
        "abi": f"cp{sys.version_info[0]}{sys.version_info[1]}{sys.abiflags}",
        "machine": platform.machine(),
        "glibc": [int(part) for part in libc_version.split(".")[:2]] if libc == "glibc" else None,
    }


def _install(folder: Path, size: int) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as temporary:
        new, packed = Path(temporary, "new"), Path(temporary, "packed")
        packed.write_bytes(sys.stdin.buffer.read(size))
        if packed.stat().st_size != size:
            sys.exit("the pool has left")
        venv.create(new, symlinks=True)
        with tarfile.open(packed) as archive:
            archive.extraction_filter = lambda member, _: member  # it is the user's own
            archive.extractall(sysconfig.get_path("purelib", "venv", {"base": str(new)}))
        (new / "bin/condor_chirp").write_text(_CHIRP)
        (new / "bin/condor_chirp").chmod(0o755)
        (new / "used").touch()
        try:
            new.rename(folder)
        except OSError:
            if not (folder / "used").exists():  # another login may have been faster
                raise


def _prune(cache: Path) -> None:
    for used in cache.glob("*/used"):
        with contextlib.suppress(OSError), used.open("r+b") as lock:
            is_old = used.stat().st_mtime < time.time() - _KEEP_SECONDS
            if is_old and _try_lock(lock.fileno(), fcntl.LOCK_EX):
                shutil.rmtree(used.parent.rename(cache / f"old-{os.getpid()}"))
