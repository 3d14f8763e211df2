"""Which host a pool was started on, where several hosts share its folder."""

import json
import socket
from pathlib import Path

from .processes import Process

STATUS_FILE = "master.json"


def other_host(home: Path) -> str | None:
    """The host that started the pool in `home`, unless it is this one, perhaps renamed since."""
    try:
        status = json.loads((home / STATUS_FILE).read_bytes())
    except (OSError, ValueError):
        return None
    host: str = status.get("host", "")
    known = [status["master"], *(entry["process"] for entry in status["entries"])]
    if host in ("", socket.gethostname()) or any(Process(*p).is_alive for p in known if p):
        return None
    return host


def other_host_message(home: Path, host: str) -> str:
    return (
        f"The pool in {home} was started on {host}, and can be used only there. Log in to {host}, "
        "or set KUNTUR_HOME to another folder. If that host has crashed, `kuntur up` takes over."
    )
