"""The folder that holds a pool's state on this host, and how files are written and locked there."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from ..shared.config import Config, load_config
from ..shared.config.detected import SITE_CONFIG, pool_home, uses_site
from ..shared.config.settings import pool as settings
from ..shared.daemon.hosts import STATUS_FILE
from ..shared.errors import KunturError
from ..shared.system.atomic import write_atomically

Say = Callable[[str], None]  # tells the user what is going on
Record = TypeVar("Record")

# The Redis accounts that belong to no daemon.
READER = "reader"
ADMIN = "admin"
BROKER_USER = "kuntur"
DEFAULT_PORT = 9630
SOURCE_FILE = "source.json"
CONDA_CACHE = Path("/var/cache/kuntur")


class PoolError(KunturError):
    """A pool cannot be set up, started or reached."""


class Home:
    """The folder of a personal pool, and the paths of the files in it."""

    start_command = "kuntur up"
    _lock_message = "Waiting for another `kuntur up` or `kuntur down`..."

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "condor_config"
        self.options = path / "pool.json"
        self.plan = path / "plan.json"
        self.status = path / STATUS_FILE
        self.lock = path / "lock"
        self.master_lock = path / "master.lock"
        self.program = path / "kuntur"  # a link, by which ssh finds the pool's own installation
        self.guests = path / "guests.json"
        self.credentials_folder = path / "credentials"
        self.redis = path / "redis"
        self.rabbitmq = path / "rabbitmq"
        self.sources = path / "sources"
        self.trusted = path / "authority.pem"  # all that the daemons trust
        # Only a host whose brokers use TLS has these. Each holds a key and its certificate.
        self.authority = path / "tls" / "authority.pem"
        self.identity = path / "tls" / "server.pem"

    def source_files(self) -> list[Path]:
        """The record of each source of borrowed workers."""
        return sorted(self.sources.glob(f"*/{SOURCE_FILE}"))

    def credentials(self, account: str) -> Path:
        return self.credentials_folder / f"{account}.json"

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

    def changing(self, say: Say, message: str = "") -> AbstractContextManager[None]:
        """A lock that a command holds while it changes the pool. It says `message` if it waits."""
        self.lock.touch(0o600)  # whoever can open a lock can hold it
        return locked(self.lock, lambda: say(message or self._lock_message))

    def check_owner(self) -> None:
        if self.path.stat().st_uid != os.geteuid():
            raise PoolError(
                f"{self.path} belongs to another user. Set KUNTUR_HOME to a folder of your own."
            )


def write_private(path: Path, text: str) -> None:
    """Replace a file with one that only its folder's owner can read."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_file(path, text, 0o600)


def write_file(path: Path, text: str, mode: int) -> None:
    """Replace a file with one that belongs to its folder's owner."""
    data = text.encode(errors="surrogateescape")
    write_atomically(path, data, mode=mode, owner=path.parent.stat().st_uid)


@contextmanager
def locked(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Hold an exclusive lock on a file. If another process has it, call `on_wait` first."""
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def file_errors_explained() -> Iterator[None]:
    """Turn an OSError into a message that names the file."""
    try:
        yield
    except OSError as error:
        raise PoolError(f"Cannot use {error.filename or 'a file'}: {error.strerror}") from None


class SiteHome(Home):
    """The folders of one host of a shared pool, which belong to root."""

    start_command = "systemctl start kuntur"
    _lock_message = "Waiting for another change to this host..."

    def __init__(self, path: Path = Path("/var/lib/kuntur"), config: Path = SITE_CONFIG) -> None:
        super().__init__(path)
        self.config = config
        self.local_configs = config.with_name("config.d")
        self.trusted = config.with_name("authority.pem")
        self.host = path / "host.json"
        self.central_copy = path / "central.json"
        self.join_secret = path / "join.secret"  # only while it joins
        # Only a central manager has these.
        self.central_configs = config.with_name("pool.d")
        self.published = path / "published.json"
        self.roster = path / "roster.json"

    def environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name != "KUNTUR_HOME"}
        return {**inherited, "CONDOR_CONFIG": str(self.config)}

    def create(self) -> None:
        for folder in (self.path, self.config.parent, self.local_configs):
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)


@contextmanager
def readable_by_all() -> Iterator[None]:
    """Let other users read what root makes meanwhile, however strict root's umask is."""
    umask = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(umask)


def site_home() -> SiteHome:
    """This host's folders in a shared pool. Only root may use them."""
    if os.geteuid() != 0:
        raise PoolError("Only root may manage a host of a shared pool. Run this with sudo.")
    return SiteHome()


def this_home() -> Home:
    """The user's personal pool, or else this host's part of a shared one."""
    return site_home() if uses_site() else Home(pool_home())


def make_folders(config: Config) -> None:
    """Make the LOG, SPOOL, EXECUTE and RUN folders."""
    for setting in (settings.LOG, settings.SPOOL, settings.EXECUTE, settings.RUN):
        folder = config[setting]
        if not folder.is_absolute():
            raise PoolError(
                f"{config.source(setting.name)}: {setting.name} is {folder}, which is not an "
                "absolute path, so the daemons and the commands would not agree on it"
            )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def read_record(path: Path, kind: type[Record]) -> Record | None:
    """The JSON record in a file, or None if there is no such file."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise PoolError(f"{path} is damaged, or is of a later release: {error}") from None


def write_record(path: Path, record: msgspec.Struct) -> None:
    write_private(path, msgspec.json.format(msgspec.json.encode(record)).decode() + "\n")
