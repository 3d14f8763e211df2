"""Opening a stopped personal pool's Redis for a moment, without the rest of the pool."""

import secrets
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import redis

from ..pool.accounts import BROKER_CONFIG
from .archive import BackupError

_LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.05


@contextmanager
def lone_redis(program: str, folder: Path) -> Iterator[str]:
    """Yields the URL of a server on the data in `folder`, which only this process can log in to."""
    folder.mkdir(mode=0o700, exist_ok=True)
    password, log = secrets.token_hex(24), folder / "backup.log"
    with socket.create_server((_LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    settings = (BROKER_CONFIG / "redis.conf").read_text()
    settings += f"\nbind {_LOOPBACK}\nport {port}\nrequirepass {password}\n"
    # It must not outlive this process, or the pool's own Redis would share its files.
    command = ["setpriv", "--pdeathsig", "TERM", program, "-"]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=output) as server,
    ):
        try:
            assert server.stdin is not None
            server.stdin.write(settings.encode())
            server.stdin.close()
            url = f"redis://default:{password}@{_LOOPBACK}:{port}"
            while not _answers(url):
                if server.poll() is not None:
                    raise BackupError(f"Redis cannot open the pool's data. {log} says why.")
                time.sleep(_POLL_SECONDS)
            yield url
        finally:
            server.terminate()


def _answers(url: str) -> bool:
    try:
        with redis.Redis.from_url(url, protocol=2, retry=None) as client:
            return bool(client.ping())
    except redis.RedisError:
        return False
