import signal
import threading
import time

import pytest

from kuntur.shared.agent.process.event_loop import EventLoop, ThreadPool


@pytest.fixture
def loop():
    yield EventLoop()
    signal.set_wakeup_fd(-1)


def run_until(loop, pool, condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        loop.turn(0.01)
        pool.grow_if_stalled()


def test_stuck_calls_hold_up_only_those_with_their_serial_key(loop):
    pool, released, results = ThreadPool(loop), threading.Event(), []
    for key in range(40):
        pool.submit(released.wait, lambda _: None, str(key))
    pool.submit(lambda: "queued behind", results.append, "0")
    pool.submit(lambda: "free", results.append)
    run_until(loop, pool, lambda: results)
    assert results == ["free"]
    released.set()
    run_until(loop, pool, lambda: len(results) == 2)
    assert results == ["free", "queued behind"]
