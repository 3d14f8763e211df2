"""A personal pool's master: `python -m kuntur.cli.pool.master HOME`, started by `kuntur up`."""

import asyncio
import sys
from pathlib import Path

import structlog

from ...shared.daemon.logs import configure_logging
from ...shared.errors import KunturError
from .brokers import PrivateBrokers
from .home import Home, locked
from .mastering import Master
from .plan import Plan

log = structlog.get_logger()


async def _main(home: Home) -> int:
    try:
        plan = Plan.from_json(home.plan.read_text())
        brokers = PrivateBrokers(home, plan.programs, plan.machines, plan.schedds)
        master = Master(home, brokers.servers, plan.daemons, brokers.write_files)
    except KunturError as error:
        log.error("failed", error=str(error))
        return 1
    return await master.run()


if __name__ == "__main__":
    configure_logging("master")
    home = Home(Path(sys.argv[1]))
    with locked(home.master_lock, lambda: log.info("awaiting_lock", path=str(home.master_lock))):
        sys.exit(asyncio.run(_main(home)))
