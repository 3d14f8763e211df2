"""The protocol between a daemon and an agent.

The agent opens with `GREETING`. After that each side sends msgpack lists: of calls `[number,
operation, *arguments]`, where the number 0 asks for no answer, and of answers `[number, kind,
value]`. A list of answers brings the descriptors that it mentions, in order. The descriptors that
calls mention arrive in order too, ahead of them, each group with a call `[0, LEND, count]`. By the
count, the agent can tell which ones the kernel dropped.
"""

import socket
from array import array
from collections import deque
from typing import Any

from .types import SpawnError

# Raise the number when a call's name or arguments change, or the fields of a tuple in `types`.
# A daemon stops an older agent, which evicts its jobs.
GREETING = b"kuntur agent 4\n"

LEND = "lend"

VALUE, DESCRIPTOR, FAILURE = range(3)

MAX_DESCRIPTORS = 64  # with one message
_DESCRIPTOR_SPACE = socket.CMSG_SPACE(MAX_DESCRIPTORS * array("i").itemsize)
_READ_BYTES = 2**16


def receive(connection: socket.socket, groups: "deque[array[int]]") -> bytes:
    """Read some bytes, and add the descriptors that came with them to `groups`."""
    data, extras, flags, _ = connection.recvmsg(
        _READ_BYTES, _DESCRIPTOR_SPACE, socket.MSG_CMSG_CLOEXEC
    )
    if extras or flags & socket.MSG_CTRUNC:
        groups.append(array("i", b"".join(extra[2] for extra in extras)))
    return data


def error_to_plain(error: OSError) -> list[object]:
    step = error.step if isinstance(error, SpawnError) else None
    return [error.errno, error.strerror or str(error), error.filename, step]


def error_from_plain(plain: Any) -> OSError:
    number, text, filename, step = plain
    if step is None:
        return OSError(number, text, filename)
    return SpawnError.at(step, number, text, filename)
