"""Unix sockets at paths of any length, and who is at their other end."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PEER_CREDENTIALS = struct.Struct("iII")


@contextmanager
def _short_address(path: Path) -> Iterator[str]:
    # A socket address holds only 107 bytes, which a deep state folder exceeds.
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def connect(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        with _short_address(path) as address:
            connection.connect(address)
    except OSError:
        connection.close()
        raise
    return connection


def listen(path: Path, mode: int = 0o600) -> socket.socket:
    """Listen at `path`, replacing whatever an earlier process left there."""
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    with _short_address(path) as address:
        listener.bind(address)
    path.chmod(mode)
    listener.listen(socket.SOMAXCONN)
    return listener


def peer_pid(connection: socket.socket) -> int:
    """0 if the peer is in a process namespace that cannot be seen from here."""
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    return int(_PEER_CREDENTIALS.unpack(raw)[0])


def peer_uid(connection: socket.socket) -> int:
    """The caller's user id, as the kernel vouches for it."""
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    _, uid, _ = _PEER_CREDENTIALS.unpack(raw)
    return int(uid)
