import asyncio
from types import SimpleNamespace

import pytest

from kuntur.scheduler.schedd.requests import directing
from kuntur.scheduler.schedd.requests.session import Session
from kuntur.shared.errors import KunturError


@pytest.mark.parametrize(("user", "is_stranger"), [("ann", False), ("root", True)])
def test_only_a_superuser_of_this_host_gives_orders_to_machines(user, is_stranger):
    services = SimpleNamespace(options=lambda: SimpleNamespace(superusers={"root"}))
    session = Session(services, user, None, is_stranger=is_stranger)
    for request in (
        directing.drain(session, "m", "fast", "", "stay"),
        directing.cancel_drain(session, "m", ""),
        directing.vacate_slots(session, "m", None, True),
    ):
        with pytest.raises(KunturError, match="QUEUE_SUPER_USERS"):
            asyncio.run(request)
