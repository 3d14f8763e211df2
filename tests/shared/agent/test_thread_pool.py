import signal
import threading
import time

import pytest

from kuntur.shared.agent.process.loop import Loop
from kuntur.shared.agent.process.workers import Workers


@pytest.fixture
def loop():
    yield Loop()
    signal.set_wakeup_fd(-1)


def run_until(loop, workers, condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        loop.turn(0.01)
        workers.relieve()


def test_stuck_calls_hold_up_only_their_own_lanes(loop):
    workers, released, results = Workers(loop), threading.Event(), []
    for lane in range(40):
        workers.submit(released.wait, lambda _: None, str(lane))
    workers.submit(lambda: "queued behind", results.append, "0")
    workers.submit(lambda: "free", results.append)
    run_until(loop, workers, lambda: results)
    assert results == ["free"]
    released.set()
    run_until(loop, workers, lambda: len(results) == 2)
    assert results == ["free", "queued behind"]
