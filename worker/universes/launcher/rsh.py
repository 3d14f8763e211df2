"""A replacement for rsh, by which node 0 runs commands inside the other nodes' jobs.

A connection begins with proofs of the attempt's secret, each way. It then carries one command and
what that prints, or nothing: such a keepalive only tells a node, by closing, that the job is over.
"""

import contextlib
import socket
import struct
import subprocess
import sys
import threading
import time
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge

from .plan import NodePlan

CONNECT_SECONDS = 120
FAILURES = (OSError, EOFError, AuthenticationError)

_GREETING_SECONDS = 30
_RETRY_SECONDS = 0.1
_KEEPALIVE = b""
_OUTPUT, _STATUS = b"o", b"s"


class RshServer:
    """Listens on every node, and runs the commands that node 0 sends."""

    def __init__(self, plan: NodePlan) -> None:
        self.is_connected = threading.Event()
        self.is_over = threading.Event()
        self._key = plan.key(plan.node)
        self._listener = socket.create_server((plan.own.address, plan.own.port))
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            try:
                caller, _ = self._listener.accept()
            except OSError:  # out of descriptors, until strangers' connections time out
                time.sleep(_RETRY_SECONDS)
            else:
                threading.Thread(target=self._serve, args=[caller], daemon=True).start()

    def _serve(self, caller: socket.socket) -> None:
        with caller, contextlib.suppress(*FAILURES), Connection(caller.dup().detach()) as link:
            _limit_reads(caller, _GREETING_SECONDS)
            deliver_challenge(link, self._key)
            answer_challenge(link, self._key)
            _limit_reads(caller, 0)
            if (command := link.recv_bytes()) != _KEEPALIVE:
                _run(command, link)
                return
            self.is_connected.set()
            link.poll(None)
            self.is_over.set()


def open_keepalive(plan: NodePlan, node: int, deadline: float) -> Connection:
    """Open the connection whose closing ends the node, which may not be listening yet."""
    while True:
        try:
            return _call(plan, node, _KEEPALIVE)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_RETRY_SECONDS)


def run_on(plan: NodePlan, node: int, command: bytes) -> int:
    """Run a command on a node, pass on what it prints, and return its status."""
    with _call(plan, node, command) as link:
        while (frame := link.recv_bytes()).startswith(_OUTPUT):
            sys.stdout.buffer.write(frame[1:])
            sys.stdout.buffer.flush()
    return int(frame[1:])


def _call(plan: NodePlan, node: int, request: bytes) -> Connection:
    peer = plan.peers[node]
    link = Client((peer.address, peer.port), authkey=plan.key(node))
    link.send_bytes(request)
    return link


def _run(command: bytes, link: Connection) -> None:
    """Run a command for node 0. Its errors go to this node's own stderr."""
    argv = [b"/bin/sh", b"-c", command]
    with subprocess.Popen(argv, 0, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout
        while printed := process.stdout.read(2**16):
            link.send_bytes(_OUTPUT + printed)
    link.send_bytes(b"%s%d" % (_STATUS, process.returncode))


def _limit_reads(connection: socket.socket, seconds: int) -> None:
    """`settimeout` would make the descriptor non-blocking, which a Connection cannot use."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", seconds, 0))
