from types import SimpleNamespace

from kuntur.scheduler.schedd.backlog import Backlog
from kuntur.scheduler.schedd.demand import DemandIndex
from kuntur.scheduler.schedd.healing.bad_machines import BadMachines
from kuntur.scheduler.schedd.healing.evidence import Rules
from kuntur.scheduler.schedd.job import Attempt, AttemptState, Job, QueuedCluster
from kuntur.scheduler.schedd.lifecycle.retries import FailedRun
from kuntur.scheduler.schedd.queue import Queue
from kuntur.shared.classad import ClassAd


def test_a_machine_that_is_set_aside_is_asked_for_that_users_backlog():
    queue, asked = Queue(DemandIndex(1)), []
    places = [
        ("ann", "bad", AttemptState.BACKLOGGED),
        ("ann", "bad", AttemptState.RUNNING),
        ("ann", "good", AttemptState.BACKLOGGED),
        ("bob", "bad", AttemptState.BACKLOGGED),
    ]
    for number, (user, machine, state) in enumerate(places, 1):
        cluster = QueuedCluster(number, ClassAd({"Owner": f'"{user}"', "JobStatus": "1"}))
        attempt = Attempt(number, machine, "i", "slot1", state)
        queue.add_cluster(cluster, [Job(cluster, 0, {}, attempt=attempt)])
    ignored = SimpleNamespace(write=lambda *_: None, soon=lambda *_: None)
    clerk = SimpleNamespace(queue=queue, journal=ignored, on_change=[], on_attempt_change=[])
    link = SimpleNamespace(send_once_stored=lambda to, order: asked.append((to, order.attempt)))
    machines = BadMachines(clerk, ignored, Backlog(clerk, link), "key", lambda: Rules(1, 3, 600))
    witness = queue.attempts[3]
    machines.failed(witness, "bad", [], 10)
    assert not asked
    machines.succeeded(witness, "good", [FailedRun("bad", 10, True)], 0)
    assert asked == [("bad", 1)]
