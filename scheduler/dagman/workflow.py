"""The state machine of a running DAG. It touches no file, socket or clock.

The manager asks what to start (`next_job`, `next_script`), reports what ended, and stores what
`take_changes` gives. A workflow built from the stored changes goes on where this one stood.
"""

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence

from .graph import Dag, DagNode, NodeType, ScriptType
from .states import (
    NOOP_JOB,
    NOT_SUBMITTED,
    SKIPPED,
    DagPolicy,
    DagStatus,
    DagStop,
    NodeEvent,
    NodeProgress,
    NodeStatus,
    Throttles,
    describe_exit,
)

_Entry = tuple[int, int, DagNode]
_ACTIVE = (NodeStatus.PRERUN, NodeStatus.READY, NodeStatus.SUBMITTED, NodeStatus.POSTRUN)
_SCRIPT_KINDS: tuple[ScriptType, ...] = ("POST", "PRE", "HOLD")
_MAX_SUBMIT_DELAY = 600


class ReadyNodes:
    """The nodes whose jobs may be submitted, by priority and within their throttles.

    FINAL and SERVICE nodes are exempt from throttles, under which they could wait for ever.
    """

    def __init__(self, category_limits: Mapping[str, int], *, depth_first: bool) -> None:
        self._limits = category_limits
        self._order = itertools.count(0, -1 if depth_first else 1)
        self._exempt: deque[DagNode] = deque()
        self._heap: list[_Entry] = []
        # A node of a full category waits here, so that it is not passed over again and again.
        self._throttled: defaultdict[str, list[_Entry]] = defaultdict(list)
        self._queued: Counter[str] = Counter()
        self._total = 0

    def add(self, node: DagNode) -> None:
        if node.is_ordinary:
            heapq.heappush(self._heap, (-node.priority, next(self._order), node))
        else:
            self._exempt.append(node)

    def take(self, max_jobs: int, *, too_many_idle: bool) -> DagNode | None:
        if self._exempt:
            return self._exempt.popleft()
        while self._heap and not too_many_idle and not 0 < max_jobs <= self._total:
            entry = heapq.heappop(self._heap)
            if not self._is_full(category := entry[-1].category):
                return entry[-1]
            heapq.heappush(self._throttled[category], entry)
        return None

    def why_not_submitted(self, node: DagNode, max_jobs: int) -> str:
        if 0 < max_jobs <= self._total:
            return f"the DAG has the {max_jobs} node(s) in the queue that -maxjobs allows"
        if self._is_full(node.category):
            return f"category {node.category} is at its MAXJOBS of {self._limits[node.category]}"
        return ""

    def _is_full(self, category: str) -> bool:
        return category in self._limits and self._queued[category] >= self._limits[category]

    def entered_queue(self, node: DagNode) -> None:
        if node.is_ordinary:
            self._total += 1
            self._queued[node.category] += 1

    def left_queue(self, node: DagNode) -> None:
        if node.is_ordinary:
            self._total -= 1
            self._queued[node.category] -= 1
            if throttled := self._throttled.get(node.category):
                heapq.heappush(self._heap, heapq.heappop(throttled))


class Workflow:
    """The status of every node of a running DAG, and the rules that change it."""

    def __init__(
        self,
        dag: Dag,
        limits: Throttles,
        policy: DagPolicy,
        saved: Mapping[str, NodeProgress] | None = None,
        stop: DagStop | None = None,
    ) -> None:
        self.dag = dag
        self.limits = limits
        self.halted = False
        self.stopped: DagStop | None = None
        self.progress = dict.fromkeys(dag.nodes.values(), NodeProgress())
        # SERVICE nodes are not counted: the DAG neither waits for them nor fails with them.
        self.counts = Counter(
            NodeStatus.NOT_READY for n in self.progress if n.kind is not NodeType.SERVICE
        )
        self.submit_failures: Counter[DagNode] = Counter()
        self.abandoned: list[int] = []  # clusters for the manager to remove
        self.log_lines: list[str] = []  # lines for the manager to log
        self.events: list[NodeEvent] = []  # for the manager to write to the JOBSTATE_LOG
        self._policy = policy
        self._save_points: list[DagNode] = []
        self._submit_problems: dict[DagNode, str] = {}
        self._ready = ReadyNodes(dag.category_limits, depth_first=policy.depth_first)
        self._scripts = {kind: deque[DagNode]() for kind in _SCRIPT_KINDS}
        self._running = dict.fromkeys(_SCRIPT_KINDS, 0)
        self._delayed: list[tuple[float, str]] = []
        self._unfinished_parents = {node: len(node.parents) for node in dag.vertices()}
        self._failed_join_nodes: set[tuple[DagNode, bool]] = set()
        self._changed: dict[DagNode, None] = {}
        self._restore(saved or {})
        if stop:
            self.stop(stop)
        if self._in_final():
            self.end_services()

    @property
    def status(self) -> DagStatus:
        if self.stopped:
            return self.stopped.status
        return DagStatus.NODE_FAILED if self.counts[NodeStatus.ERROR] else DagStatus.OK

    @property
    def is_finished(self) -> bool:
        """Whether nothing more will happen, short of `start_final`."""
        return not any(self.counts[status] for status in _ACTIVE)

    @property
    def exit_code(self) -> int:
        if self.dag.final and self.status is not DagStatus.RM:
            return int(self.progress[self.dag.final].status is not NodeStatus.DONE)
        return self.stopped.exit_code if self.stopped else int(self.status is not DagStatus.OK)

    def take_changes(self) -> dict[str, NodeProgress]:
        changed, self._changed = self._changed, {}
        return {node.name: self.progress[node] for node in changed}

    def take_save_points(self) -> list[DagNode]:
        """The nodes whose save files are due. Nothing starts while there are any."""
        due, self._save_points = list(filter(self.is_active, self._save_points)), []
        self._changed |= dict.fromkeys(due)  # so that a restart does not write them again
        return due

    def add_event(self, node: DagNode, name: str, job: str = "-", time: float = 0) -> None:
        if self.dag.jobstate_log:
            self.events.append(NodeEvent(node, self.progress[node].retries, name, job, time))

    def tick(self, now: float) -> float | None:
        """Queue what was delayed until `now`. Returns when the next delay ends, if there is one."""
        while self._delayed and self._delayed[0][0] <= now:
            self._enqueue(self.dag.nodes[heapq.heappop(self._delayed)[1]])
        busy = (
            self.counts[NodeStatus.SUBMITTED]
            + self.counts[NodeStatus.POSTRUN]
            + self._running["PRE"]
        )
        if self.halted and not (busy or self.is_finished or self._in_final()):
            self.stop(DagStop(DagStatus.HALTED, 1))
        return self._delayed[0][0] if self._delayed else None

    def next_job(self, idle_jobs: int) -> DagNode | None:
        """A node to submit. Answer with `reserved`, `not_submitted` or `job_ended`."""
        if self._save_points or (self.halted and not self._in_final()):
            return None
        too_many_idle = 0 < self.limits.idle <= idle_jobs
        while node := self._ready.take(self.limits.jobs, too_many_idle=too_many_idle):
            if self.progress[node].status is NodeStatus.READY:
                self._set(node, NodeStatus.SUBMITTED, store=False)
                return node
        return None

    def room_for_nodes(self, idle_jobs: int) -> int:
        """About how many more nodes `next_job` would give at most, as things stand."""
        taken = (self.limits.idle, idle_jobs), (self.limits.jobs, self.counts[NodeStatus.SUBMITTED])
        rooms = (max(limit - used, 0) for limit, used in taken if limit)
        return min([self.counts[NodeStatus.READY], *rooms])

    def why_not_submitted(self, node: DagNode, idle_jobs: int) -> str:
        """Why `next_job` passes over a ready node; empty if it is merely not its turn."""
        if self.halted and not self._in_final():
            return "the DAG is halted by its .halt file"
        if failures := self.submit_failures[node]:
            tries = f"on try {failures} of {self._policy.submit_attempts}"
            return f"submitting it failed, {tries}: {self._submit_problems[node]}"
        if 0 < self.limits.idle <= idle_jobs:
            return f"the DAG has the {self.limits.idle} idle or held job(s) that -maxidle allows"
        return self._ready.why_not_submitted(node, self.limits.jobs)

    def next_script(self) -> tuple[DagNode, ScriptType] | None:
        """A script to run. Answer with `script_ended`."""
        for kind, waiting in self._scripts.items():
            paused = kind == "PRE" and (self._save_points or (self.halted and not self._in_final()))
            limit: int = getattr(self.limits, kind.lower())
            while waiting and not paused and not 0 < limit <= self._running[kind]:
                if self.is_active(node := waiting.popleft()):
                    self._running[kind] += 1
                    self._add_script_event(node, kind, "STARTED")
                    return node, kind
        return None

    def is_active(self, node: DagNode) -> bool:
        return self.progress[node].status in _ACTIVE

    def reserved(self, node: DagNode, cluster: int, jobs: int) -> None:
        """Record a node's cluster id. Store this change before submitting the cluster."""
        self._put(node, self.progress[node]._replace(cluster=cluster, jobs=jobs))

    def confirmed(self, node: DagNode) -> None:
        self.submit_failures.pop(node, None)
        if not (progress := self.progress[node]).confirmed:
            submitted = progress.jobs_submitted + progress.jobs
            self._put(node, progress._replace(confirmed=True, jobs_submitted=submitted))
            for proc in range(progress.jobs if self.dag.jobstate_log else 0):
                self.add_event(node, "SUBMIT", f"{progress.cluster}.{proc}")

    def not_submitted(self, node: DagNode, now: float, problem: str = "") -> None:
        """Retry a submission later, or fail the node. With no `problem`, it is retried at once."""
        self._put(node, self.progress[node]._replace(cluster=0, jobs=0, confirmed=False))
        if problem:
            self.submit_failures[node] += 1
            self._submit_problems[node] = problem
            self.add_event(node, "SUBMIT_FAILURE")
        tries, allowed = self.submit_failures[node], self._policy.submit_attempts
        if tries >= allowed:
            self.log_lines.append(f"Job submit failed after {tries} tries.")
            self.job_ended(node, NOT_SUBMITTED, f"Job submit failed: {problem}")
            return
        delay = min(2 ** (tries - 1), _MAX_SUBMIT_DELAY) if problem else 0
        self._set(node, NodeStatus.READY)
        heapq.heappush(self._delayed, (now + delay, node.name))
        if problem:
            self.log_lines.append(
                f"Job submit try {tries}/{allowed} failed, will try again in >= {delay} second(s)."
            )

    def job_held(self, node: DagNode) -> None:
        if node.hold:
            self._scripts["HOLD"].append(node)

    def job_ended(
        self, node: DagNode, code: int, problem: str = "", exits: Sequence[int] = ()
    ) -> None:
        """Record that a node's last job has ended. `exits` has the code of each of its jobs."""
        if (progress := self.progress[node]).status is not NodeStatus.SUBMITTED:
            return
        if code != NOT_SUBMITTED:
            self.add_event(node, "JOB_FAILURE" if code else "JOB_SUCCESS", str(code))
        succeeded = progress.jobs_succeeded + exits.count(0)
        self._put(
            node, progress._replace(job_return=code, problem=problem, jobs_succeeded=succeeded)
        )
        if node.post:
            self._put(node, self.progress[node]._replace(exits=Counter(map(str, sorted(exits)))))
            self._advance(node, NodeStatus.POSTRUN)
        else:
            self._end_try(node, code, problem)

    def script_ended(
        self, node: DagNode, kind: ScriptType, code: int, now: float, cause: str = ""
    ) -> None:
        self._running[kind] -= 1
        script = node.script(kind)
        if kind == "HOLD" or not script or not self.is_active(node):
            return
        problem = f"{kind} Script failed with {describe_exit(code)}" + (cause and f": {cause}")
        if self.progress[node].job_return == NOT_SUBMITTED:
            problem += f". {self.progress[node].problem}"
        if code == script.defer_status:
            self.log_lines.append(f"Deferring it for {script.defer_seconds} second(s).")
            heapq.heappush(self._delayed, (now + script.defer_seconds, node.name))
            return
        if kind == "POST":
            self._add_script_event(node, kind, "TERMINATED")
        self._add_script_event(node, kind, "FAILURE" if code else "SUCCESS")
        (self._end_try if kind == "POST" else self._pre_ended)(node, code, problem)

    def stop(self, stop: DagStop) -> None:
        """Give up every node but the FINAL one."""
        self.stopped = stop
        self._abandon(node for node in self.progress if node.kind is not NodeType.FINAL)

    def end_services(self) -> None:
        self._abandon(node for node in self.progress if node.kind is NodeType.SERVICE)

    def start_final(self) -> bool:
        """Begin the FINAL node, if there is one still to run. Call it once `is_finished`."""
        if not self.dag.final or self._in_final():
            return False
        self.log_lines.append("Starting final node...")
        self._begin(self.dag.final)
        return True

    def _in_final(self) -> bool:
        return bool(
            self.dag.final and self.progress[self.dag.final].status is not NodeStatus.NOT_READY
        )

    def _add_script_event(self, node: DagNode, kind: ScriptType, what: str) -> None:
        if kind == "PRE":
            self.add_event(node, f"PRE_SCRIPT_{what}")
        elif kind == "POST":
            cluster = self.progress[node].cluster
            job = f"{cluster}.0" if cluster else NOOP_JOB if node.noop else "-"
            self.add_event(node, f"POST_SCRIPT_{what}", job)

    def _restore(self, saved: Mapping[str, NodeProgress]) -> None:
        for node in self.progress:
            if node.name in saved:
                self._put(node, saved[node.name], store=False)
                self._enqueue(node)
            elif node.done:
                self._set(node, NodeStatus.DONE, store=False)
        sources = [vertex for vertex, count in self._unfinished_parents.items() if not count]
        self._begin_children([vertex for vertex in sources if vertex.kind is NodeType.JOIN])
        for node in sources:
            if node.kind not in (NodeType.JOIN, NodeType.FINAL):
                self._begin(node)
        for node, progress in self.progress.items():
            if progress.status is NodeStatus.DONE:
                self._begin_children([node])
            elif progress.status is NodeStatus.ERROR:
                self._fail_children(node)

    def _pre_ended(self, node: DagNode, code: int, problem: str) -> None:
        self._put(node, self.progress[node]._replace(pre_return=code))
        if code == node.abort_on:
            self._end_try(node, code, problem)
        elif code == node.pre_skip:
            self.log_lines.append(
                f"PRE_SKIP return value {code} indicates we are done (successfully)"
            )
            self.add_event(node, "PRESKIP", NOOP_JOB)
            self._succeed(node)
        elif code == 0:
            self._advance(node, NodeStatus.READY)
        elif node.post and self._policy.always_run_post:
            self._put(node, self.progress[node]._replace(job_return=SKIPPED))
            self._advance(node, NodeStatus.POSTRUN)
        else:
            self._end_try(node, code, problem)

    def _end_try(self, node: DagNode, code: int, problem: str) -> None:
        """One try of the node is over, and `code` is that of its last step."""
        progress, aborts = self.progress[node], code == node.abort_on
        is_final_try = aborts or code == node.unless_exit or progress.job_return == NOT_SUBMITTED
        if code == 0 and not (aborts and progress.status is NodeStatus.PRERUN):
            self._succeed(node)
        elif progress.retries < node.retries and not is_final_try:
            retry = progress.retries + 1
            self.log_lines.append(
                f"Retrying node {node.name} (retry #{retry} of {node.retries})..."
            )
            self._put(node, progress.next_try())
            self._begin(node)
        elif code:
            after = f" (after {progress.retries} node retries)" if progress.retries else ""
            self._put(node, progress._replace(status=NodeStatus.ERROR, problem=problem + after))
            self._fail_children(node)
        if aborts:
            self.log_lines.append(
                f"Aborting DAG because we got the ABORT exit value from node {node.name}"
            )
            result = code % 256 if node.abort_return is None else node.abort_return
            self.stop(DagStop(DagStatus.ABORT, result))

    def _succeed(self, node: DagNode) -> None:
        self._put(node, self.progress[node]._replace(status=NodeStatus.DONE, problem=""))
        self._begin_children([node])

    def _begin_children(self, finished: list[DagNode]) -> None:
        while finished:
            for child in finished.pop().children:
                self._unfinished_parents[child] -= 1
                if self._unfinished_parents[child]:
                    continue
                if child.kind is NodeType.JOIN:
                    finished.append(child)
                else:
                    self._begin(child)

    def _fail_children(self, failed: DagNode) -> None:
        """Give up the nodes that needed this one to succeed, and begin those that did not.

        A weak child needs its parent to run, so every descendant of a futile node is futile.
        """
        failing = [(failed, True)]
        while failing:
            parent, has_run = failing.pop()
            for child in parent.children:
                if has_run and parent.is_weak_parent_of(child):
                    continue
                if child.kind is NodeType.JOIN:
                    if (child, has_run) not in self._failed_join_nodes:
                        self._failed_join_nodes.add((child, has_run))
                        failing.append((child, has_run))
                elif self.progress[child].status is NodeStatus.NOT_READY:
                    self._set(child, NodeStatus.FUTILE, store=False)
                    failing.append((child, False))
        self._begin_children([failed])

    def _abandon(self, nodes: Iterable[DagNode]) -> None:
        # Not stored: after a crash, the same clusters must be found and removed again.
        for node in filter(self.is_active, nodes):
            progress = self.progress[node]
            if progress.status is NodeStatus.SUBMITTED and progress.cluster:
                self.abandoned.append(progress.cluster)
            self._set(node, NodeStatus.NOT_READY, store=False)
            self._changed.pop(node, None)

    def _begin(self, node: DagNode) -> None:
        if self.progress[node].status is NodeStatus.NOT_READY:
            self._set(node, NodeStatus.PRERUN if node.pre else NodeStatus.READY, store=False)
            if node.save_file and not self.progress[node].retries:
                self._save_points.append(node)
            self._enqueue(node)

    def _advance(self, node: DagNode, status: NodeStatus) -> None:
        self._set(node, status)
        self._enqueue(node)

    def _enqueue(self, node: DagNode) -> None:
        status = self.progress[node].status
        if status is NodeStatus.READY:
            self._ready.add(node)
        elif status in (NodeStatus.PRERUN, NodeStatus.POSTRUN):
            self._scripts["PRE" if status is NodeStatus.PRERUN else "POST"].append(node)

    def _set(self, node: DagNode, status: NodeStatus, *, store: bool = True) -> None:
        self._put(node, self.progress[node]._replace(status=status), store=store)

    def _put(self, node: DagNode, after: NodeProgress, *, store: bool = True) -> None:
        before, self.progress[node] = self.progress[node], after
        if store:
            self._changed[node] = None
        if before.status is after.status:
            return
        if node.kind is not NodeType.SERVICE:
            self.counts[before.status] -= 1
            self.counts[after.status] += 1
        if before.status is NodeStatus.SUBMITTED:
            self._ready.left_queue(node)
        elif after.status is NodeStatus.SUBMITTED:
            self._ready.entered_queue(node)
