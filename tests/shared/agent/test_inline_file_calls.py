import signal
import threading
from queue import SimpleQueue

import pytest

from kuntur.shared.agent.process.event_loop import EventLoop, InlineFileCalls, ThreadPool


@pytest.fixture
def parts():
    loop = EventLoop()
    pool = ThreadPool(loop)
    yield loop, pool, InlineFileCalls(loop, pool)
    signal.set_wakeup_fd(-1)


def test_calls_that_hang_hold_up_neither_the_loop_nor_others(parts):
    loop, pool, calls = parts
    released, results, inside = threading.Event(), [], SimpleQueue()

    def after_the_free_one(result):
        results.append(result)
        released.set()

    def serve():
        inside.put(threading.get_ident())
        while len(results) < 4:
            loop.turn(0.01)
            calls.run()
            pool.grow_if_stalled()

    for _ in range(3):
        calls.add(released.wait, results.append)
    calls.add(lambda: "free", after_the_free_one)
    calls.run_with_failover(serve)
    assert results == ["free", True, True, True]
    assert inside.qsize() >= 2


def test_two_threads_take_turns_however_often_one_hangs(parts):
    loop, _, calls = parts
    hanging, results, leaders = [], [], []

    def hang(*_):
        hanging.append(threading.Event())
        calls.add(hanging[-1].wait, lambda result: (results.append(result), hang()))

    def serve():
        leaders.append(threading.current_thread())
        if len(leaders) > 1:
            hanging[-1].set()
        while len(results) < 4:
            calls.run()
            loop.turn(0.01)

    hang()
    calls.run_with_failover(serve)
    assert leaders == [*leaders[:2], *leaders[:2], leaders[0]]


def test_a_failure_of_the_loop_reaches_the_first_thread(parts):
    with pytest.raises(ZeroDivisionError):
        parts[2].run_with_failover(lambda: 1 / 0)
