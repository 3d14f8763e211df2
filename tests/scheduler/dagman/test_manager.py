from kuntur.scheduler.dagman.manager import ScheddOutage
from kuntur.scheduler.dagman.outputs import DebugLog
from kuntur.shared.client import NoPoolError, RefusedError


def test_each_new_reason_of_an_outage_is_logged_once(tmp_path):
    outage = ScheddOutage(DebugLog(str(tmp_path / "log")))
    for error in [NoPoolError("away")] * 2 + [RefusedError("too old")] * 2:
        outage.note(error)
    outage.end()
    outage.note(RefusedError("too old"))
    lines = (tmp_path / "log").read_text().splitlines()
    reasons = [line.partition("Waiting for the schedd: ")[2] for line in lines]
    assert reasons == ["away", "too old", "too old"]
