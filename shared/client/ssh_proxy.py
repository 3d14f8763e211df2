"""ssh's ProxyCommand for a job: `python -m kuntur.shared.client.ssh_proxy FILE`.

It joins its standard input and output to an ssh server in the job, through the schedd. FILE is
written by `ssh_to_job`.
"""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

from ..errors import KunturError
from ..ipc.packing import pack, unpack
from ..job.ids import JobId
from ..protocol.client.shell import OpenShell
from .connection import ScheddConnection
from .schedd import Schedd
from .text import printable

_READ_BYTES = 2**17


def main(path: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # sftp goes on after Ctrl-C
    job, node, login, shared_login = unpack(Path(path).read_bytes())
    try:
        schedd = _connect(shared_login) if shared_login else Schedd()
        with schedd.hand_over(OpenShell(JobId(*job), node)) as server, suppress(OSError):
            server.sendall(pack(login))
            threading.Thread(target=_send_input, args=[server], daemon=True).start()
            while data := server.recv(_READ_BYTES):
                while data:
                    data = data[os.write(1, data) :]
    except KunturError as error:
        sys.exit(printable(str(error)))


def _connect(path: str) -> ScheddConnection:
    connected = socket.socket(socket.AF_UNIX)
    connected.connect(path)
    return ScheddConnection(connected)


def _send_input(server: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, _READ_BYTES):
            server.sendall(data)
        server.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    main(sys.argv[1])
