"""`python -m kuntur.worker.startd CREDENTIALS_FILE`"""

from ...shared.daemon.runtime import Daemon, run_daemon
from .startd import Startd


async def main(daemon: Daemon) -> None:
    await Startd(daemon).run()


if __name__ == "__main__":
    run_daemon("startd", main)
