"""The gangs that hold slots.

Each job of a gang has an attempt on the submit host, which goes through the usual life cycle. Its
wish is passed down to the nodes, and their reports are summed up into one for it.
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
from ....shared.protocol.gangs import Begin
from ..job import Attempt, Job, QueuedCluster
from ..lifecycle import happenings
from ..lifecycle.change import Change, Refusal
from ..lifecycle.happenings import Finished, Granted, Happening, NodeNews, Progressed
from ..queue import Queue
from ..storage.journal import Journal
from ..storage.layout import Layout
from . import course
from .course import NodeState
from .nodes import Node, node_events

# Nodes that end together with node 0 get this long to be seen doing so, and keep their outputs.
_GRACE_SECONDS = 3
_SETBACK_SECONDS = 2
_FOR_EVERY_JOB = (
    happenings.Hold,
    happenings.Release,
    happenings.Remove,
    happenings.ForceOut,
    happenings.Suspend,
    happenings.Continue,
    happenings.Vacate,
    happenings.Faulted,
)


class Desk(Protocol):
    """The clerk, as gangs need it."""

    queue: Queue
    journal: Journal

    def change(self, job: Job, happening: Happening, now: float) -> Change | Refusal: ...
    def announce(self, job: Job, before: Attempt | None) -> None: ...
    def pause_matching(self, job: Job, seconds: float) -> None: ...


@dataclass(eq=False)
class _Gang:
    jobs: list[Job]
    nodes: list[Node]
    is_open: bool = False  # its barrier, as far as this schedd has told the nodes
    grace: asyncio.TimerHandle | None = None
    is_dismissed: bool = False

    @property
    def states(self) -> list[NodeState]:
        return [node.state for node in self.nodes]


class Gangs:
    def __init__(self, desk: Desk, layout: Layout) -> None:
        self.on_begin: list[Callable[[str, Begin], None]] = []  # each takes the machine too
        self._desk = desk
        self._layout = layout
        self._gangs: dict[QueuedCluster, _Gang] = {}
        self._max_failures = sys.maxsize  # until a result tells it

    def restore(self, cluster: QueuedCluster) -> None:
        stored, cluster.stored_nodes = cluster.stored_nodes, {}
        if stored:
            states = [msgspec.convert(json.loads(stored[n]), NodeState) for n in sorted(stored)]
            self._mind_leader(self._form(cluster, states))

    def begin(self, jobs: list[tuple[Job, Attempt]], states: list[NodeState]) -> None:
        for job, attempt in jobs:
            self._change(job, Granted(attempt))
        for node in self._form(jobs[0][0].cluster, states).nodes:
            self._save(node)
            self._desk.announce(node, None)

    def apply(self, job: Job, happening: Happening) -> Refusal | None:
        if isinstance(job, Node):
            return self._hear(job, happening)
        if refusal := self._change(job, happening):
            return refusal
        if isinstance(happening, _FOR_EVERY_JOB):
            for other in [each for each in job.cluster.jobs.values() if each is not job]:
                self._change(other, happening)
        if gang := self._gangs.get(job.cluster):
            self._review(gang)
        return None

    def first_running(self, job: Job) -> Attempt | None:
        """Of the job's nodes."""
        nodes = self._gangs[job.cluster].nodes if job.cluster in self._gangs else []
        return next((node.attempt for node in nodes if node.id == job.id and node.attempt), None)

    def _form(self, cluster: QueuedCluster, states: list[NodeState]) -> _Gang:
        jobs = {state.proc: cluster.jobs[state.proc] for state in states}
        nodes = [Node(jobs[state.proc], number, state) for number, state in enumerate(states)]
        for node in nodes:
            self._desk.queue.index_attempt(node)
        gang = self._gangs[cluster] = _Gang(list(jobs.values()), nodes)
        return gang

    def _hear(self, node: Node, happening: Happening) -> Refusal | None:
        before = node.state
        if node.attempt is None or (state := course.advance(before, happening)) is None:
            return "wrong_state"
        if isinstance(happening, Finished):
            self._max_failures = happening.max_failures
        gang = self._gangs[node.cluster]
        self._set(node, state)
        if events := node_events(node.number, before, state):
            starts = [each.start for each in gang.states]
            slots = [start.slot for start in starts if start] if all(starts) else []
            self._change(gang.jobs[0], NodeNews(slots, events))
        self._review(gang)
        if isinstance(happening, Progressed) and happening.report.contact:
            self._let_through(gang, node)
        return None

    def _let_through(self, gang: _Gang, asking: Node) -> None:
        if (contacts := course.contacts_if_ready(gang.states)) is None:
            return
        for node in [asking] if gang.is_open else gang.nodes:
            if node.attempt and not node.state.start:
                begin = Begin(node.attempt.number, contacts[:1] if node.number else contacts)
                for send in self.on_begin:
                    self._desk.journal.then(partial(send, node.attempt.machine, begin))
        gang.is_open = True

    def _review(self, gang: _Gang) -> None:
        attempts = {job: job.attempt for job in gang.jobs if job.attempt}
        if len(attempts) < len(gang.jobs):  # forced out of the queue
            self._dissolve(gang)
            return
        order = course.common_order(attempts.values())
        changed = course.steer(gang.states, order, is_dismissed=gang.is_dismissed)
        for number, state in changed.items():
            self._set(gang.nodes[number], state)
        states, for_all = gang.states, waits_for_all(gang.jobs[0].ad)
        endings = {}
        for job, attempt in attempts.items():
            if ending := course.ending(states, job.id.proc, attempt.number, for_all=for_all):
                endings[job] = ending
            elif report := course.progress(states, job.id.proc, attempt.number):
                self._change(job, Progressed(report))
        if not endings:
            self._mind_leader(gang)
            return
        self._dissolve(gang)
        for job, ending in endings.items():
            self._change(job, Finished(ending, self._max_failures))
        if ending and ending.outcome in ("refused", "broken"):
            self._desk.pause_matching(gang.jobs[0], _SETBACK_SECONDS)

    def _mind_leader(self, gang: _Gang) -> None:
        if gang.grace or waits_for_all(gang.jobs[0].ad):
            return
        if course.has_leader_exited(gang.states):
            gang.grace = asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._dismiss, gang)

    def _dismiss(self, gang: _Gang) -> None:
        gang.is_dismissed = True
        self._review(gang)

    def _dissolve(self, gang: _Gang) -> None:
        del self._gangs[gang.jobs[0].cluster]
        if gang.grace:
            gang.grace.cancel()
        for node in gang.nodes:
            if node.attempt:
                self._set(node, msgspec.structs.replace(node.state, attempt=None))
            self._desk.journal.write(self._layout.save_node(node, node.number, None))
        self._change(gang.jobs[0], NodeNews(None, []))

    def _set(self, node: Node, state: NodeState) -> None:
        before, queue = node.attempt, self._desk.queue
        queue.unindex_attempt(node)
        node.state, node.attempt = state, state.attempt
        queue.index_attempt(node)
        self._save(node)
        if node.attempt != before:
            self._desk.announce(node, before)

    def _save(self, node: Node) -> None:
        text = json.dumps(msgspec.to_builtins(node.state))
        self._desk.journal.write(self._layout.save_node(node, node.number, text))

    def _change(self, job: Job, happening: Happening) -> Refusal | None:
        if job.id.proc not in job.cluster.jobs:
            return "wrong_state"
        change = self._desk.change(job, happening, time.time())
        return change if isinstance(change, str) else None
