"""The program of an interactive job: `placeholder.py FIFO`. It needs only the standard library.

Each ssh server in the job holds the FIFO open for writing, so the job ends with its last session,
even if no daemon is there to see that.
"""

import contextlib
import os
import signal
import sys

_FIRST_LOGIN_SECONDS = 180


def main(fifo: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkfifo(fifo, 0o600)
    signal.signal(signal.SIGALRM, lambda *_: sys.exit())
    signal.alarm(_FIRST_LOGIN_SECONDS)
    with open(fifo, "rb") as sessions:
        signal.alarm(0)
        sessions.read()


if __name__ == "__main__":
    main(sys.argv[1])
