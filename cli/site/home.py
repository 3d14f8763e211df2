"""Where a host of a shared pool keeps things, and which pool a command means."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from ...shared.config.detected import SITE_CONFIG, pool_home, uses_site
from ..pool.home import Home, PoolError, locked

Say = Callable[[str], None]

BROKER_USER = "kuntur"
DEFAULT_PORT = 9630
CONDA_CACHE = Path("/var/cache/kuntur")


class SiteHome(Home):
    start_command = "systemctl start kuntur"

    def __init__(self, path: Path = Path("/var/lib/kuntur"), config: Path = SITE_CONFIG) -> None:
        super().__init__(path)
        self.config = config
        self.local_configs = config.with_name("config.d")
        self.trusted = config.with_name("authority.pem")  # all that the daemons trust
        self.host = path / "host.json"
        # Only a central manager has these.
        self.roster = path / "roster.json"
        self.authority = path / "tls" / "authority.pem"  # each holds a key and its certificate
        self.identity = path / "tls" / "server.pem"

    def environment(self) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if name != "KUNTUR_HOME"}
        return {**inherited, "CONDOR_CONFIG": str(self.config)}

    def create(self) -> None:
        for folder in (self.path, self.config.parent, self.local_configs):
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o755)

    def turn(self, say: Say) -> AbstractContextManager[None]:
        """Held while the host's records change."""
        self.lock.touch(0o600)  # whoever can open a lock can hold it
        return locked(self.lock, lambda: say("Waiting for another change to this host..."))


@contextmanager
def readable_by_all() -> Iterator[None]:
    """For what root makes on behalf of other users, however strict its own umask is."""
    umask = os.umask(0o022)
    try:
        yield
    finally:
        os.umask(umask)


def site_home() -> SiteHome:
    if os.geteuid() != 0:
        raise PoolError("Only root may manage a host of a shared pool. Run this with sudo.")
    return SiteHome()


def this_home() -> Home:
    """The user's personal pool, or else this host's part of a shared one."""
    return site_home() if uses_site() else Home(pool_home())
