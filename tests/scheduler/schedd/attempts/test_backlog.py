from types import SimpleNamespace

from kuntur.scheduler.schedd.attempts.machine_link import BacklogRecall
from kuntur.scheduler.schedd.jobs import Attempt, AttemptState, Job, QueuedCluster
from kuntur.scheduler.schedd.lifecycle.retries import FailedRun
from kuntur.scheduler.schedd.options import QuarantineRules
from kuntur.scheduler.schedd.queue.autoclusters import Autoclusters
from kuntur.scheduler.schedd.queue.index import JobIndex
from kuntur.scheduler.schedd.sweeps.quarantine import MachineQuarantines
from kuntur.shared.classad import ClassAd


def test_a_machine_that_is_set_aside_is_asked_for_that_users_backlog():
    queue, asked = JobIndex(Autoclusters(1)), []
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
    ignored = SimpleNamespace(save_field=lambda *_: None, soon=lambda *_: None)
    link = SimpleNamespace(send_once_stored=lambda to, order: asked.append((to, order.attempt)))
    machines = MachineQuarantines(
        queue,
        ignored,
        ignored,
        BacklogRecall(queue, link).recall_from,
        "key",
        lambda: QuarantineRules(1, 3, 600),
    )
    job = queue.attempts[3]
    machines.failed(job, "bad", [], 10)
    assert not asked
    machines.succeeded(job, "good", [FailedRun("bad", 10, True)], 0)
    assert asked == [("bad", 1)]
