"""Gives a manager's running brokers a new certificate."""

import signal
from datetime import datetime

from ...shared.supervision import processes
from ..pool.home import PoolError
from ..pool.hosting import Hosting
from ..pool.lifecycle import await_ready
from ..pool.status import read_status
from .home import BROKER_USER, Say, SiteHome
from .own_brokers import renew_certificate
from .records import Roster

_STOP_SECONDS = 60


def renew(home: SiteHome, say: Say) -> datetime:
    """Returns when the new certificate expires."""
    own = Roster.read(home).brokers.own
    if not own:
        raise PoolError("This pool's brokers are not its own. Renew their certificates there.")
    with home.turn(say):
        identity = renew_certificate(home, force=True)
        for kind in own:
            Hosting(BROKER_USER, home.identity).prepare(home.path / kind)
    status = read_status(home)
    if status and status.master.is_alive:
        # Nobody can log in to a broker whose certificate has expired, so it cannot be asked.
        say("Restarting the brokers. Jobs keep running.")
        brokers = [each.process for each in status.entries if each.kind in own and each.process]
        processes.end(brokers, signal.SIGTERM, _STOP_SECONDS)
        await_ready(home)
    return identity.certificate.not_valid_after_utc
