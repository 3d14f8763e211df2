"""`python -m kuntur.deploy.personal HOME`: runs the master with the plan from `kuntur up`."""

import sys
from pathlib import Path

import structlog

from ...shared.daemon.logs import configure_logging
from ..home import Home
from ..master.daemon import Master, run_master
from .brokers import PrivateBrokers
from .lifecycle import PoolPlan

log = structlog.get_logger()


def main(home: Home) -> int:
    def set_up() -> Master:
        plan = PoolPlan.read(home)
        brokers = PrivateBrokers(home, plan)
        return Master(home, brokers.servers, plan.daemons, brokers.write_files)

    return run_master(home, set_up, lambda: log.info("awaiting_lock", path=str(home.master_lock)))


if __name__ == "__main__":
    configure_logging("master")
    sys.exit(main(Home(Path(sys.argv[1]))))
