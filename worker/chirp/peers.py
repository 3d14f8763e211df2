"""Asks the kernel which user is at the other end of a TCP connection on this host."""

import socket
import struct

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST = 4, 20, 1
_ANY = 0xFFFFFFFF
# See sock_diag(7): struct nlmsghdr, inet_diag_req_v2 and inet_diag_msg.
_HEADER = struct.Struct("=IHHII")
_QUESTION = struct.Struct("=BB2xI2s2s16s16s4xII")
_OWNER = struct.Struct("=64xII")
NOBODY = -1


def peer_uid(connection: socket.socket) -> int | None:
    """`NOBODY` if the peer has closed its socket. None if the kernel does not say."""
    try:
        ends = connection.getpeername(), connection.getsockname()
    except OSError:
        return NOBODY
    ports = [port.to_bytes(2) for _, port in ends]
    hosts = [socket.inet_aton(host) for host, _ in ends]
    question = _QUESTION.pack(socket.AF_INET, socket.IPPROTO_TCP, _ANY, *ports, *hosts, _ANY, _ANY)
    header = _HEADER.pack(_HEADER.size + len(question), _SOCK_DIAG_BY_FAMILY, _REQUEST, 0, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(header + question)
            answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    except OSError:
        return None
    if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    uid, inode = _OWNER.unpack_from(answer, _HEADER.size)
    return int(uid) if inode else NOBODY
