"""The submit host's end of a laptop's ssh. It has the rights of whoever logged in, and no more."""

import os
import socket
import threading
from typing import Any

from ..config import load_config
from ..config.detected import HOST_VARIABLE
from ..config.exchange import exported_config
from ..errors import KunturError
from ..ipc.channels import Multiplexer
from ..ipc.packing import pack
from ..protocol.client.relay import FOLDER_SERVICE, MARKER, RELAY_VERSION
from ..protocol.client.request import SCHEDD_IS_OLDER
from ..version import VERSION
from .connection import SCHEDD_SERVICE, connect_here


def serve() -> None:
    """Greet the laptop, and connect its channels until it hangs up."""
    os.environ.pop(HOST_VARIABLE, None)  # the user's start-up files may be the laptop's too
    config = load_config()

    def connect(wanted: Any) -> socket.socket:
        service, timeout = wanted
        if service == SCHEDD_SERVICE:
            return connect_here(config, timeout)
        if service != FOLDER_SERVICE:
            raise KunturError(SCHEDD_IS_OLDER)
        from .dag_folder import service as folders

        carried, served = socket.socketpair()
        threading.Thread(target=folders.serve, args=[served], daemon=True).start()
        return carried

    greeting = pack([RELAY_VERSION, VERSION, exported_config(config)])
    with open(1, "wb", closefd=False) as buffered:
        buffered.write(MARKER + len(greeting).to_bytes(4) + greeting)
    with open(0, "rb", 0, closefd=False) as incoming, open(1, "wb", 0, closefd=False) as outgoing:
        Multiplexer(incoming, outgoing).run(connect)
