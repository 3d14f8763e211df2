import asyncio
from types import SimpleNamespace

import pytest

from kuntur.scheduler.schedd.requests.pool import MachineHandlers, PriorityHandlers
from kuntur.scheduler.schedd.requests.session import RequestError, Session
from kuntur.shared.protocol.client import pool


@pytest.mark.parametrize(("user", "is_relayed"), [("ann", False), ("root", True)])
@pytest.mark.parametrize(
    "order",
    [
        pool.DrainMachine("m", "fast", "", "stay"),
        pool.CancelMachineDrain("m"),
        pool.VacateMachine("m", None, True),
        pool.EditAccount("factor", "ann@d", 1),
    ],
    ids=lambda order: order.wire_name,
)
def test_only_a_superuser_of_this_host_administers_the_pool(user, is_relayed, order):
    handlers = dict(MachineHandlers(None, None, None).routes() + PriorityHandlers(None).routes())
    options = SimpleNamespace(superusers={"root"})
    session = Session(user, None, lambda: options, is_relayed=is_relayed)
    with pytest.raises(RequestError, match="QUEUE_SUPER_USERS"):
        asyncio.run(handlers[type(order)](session, order))
