"""Who may use the users' socket of a shared pool, and how much of the schedd each may take up."""

import contextlib
import os
import resource
from collections import Counter
from collections.abc import Iterator

from ....shared.config import Config
from ....shared.config.settings import containment as settings
from ....shared.directory import fetch_account, own_account
from ....shared.job.accounts import AccountRules
from .checks import RequestError

MAX_REQUEST_BYTES = 32 * 2**20

# What the schedd spends on each, beyond the bytes that describe it.
_CLUSTER_BYTES = 4096
_JOB_BYTES = 512
_DESCRIPTORS = 65536


class Gate:
    def __init__(self, config: Config) -> None:
        self._is_shared = config[settings.SHARED_POOL]
        self.socket_mode = 0o666 if self._is_shared else 0o600
        self._connections: Counter[str] = Counter()
        self._pending: Counter[str] = Counter()
        self.configure(config)
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if self._is_shared and soft < _DESCRIPTORS:  # one user's share must be a small part
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _DESCRIPTORS), hard))

    def configure(self, config: Config) -> None:
        self._rules = AccountRules.read(config)
        self._most_connections = config[settings.MAX_CONNECTIONS_PER_USER]
        self._most_megabytes = config[settings.MAX_PENDING_MB_PER_USER]

    async def identify(self, uid: int) -> tuple[str, str]:
        """The caller's name, and why they may not submit, if so. Raises DirectoryError."""
        if uid == os.getuid():
            user = own_account()
        else:
            user = account.pw_name if (account := await fetch_account(uid)) else str(uid)
        if self._is_shared:
            await fetch_account(user)
        return user, self._objection_to_jobs(user)

    def _objection_to_jobs(self, user: str) -> str:
        if self._is_shared and (objection := self._rules.objection_to_owner(user)):
            return f"{user} {objection}, and cannot submit jobs here. Submit as an ordinary user."
        return ""

    @contextlib.contextmanager
    def admit(self, user: str) -> Iterator["Tab"]:
        if self._is_shared and self._connections[user] >= self._most_connections:
            raise RequestError(
                f"You have {self._most_connections} connections to the schedd open already "
                "(MAX_CONNECTIONS_PER_USER)."
            )
        self._connections[user] += 1
        tab = Tab(self, user)
        try:
            yield tab
        finally:
            self._connections[user] -= 1
            tab.settle(0, 0)

    def charge(self, user: str, more: int) -> None:
        self._pending[user] += more
        if self._is_shared and more > 0 and self._pending[user] > self._most_megabytes * 2**20:
            raise RequestError(
                f"Your unfinished submissions take over {self._most_megabytes} MiB of the schedd "
                "(MAX_PENDING_MB_PER_USER). This one was not queued."
            )


class Tab:
    """What one connection makes the schedd hold. Its methods raise RequestError past a limit."""

    def __init__(self, gate: Gate, user: str) -> None:
        self._gate = gate
        self._user = user
        self._request_bytes = 0
        self._staged_bytes = 0
        self._charged = 0

    def receive(self, size: int) -> None:
        self._request_bytes += size
        self._owe(self._charged + size)
        if self._request_bytes > MAX_REQUEST_BYTES:
            raise RequestError(f"A request has at most {MAX_REQUEST_BYTES // 2**20} MiB.")

    def settle(self, clusters: int, jobs: int) -> None:
        """A request has been answered, and this much is reserved or staged."""
        self._staged_bytes = self._staged_bytes + self._request_bytes if clusters else 0
        self._request_bytes = 0
        self._owe(self._staged_bytes + clusters * _CLUSTER_BYTES + jobs * _JOB_BYTES)

    def _owe(self, total: int) -> None:
        more, self._charged = total - self._charged, total
        self._gate.charge(self._user, more)
