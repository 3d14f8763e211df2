"""systemd's notification protocol, which the master speaks to its daemons too."""

import contextlib
import os
import socket


def notify(state: str) -> None:
    """Tell the supervisor, if there is one, something like READY=1."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.setblocking(False)
        sender.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def watchdog_seconds() -> float | None:
    """How long the supervisor waits for a sign of life."""
    microseconds = os.environ.get("WATCHDOG_USEC")
    return int(microseconds) / 1e6 if microseconds else None
