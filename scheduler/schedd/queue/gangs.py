"""The gangs (parallel universe jobs) that hold slots.

Each job of a gang has an attempt on the submit host, which goes through the usual life cycle. Its
desired state is passed down to the nodes, and their reports are summed up into one for it.
"""

import asyncio
import json
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import msgspec

from ....shared.job.gangs import waits_for_all
from ....shared.protocol.orders import GangReady
from ..jobs import Attempt, Job, QueuedCluster
from ..lifecycle import events, gang_nodes
from ..lifecycle.events import JobChange, JobEvent, Refusal
from ..lifecycle.gang_nodes import GangNode, GangNodeState, node_events
from ..storage.journal import QueueJournal
from ..storage.layout import RedisLayout
from .index import JobIndex

# Nodes that end together with node 0 get this long to be seen doing so, and keep their outputs.
_GRACE_SECONDS = 3
_BACKOFF_SECONDS = 2
_FOR_EVERY_JOB = (
    events.HoldJob,
    events.ReleaseJob,
    events.RemoveJob,
    events.ForceRemoveJob,
    events.SuspendJob,
    events.ContinueJob,
    events.VacateJob,
    events.JobFaulted,
)


class _JobChanger(Protocol):
    """The part of `JobQueue` that gangs use."""

    index: JobIndex
    journal: QueueJournal

    def change(self, job: Job, event: JobEvent, now: float) -> JobChange | Refusal: ...
    def announce(self, job: Job, before: Attempt | None) -> None: ...
    def pause_matching(self, job: Job, seconds: float) -> None: ...


@dataclass(eq=False)
class _Gang:
    """The jobs and nodes of one running gang."""

    jobs: list[Job]
    nodes: list[GangNode]
    is_open: bool = False  # its barrier, as far as this schedd has told the nodes
    grace: asyncio.TimerHandle | None = None
    is_leader_done: bool = False

    @property
    def states(self) -> list[GangNodeState]:
        return [node.state for node in self.nodes]


class Gangs:
    """Applies events to gangs and their nodes, on behalf of the `JobQueue`."""

    def __init__(self, queue: _JobChanger, layout: RedisLayout) -> None:
        self.on_begin: list[Callable[[str, GangReady], None]] = []  # each takes the machine too
        self._queue = queue
        self._layout = layout
        self._gangs: dict[QueuedCluster, _Gang] = {}
        self._max_failures = sys.maxsize  # until a result tells it

    def restore(self, cluster: QueuedCluster) -> None:
        stored, cluster.stored_nodes = cluster.stored_nodes, {}
        if stored:
            states = [msgspec.convert(json.loads(stored[n]), GangNodeState) for n in sorted(stored)]
            self._start_grace_period(self._create(cluster, states))

    def begin(self, jobs: list[tuple[Job, Attempt]], states: list[GangNodeState]) -> None:
        for job, attempt in jobs:
            self._change(job, events.AttemptGranted(attempt))
        for node in self._create(jobs[0][0].cluster, states).nodes:
            self._save(node)
            self._queue.announce(node, None)

    def apply(self, job: Job, event: JobEvent) -> Refusal | None:
        if isinstance(job, GangNode):
            return self._apply_to_node(job, event)
        if refusal := self._change(job, event):
            return refusal
        if isinstance(event, _FOR_EVERY_JOB):
            for other in [each for each in job.cluster.jobs.values() if each is not job]:
                self._change(other, event)
        if gang := self._gangs.get(job.cluster):
            self._review(gang)
        return None

    def first_running(self, job: Job, number: int | None = None) -> Attempt | None:
        """Return the attempt of the job's first node that still has one, or of a given node."""
        nodes = self._gangs[job.cluster].nodes if job.cluster in self._gangs else []
        chosen = (node for node in nodes if node.id == job.id and number in (None, node.number))
        return next((node.attempt for node in chosen if node.attempt), None)

    def _create(self, cluster: QueuedCluster, states: list[GangNodeState]) -> _Gang:
        jobs = {state.proc: cluster.jobs[state.proc] for state in states}
        nodes = [GangNode(jobs[state.proc], number, state) for number, state in enumerate(states)]
        for node in nodes:
            self._queue.index.index_attempt(node)
        gang = self._gangs[cluster] = _Gang(list(jobs.values()), nodes)
        return gang

    def _apply_to_node(self, node: GangNode, event: JobEvent) -> Refusal | None:
        before = node.state
        if node.attempt is None or (state := gang_nodes.advance(before, event)) is None:
            return "wrong_state"
        if isinstance(event, events.AttemptFinished):
            self._max_failures = event.max_failures
        gang = self._gangs[node.cluster]
        self._set(node, state)
        if logged := node_events(node.number, before, state):
            starts = [each.start for each in gang.states]
            slots = [start.slot for start in starts if start] if all(starts) else []
            self._change(gang.jobs[0], events.NodesChanged(slots, logged))
        self._review(gang)
        if isinstance(event, events.AttemptProgressed) and event.report.contact:
            self._open_barrier(gang, node)
        return None

    def _open_barrier(self, gang: _Gang, asking: GangNode) -> None:
        if (contacts := gang_nodes.contacts_if_ready(gang.states)) is None:
            return
        for node in [asking] if gang.is_open else gang.nodes:
            if node.attempt and not node.state.start:
                begin = GangReady(node.attempt.number, contacts[:1] if node.number else contacts)
                for send in self.on_begin:
                    self._queue.journal.when_stored(partial(send, node.attempt.machine, begin))
        gang.is_open = True

    def _review(self, gang: _Gang) -> None:
        attempts = {job: job.attempt for job in gang.jobs if job.attempt}
        if len(attempts) < len(gang.jobs):  # forced out of the queue
            self._end(gang)
            return
        order = gang_nodes.common_order(attempts.values())
        changed = gang_nodes.pass_down_order(gang.states, order, is_leader_done=gang.is_leader_done)
        for number, state in changed.items():
            self._set(gang.nodes[number], state)
        states, for_all = gang.states, waits_for_all(gang.jobs[0].ad)
        endings = {}
        for job, attempt in attempts.items():
            if ending := gang_nodes.combined_result(
                states, job.id.proc, attempt.number, for_all=for_all
            ):
                endings[job] = ending
            elif report := gang_nodes.combined_progress(states, job.id.proc, attempt.number):
                self._change(job, events.AttemptProgressed(report))
        if not endings:
            self._start_grace_period(gang)
            return
        self._end(gang)
        for job, ending in endings.items():
            self._change(job, events.AttemptFinished(ending, self._max_failures))
        if ending and ending.outcome in ("refused", "broken"):
            self._queue.pause_matching(gang.jobs[0], _BACKOFF_SECONDS)

    def _start_grace_period(self, gang: _Gang) -> None:
        if gang.grace or waits_for_all(gang.jobs[0].ad):
            return
        if gang_nodes.has_leader_exited(gang.states):
            gang.grace = asyncio.get_running_loop().call_later(
                _GRACE_SECONDS, self._stop_other_nodes, gang
            )

    def _stop_other_nodes(self, gang: _Gang) -> None:
        gang.is_leader_done = True
        self._review(gang)

    def _end(self, gang: _Gang) -> None:
        del self._gangs[gang.jobs[0].cluster]
        if gang.grace:
            gang.grace.cancel()
        for node in gang.nodes:
            if node.attempt:
                self._set(node, msgspec.structs.replace(node.state, attempt=None))
            self._queue.journal.write(self._layout.save_node(node, node.number, None))
        self._change(gang.jobs[0], events.NodesChanged(None, []))

    def _set(self, node: GangNode, state: GangNodeState) -> None:
        before, index = node.attempt, self._queue.index
        index.unindex_attempt(node)
        node.state, node.attempt = state, state.attempt
        index.index_attempt(node)
        self._save(node)
        if node.attempt != before:
            self._queue.announce(node, before)

    def _save(self, node: GangNode) -> None:
        text = json.dumps(msgspec.to_builtins(node.state))
        self._queue.journal.write(self._layout.save_node(node, node.number, text))

    def _change(self, job: Job, event: JobEvent) -> Refusal | None:
        if job.id.proc not in job.cluster.jobs:
            return "wrong_state"
        change = self._queue.change(job, event, time.time())
        return change if isinstance(change, str) else None
