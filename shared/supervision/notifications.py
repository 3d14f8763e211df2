"""The supervisor's end of systemd's notification protocol."""

import asyncio
import secrets
import socket
import struct
from collections.abc import Callable

_CREDENTIALS = struct.Struct("iII")
_DATAGRAM_BYTES = 4096


class NotifySocket:
    def __init__(self, heard: Callable[[int, str], None]) -> None:
        """`heard` is given the sender's process id, as the kernel vouches for it, and a line."""
        self._heard = heard
        name = f"kuntur-{secrets.token_hex(12)}"
        self.address = f"@{name}"  # abstract, since a deep folder does not fit in an address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.bind(f"\0{name}")
        asyncio.get_running_loop().add_reader(self._socket, self._receive)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()

    def _receive(self) -> None:
        room = socket.CMSG_SPACE(_CREDENTIALS.size)
        data, [(_, _, credentials)], _, _ = self._socket.recvmsg(_DATAGRAM_BYTES, room)
        pid, _, _ = _CREDENTIALS.unpack(credentials)
        for line in data.decode(errors="replace").splitlines():
            self._heard(pid, line)
