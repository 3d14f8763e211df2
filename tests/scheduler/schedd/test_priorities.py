import asyncio
from types import SimpleNamespace

import pytest

from kuntur.scheduler.schedd.requests.priorities import edit_account
from kuntur.scheduler.schedd.requests.session import Session
from kuntur.shared.errors import KunturError


@pytest.mark.parametrize(("user", "is_stranger"), [("ann", False), ("root", True)])
def test_only_a_superuser_of_this_host_changes_priorities(user, is_stranger):
    services = SimpleNamespace(options=lambda: SimpleNamespace(superusers={"root"}))
    session = Session(services, user, None, is_stranger=is_stranger)
    with pytest.raises(KunturError, match="QUEUE_SUPER_USERS"):
        asyncio.run(edit_account(session, "factor", "ann@d", 1))
