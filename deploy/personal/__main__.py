"""`python -m kuntur.deploy.personal HOME`: runs the master with the plan from `kuntur up`."""

import sys
from pathlib import Path

import structlog

from ...shared.daemon.logs import configure_logging
from ..home import Home
from ..master.daemon import run_master
from .master import PersonalMaster

log = structlog.get_logger()


def main(home: Home) -> int:
    def on_locked() -> None:
        log.info("awaiting_lock", path=str(home.master_lock))

    return run_master(home, lambda: PersonalMaster(home), on_locked)


if __name__ == "__main__":
    configure_logging("master")
    sys.exit(main(Home(Path(sys.argv[1]))))
