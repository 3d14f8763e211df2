from unittest.mock import Mock

from support.negotiating import config_of

from kuntur.shared.classad import ClassAd
from kuntur.worker.startd import claims
from kuntur.worker.startd.backlog import MachineBacklogs, MatchedJob


def test_a_refill_of_jobs_with_costly_requests_is_cut_short(monkeypatch):
    monkeypatch.setattr(claims, "_EVALUATION_SECONDS", 0.001)
    monkeypatch.setattr(claims, "boot_time", lambda: 0.0)
    monkeypatch.setattr(claims.ClaimManager, "_expire_backlogs", Mock())
    backlogs, attempts, send = MachineBacklogs(), Mock(**{"get.return_value": None}), Mock()
    parts = Mock(), Mock(), backlogs, attempts, Mock(), Mock(), Mock()
    manager = claims.ClaimManager(*parts, config_of(), send)
    doubling = {f"A{n}": f"A{n + 1} + A{n + 1}" for n in range(13)} | {"A13": "time()"}
    job = ClassAd({"User": '"ann@d"', "RequestMemory": "A0", **doubling})
    first, *rest = (MatchedJob("s", attempt, "b", job, 0.0, 0.0) for attempt in range(4))
    backlogs.note_start(first, "slot1@m", 0.0)
    manager.add_to_backlog(rest)
    assert [call.args[1].attempt for call in send.call_args_list] == [2, 3]
