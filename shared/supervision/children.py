"""This process's children, and the orphans that it inherits from them."""

import asyncio
import contextlib
import ctypes
import os
import pwd
import signal
import subprocess
from collections.abc import Mapping

import psutil

from .service import Service

_PR_SET_CHILD_SUBREAPER = 36
_SWEEPS = 250
_SWEEP_SECONDS = 0.02


class Children:
    """It reaps every child of this process, so there can be only one."""

    def __init__(self) -> None:
        self._running: dict[int, tuple[subprocess.Popen[bytes], asyncio.Future[int]]] = {}
        # Orphans then stay descendants, where `kill_all` finds them.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def start(self, service: Service, extra: Mapping[str, str]) -> tuple[int, asyncio.Future[int]]:
        """Return the new process's id and its future exit status, negative for a signal."""
        account = _account(service.user) if service.user else None
        # A file and not a pipe, so that the process can outlive its supervisor.
        with service.log.open("ab") as log:
            process = subprocess.Popen(
                service.command,
                env={**service.environment, **extra},
                cwd=service.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                user=account.pw_uid if account else None,
                group=account.pw_gid if account else None,
                extra_groups=[] if account else None,
            )
        status: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._running[process.pid] = process, status
        return process.pid, status

    async def kill_all(self) -> None:
        """Kill every descendant, again and again in case they fork meanwhile."""
        for _ in range(_SWEEPS):
            descendants = psutil.Process().children(recursive=True)
            if not descendants:
                return
            for process in descendants:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            await asyncio.sleep(_SWEEP_SECONDS)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_pid not in self._running:
                    os.waitpid(ended.si_pid, 0)
                    continue
                process, status = self._running.pop(ended.si_pid)
                # Its helpers go with it. Until it is reaped, no other group can have this number.
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
                status.set_result(process.wait())


def _account(user: str) -> pwd.struct_passwd:
    try:
        return pwd.getpwnam(user)
    except KeyError:
        raise OSError(f"there is no user {user}") from None
