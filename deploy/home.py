"""The folder that holds a pool's state on this host, and how files are written there."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...shared.config import Config, load_config
from ...shared.errors import KunturError
from ...shared.supervision.hosts import STATUS_FILE

# The Redis accounts that belong to no daemon.
READER = "reader"
ADMIN = "admin"


class PoolError(KunturError):
    """A pool cannot be set up, started or reached."""


class Home:
    """A personal pool's folder."""

    start_command = "kuntur up"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "condor_config"
        self.choices = path / "pool.json"
        self.plan = path / "plan.json"
        self.status = path / STATUS_FILE
        self.lock = path / "lock"  # held by `kuntur up` and `kuntur down`
        self.master_lock = path / "master.lock"
        self.redis = path / "redis"
        self.rabbitmq = path / "rabbitmq"

    def credentials(self, account: str) -> Path:
        return self.path / "credentials" / f"{account}.json"

    def load_config(self, subsystem: str = "MASTER") -> Config:
        """The configuration as the daemons will read it, checked."""
        config = load_config(self.config, subsystem=subsystem, environ=self.environment())
        config.check()
        return config

    def environment(self) -> dict[str, str]:
        return {**os.environ, "KUNTUR_HOME": str(self.path), "CONDOR_CONFIG": str(self.config)}

    def create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.check_owner()
        self.path.chmod(0o700)

    def check_owner(self) -> None:
        if self.path.stat().st_uid != os.geteuid():
            raise PoolError(
                f"{self.path} belongs to another user. Set KUNTUR_HOME to a folder of your own."
            )


def write_private(path: Path, text: str) -> None:
    """Replace a file with one that only its folder's owner can read."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_whole(path, text, 0o600)


def write_whole(path: Path, text: str, mode: int) -> None:
    """Replace a file, whole or not at all."""
    draft = path.with_name(f"{path.name}.new")
    draft.unlink(missing_ok=True)
    # Exclusive, since root also writes in the brokers' folders, where a link may be waiting.
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with open(descriptor, "w", encoding="utf-8", errors="surrogateescape") as stream:
            os.fchmod(descriptor, mode)
            if (owner := path.parent.stat().st_uid) != os.geteuid():
                os.fchown(descriptor, owner, -1)
            stream.write(text)
            stream.flush()
            os.fsync(descriptor)
    except OSError as error:
        error.filename = str(path)
        raise
    draft.replace(path)


@contextmanager
def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def file_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise PoolError(f"Cannot use {error.filename or 'a file'}: {error.strerror}") from None
