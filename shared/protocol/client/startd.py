"""A startd's socket, for commands on its own host, and the request that only a startd answers.

It also answers these requests of `pool`, about its own machine: `QueryAds` from anyone, and
`DrainMachine`, `CancelMachineDrain`, `VacateMachine` and `WindDown` from the user that it runs as.
"""

import zlib
from pathlib import Path

from .jobs import AdGroups
from .request import StreamRequest

SOCKET_FOLDER = "startds"  # in RUN


def socket_path(run_folder: Path, machine: str) -> Path:
    """It is named by a checksum, since a machine's name may be too long for a socket."""
    return run_folder / SOCKET_FOLDER / f"{zlib.crc32(machine.encode()):08x}.sock"


class ListClaimedSlots(StreamRequest[AdGroups, None], wire_name="claimed_slots", version=2):
    """List the slots that have a job. `JobPid` and `Cmd` are added for its account, and root."""
