"""`python -m kuntur.deploy.borrowed CREDENTIALS_FILE`"""

from ...shared.daemon.runtime import Daemon, run_daemon
from ..master.daemon import SOURCES
from .daemon import SourcesDaemon


async def main(daemon: Daemon) -> None:
    await SourcesDaemon(daemon).run()


if __name__ == "__main__":
    run_daemon(SOURCES, main)
