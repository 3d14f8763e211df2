"""How the bytes of a `condor_ssh_to_job` session travel between the shadow and a machine.

The shadow repeats `OpenTunnel` on the machine's control queue until the machine answers. All else
goes through the two data queues. `shared/shell/stream.py` has the rules for segments.
"""

from typing import Annotated

from msgspec import Meta

from .codec import Message

SOCKET_NAME = "tunnels.sock"  # where the shadow takes sessions from its schedd

Offset = Annotated[int, Meta(ge=0, le=2**62)]


class OpenTunnel(Message):
    """Start an ssh server inside the attempt's job. A first `TunnelSegment` says that it runs."""

    tunnel: int
    attempt: int


class TunnelSegment(Message):
    """The sender's next bytes, if any, and how far it has come with the receiver's."""

    tunnel: int
    offset: Offset = 0
    data: bytes = b""
    is_last: bool = False  # nothing follows `data`
    received: Offset = 0
    consumed: Offset = 0  # passed on, so that there is room for more
    has_gap: bool = False  # what follows `received` was lost


class CloseTunnel(Message):
    """The sender has no such tunnel any more, or would not open it."""

    tunnel: int
    reason: str = ""


TunnelMessage = TunnelSegment | CloseTunnel
