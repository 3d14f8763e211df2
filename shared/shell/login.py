"""What an ssh server reads from its socket before ssh begins: a `JobContext`, then a `Login`."""

from collections.abc import Sequence
from typing import NamedTuple

READY = b"ready\n"  # the server's answer to the first


class JobContext(NamedTuple):
    """How to run a command as the job is run. It comes from the daemon that runs the job."""

    prefix: Sequence[str]
    env: dict[str, str]
    fifo: str = ""  # for an interactive job, which lasts while a server has this open
    idle_seconds: int = 0  # 0: no limit


class Login(NamedTuple):
    """The client's keys for this one session, in OpenSSH's formats, and the shells to try."""

    private_host_key: str
    public_user_key: str
    shells: Sequence[str]
