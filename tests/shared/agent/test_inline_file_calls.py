import signal
import threading
from queue import SimpleQueue

import pytest

from kuntur.shared.agent.process.errands import Errands
from kuntur.shared.agent.process.loop import Loop
from kuntur.shared.agent.process.workers import Workers


@pytest.fixture
def parts():
    loop = Loop()
    workers = Workers(loop)
    yield loop, workers, Errands(loop, workers)
    signal.set_wakeup_fd(-1)


def test_errands_that_hang_hold_up_neither_the_loop_nor_others(parts):
    loop, workers, errands = parts
    released, results, inside = threading.Event(), [], SimpleQueue()

    def after_the_free_one(result):
        results.append(result)
        released.set()

    def serve():
        inside.put(threading.get_ident())
        while len(results) < 4:
            loop.turn(0.01)
            errands.run()
            workers.relieve()

    for _ in range(3):
        errands.add(released.wait, results.append)
    errands.add(lambda: "free", after_the_free_one)
    errands.keep_watch(serve)
    assert results == ["free", True, True, True]
    assert inside.qsize() >= 2


def test_two_threads_take_turns_however_often_one_hangs(parts):
    loop, _, errands = parts
    hanging, results, leaders = [], [], []

    def hang(*_):
        hanging.append(threading.Event())
        errands.add(hanging[-1].wait, lambda result: (results.append(result), hang()))

    def serve():
        leaders.append(threading.current_thread())
        if len(leaders) > 1:
            hanging[-1].set()
        while len(results) < 4:
            errands.run()
            loop.turn(0.01)

    hang()
    errands.keep_watch(serve)
    assert leaders == [*leaders[:2], *leaders[:2], leaders[0]]


def test_a_failure_of_the_loop_reaches_the_first_thread(parts):
    with pytest.raises(ZeroDivisionError):
        parts[2].keep_watch(lambda: 1 / 0)
