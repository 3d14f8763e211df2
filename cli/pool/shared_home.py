"""Keeping a second host away from a running pool's files, as on login nodes that share a home.

A master holds a lock, but some file systems keep locks to one host, and a pool outlives its master.
So the pool also counts as running for as long as its master or its Redis goes on writing.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable

from ...shared.supervision.hosts import other_host
from .home import Home, PoolError

SILENCE_SECONDS = 30
_POLL_SECONDS = 0.5


def require_no_other_host(home: Home, say: Callable[[str], None]) -> None:
    """Return if the pool is this host's, or if the host that started it has fallen silent."""
    host = other_host(home.path)
    if host is None:
        return
    running = (
        f"The pool in {home.path} is running on {host}. Use it or stop it there, or set "
        "KUNTUR_HOME to another folder for a second pool."
    )
    if _is_locked(home):
        raise PoolError(f"{running} If {host} is off for good, remove {home.master_lock}")
    written = _last_write(home)
    home.lock.touch()  # both times are then by the file server's clock
    left = SILENCE_SECONDS - max(0, home.lock.stat().st_mtime - written)
    if left > 0:
        say(f"The pool was started on {host}. Checking that it has stopped there...")
    deadline = time.monotonic() + left
    while time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        if _last_write(home) > written:
            raise PoolError(running)
    say(f"The pool no longer runs on {host}.")


def _is_locked(home: Home) -> bool:
    with home.master_lock.open("a+") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _last_write(home: Home) -> float:
    times = [0.0]
    for path in (home.status, *home.redis.glob("appendonlydir/*.aof")):
        # NFS answers `stat` from its cache, but asks the server when a file is opened.
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            times.append(os.fstat(file.fileno()).st_mtime)
    return max(times)
