"""Opening a stopped pool's own Redis for a moment, without the rest of the pool."""

import os
import secrets
import socket
import subprocess
import tempfile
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
    password, owner = secrets.token_hex(24), folder.stat()
    with socket.create_server((_LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    settings = (BROKER_CONFIG / "redis.conf").read_text()
    settings += f"\nbind {_LOOPBACK}\nport {port}\nrequirepass {password}\n"
    # It must not outlive this process, or the pool's own Redis would share its files.
    command = ["setpriv", "--pdeathsig=TERM", program, "-"]
    if owner.st_uid != os.geteuid():
        command[1:1] = [f"--reuid={owner.st_uid}", f"--regid={owner.st_gid}", "--clear-groups"]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as output,
        subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=output) as server,
    ):
        try:
            assert server.stdin is not None
            server.stdin.write(settings.encode())
            server.stdin.close()
            url = f"redis://default:{password}@{_LOOPBACK}:{port}"
            while not _answers(url):
                if server.poll() is not None:
                    output.seek(0)
                    raise BackupError(f"Redis cannot open {folder}:\n{output.read()[-1000:]}")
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
