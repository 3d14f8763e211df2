import signal
import subprocess
import threading
import time
from collections import Counter

import pytest

from kuntur.shared.agent.process import event_loop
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


def test_an_idle_thread_outlives_the_process_that_it_started(loop, monkeypatch):
    """Or a job that has asked for a signal at its parent's death would get it."""

    class CountingQueue(event_loop.SimpleQueue):
        def get(self, timeout):
            waits[threading.current_thread()] += 1
            return super().get(timeout=0.01)

    def start():
        return threading.current_thread(), subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE)

    monkeypatch.setattr(event_loop, "SimpleQueue", CountingQueue)
    pool, waits, results = ThreadPool(loop), Counter(), []
    pool.submit(start, results.append)
    run_until(loop, pool, lambda: results)
    [(thread, process)] = results
    with process:
        run_until(loop, pool, lambda: waits[thread] > 3 or not thread.is_alive())
        assert thread.is_alive()
    run_until(loop, pool, lambda: not thread.is_alive())
