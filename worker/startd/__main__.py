"""`python -m kuntur.worker.startd CREDENTIALS_FILE`"""

import gc

from ...shared.daemon.runtime import Daemon, run_daemon
from .startd import Startd


async def main(daemon: Daemon) -> None:
    startd = Startd(daemon)
    # Short jobs make many objects and almost no cycles.
    gc.freeze()
    gc.set_threshold(10_000, 20, 100)
    await startd.run()


if __name__ == "__main__":
    run_daemon("startd", main)
