"""Finds the programs of Redis and RabbitMQ, and says as whom and on which addresses they run."""

import os
import pwd
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from ..home import PoolError, Say, write_private

_OLDEST_REDIS = (7, 0)
_OLDEST_RABBITMQ = (3, 10)


class RedisPrograms(NamedTuple):
    """The paths of redis-server and redis-cli."""

    server: str
    cli: str


class RabbitPrograms(NamedTuple):
    """The paths that are needed to start RabbitMQ."""

    server: str  # the real script: the one on PATH is a wrapper that wants the system's folders
    erlang: str  # the folder of erl and epmd


class BrokerPrograms(NamedTuple):
    """The programs of both brokers, and where Redis came from."""

    redis: RedisPrograms
    rabbitmq: RabbitPrograms
    redis_from_conda: bool


def find_programs(
    source: str, redis_from_conda: bool, say: Say, cache: Path | None = None
) -> BrokerPrograms:
    """Find both brokers, as BROKER_SOURCE allows, and download any that is missing.

    `redis_from_conda` keeps a queue with its Redis, since an older one could not read its files.
    """
    search = "" if source == "conda" else os.environ.get("PATH", os.defpath)
    redis = None if redis_from_conda and source == "auto" else find_redis(search)
    rabbitmq = find_rabbitmq(search and f"{search}:/usr/sbin")
    redis_from_conda = redis is None
    if source != "installed" and not (redis and rabbitmq):
        from .conda import installed_brokers

        search = str(installed_brokers(say, cache) / "bin")
        redis, rabbitmq = redis or find_redis(search), rabbitmq or find_rabbitmq(search)
    if not redis or not rabbitmq:
        wanted = "RabbitMQ 3.10" if redis else "Redis 7.0"
        raise PoolError(f"BROKER_SOURCE is {source}, but no {wanted} or later runs from {search}")
    return BrokerPrograms(redis, rabbitmq, redis_from_conda)


def find_redis(search: str) -> RedisPrograms | None:
    server, cli = (shutil.which(name, path=search) for name in ("redis-server", "redis-cli"))
    if not server or not cli:
        return None
    banner = subprocess.run([server, "--version"], capture_output=True, text=True).stdout
    if _version(banner) < _OLDEST_REDIS:
        return None
    return RedisPrograms(os.path.abspath(server), os.path.abspath(cli))


def find_rabbitmq(search: str) -> RabbitPrograms | None:
    wrapper, erl = (shutil.which(name, path=search) for name in ("rabbitmq-server", "erl"))
    if not wrapper or not erl:
        return None
    prefix = Path(wrapper).absolute().parent.parent
    for script in (
        prefix / "lib/rabbitmq/bin/rabbitmq-server",  # Debian and Fedora
        prefix / "lib/rabbitmq/sbin/rabbitmq-server",  # conda-forge
        Path(wrapper),  # RabbitMQ's own archive
    ):
        cores = script.resolve().parent.parent.glob("plugins/rabbit_common-*")
        if script.exists() and any(_version(core.name) >= _OLDEST_RABBITMQ for core in cores):
            return RabbitPrograms(str(script.resolve()), str(Path(erl).absolute().parent))
    return None


def _version(text: str) -> tuple[int, int]:
    found = re.search(r"(\d+)\.(\d+)", text)
    return (int(found[1]), int(found[2])) if found else (0, 0)


LOOPBACK = "127.0.0.1"
AFTER_DAEMONS = 10  # the brokers' place in the order of stopping
IDENTITY_FILE = "server.pem"


class Hosting(NamedTuple):
    """How a broker is run. The default is plain connections on loopback, as the master's user."""

    user: str | None = None
    identity: Path | None = None  # a key and its certificate: then TLS alone
    addresses: tuple[str, ...] = ()  # at which it listens with TLS, if not at all of them

    def prepare(self, folder: Path) -> None:
        """Make a broker's folder. What is written there later belongs to the folder's owner."""
        folder.mkdir(mode=0o700, exist_ok=True)
        if self.user:
            account = pwd.getpwnam(self.user)
            os.chown(folder, account.pw_uid, account.pw_gid)
        if self.identity:
            write_private(folder / IDENTITY_FILE, self.identity.read_text())
