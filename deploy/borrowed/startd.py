"""`python -m kuntur.deploy.borrowed.startd CREDENTIALS_FILE`: a startd that ends with its parent.

Its parent may hold the ports of a tunnel. If that is killed, another user could take them, and an
orphaned startd would send them its password.
"""

import signal

from ...shared.agent.process.libc import call
from ...shared.daemon.runtime import run_daemon
from ...worker.startd.__main__ import main

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    call("prctl", _PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    run_daemon("startd", main)
