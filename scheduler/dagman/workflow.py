"""The state machine of a running DAG. It touches no file, socket or clock.

Its driver asks what to start (`next_job`, `next_script`), reports what ended, and stores what
`take_changes` gives. A workflow built from the stored changes goes on where this one stood.
"""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Mapping

from .graph import Dag, Kind, Node, ScriptKind
from .ready import ReadyNodes
from .states import (
    NOT_SUBMITTED,
    SKIPPED,
    DagStatus,
    Limits,
    Phase,
    Policy,
    Progress,
    Stop,
    outcome,
)

_ACTIVE = (Phase.PRERUN, Phase.READY, Phase.SUBMITTED, Phase.POSTRUN)
_SCRIPT_KINDS: tuple[ScriptKind, ...] = ("POST", "PRE", "HOLD")
_LONGEST_DELAY = 600


class Workflow:
    def __init__(
        self,
        dag: Dag,
        limits: Limits,
        policy: Policy,
        saved: Mapping[str, Progress] | None = None,
        stop: Stop | None = None,
    ) -> None:
        self.dag = dag
        self.limits = limits
        self.halted = False
        self.stopped: Stop | None = None
        self.progress = dict.fromkeys(dag.nodes.values(), Progress())
        # SERVICE nodes are not counted: the DAG neither waits for them nor fails with them.
        self.counts = Counter(Phase.NOT_READY for n in self.progress if n.kind is not Kind.SERVICE)
        self.submit_failures: Counter[Node] = Counter()
        self.abandoned: list[int] = []  # clusters for the driver to remove
        self.notes: list[str] = []  # lines for the driver to log
        self._policy = policy
        self._submit_problems: dict[Node, str] = {}
        self._ready = ReadyNodes(dag.category_limits, depth_first=policy.depth_first)
        self._scripts = {kind: deque[Node]() for kind in _SCRIPT_KINDS}
        self._running = dict.fromkeys(_SCRIPT_KINDS, 0)
        self._delayed: list[tuple[float, str]] = []
        self._unfinished_parents = {node: len(node.parents) for node in dag.vertices()}
        self._futile_junctions: set[Node] = set()
        self._changed: dict[Node, None] = {}
        self._restore(saved or {})
        if stop:
            self.stop(stop)
        if self._in_final():
            self.end_services()

    @property
    def status(self) -> DagStatus:
        if self.stopped:
            return self.stopped.status
        return DagStatus.NODE_FAILED if self.counts[Phase.ERROR] else DagStatus.OK

    @property
    def is_settled(self) -> bool:
        """Whether nothing more will happen, short of `start_final`."""
        return not any(self.counts[phase] for phase in _ACTIVE)

    @property
    def exit_code(self) -> int:
        if self.dag.final and self.status is not DagStatus.RM:
            return int(self.progress[self.dag.final].phase is not Phase.DONE)
        return self.stopped.exit_code if self.stopped else int(self.status is not DagStatus.OK)

    def take_changes(self) -> dict[str, Progress]:
        changed, self._changed = self._changed, {}
        return {node.name: self.progress[node] for node in changed}

    def tick(self, now: float) -> float | None:
        """Take up what was put off until `now`, and say when the next thing is due."""
        while self._delayed and self._delayed[0][0] <= now:
            self._enqueue(self.dag.nodes[heapq.heappop(self._delayed)[1]])
        busy = self.counts[Phase.SUBMITTED] + self.counts[Phase.POSTRUN] + self._running["PRE"]
        if self.halted and not (busy or self.is_settled or self._in_final()):
            self.stop(Stop(DagStatus.HALTED, 1))
        return self._delayed[0][0] if self._delayed else None

    def next_job(self, idle_jobs: int) -> Node | None:
        """A node to submit. Answer with `reserved`, `not_submitted` or `job_ended`."""
        if self.halted and not self._in_final():
            return None
        crowded = 0 < self.limits.idle <= idle_jobs
        while node := self._ready.take(self.limits.jobs, crowded=crowded):
            if self.progress[node].phase is Phase.READY:
                self._set(node, Phase.SUBMITTED, store=False)
                return node
        return None

    def hindrance(self, node: Node, idle_jobs: int) -> str:
        """Why `next_job` passes over a ready node; empty if it is merely not its turn."""
        if self.halted and not self._in_final():
            return "the DAG is halted by its .halt file"
        if failures := self.submit_failures[node]:
            tries = f"on try {failures} of {self._policy.submit_attempts}"
            return f"submitting it failed, {tries}: {self._submit_problems[node]}"
        if 0 < self.limits.idle <= idle_jobs:
            return f"the DAG has the {self.limits.idle} idle or held job(s) that -maxidle allows"
        return self._ready.hindrance(node, self.limits.jobs)

    def next_script(self) -> tuple[Node, ScriptKind] | None:
        """A script to run. Answer with `script_ended`."""
        for kind, waiting in self._scripts.items():
            paused = kind == "PRE" and self.halted and not self._in_final()
            limit: int = getattr(self.limits, kind.lower())
            while waiting and not paused and not 0 < limit <= self._running[kind]:
                if self.is_active(node := waiting.popleft()):
                    self._running[kind] += 1
                    return node, kind
        return None

    def is_active(self, node: Node) -> bool:
        return self.progress[node].phase in _ACTIVE

    def reserved(self, node: Node, cluster: int, jobs: int) -> None:
        """Store this change before submitting the cluster."""
        self._put(node, self.progress[node]._replace(cluster=cluster, jobs=jobs))

    def confirmed(self, node: Node) -> None:
        self.submit_failures.pop(node, None)
        if not self.progress[node].confirmed:
            self._put(node, self.progress[node]._replace(confirmed=True))

    def not_submitted(self, node: Node, now: float, problem: str = "") -> None:
        """With no `problem`, the node is not to blame, and is tried again at once."""
        self._put(node, self.progress[node]._replace(cluster=0, jobs=0, confirmed=False))
        if problem:
            self.submit_failures[node] += 1
            self._submit_problems[node] = problem
        tries, allowed = self.submit_failures[node], self._policy.submit_attempts
        if tries >= allowed:
            self.notes.append(f"Job submit failed after {tries} tries.")
            self.job_ended(node, NOT_SUBMITTED, f"Job submit failed: {problem}")
            return
        delay = min(2 ** (tries - 1), _LONGEST_DELAY) if problem else 0
        self._set(node, Phase.READY)
        heapq.heappush(self._delayed, (now + delay, node.name))
        if problem:
            self.notes.append(
                f"Job submit try {tries}/{allowed} failed, will try again in >= {delay} second(s)."
            )

    def job_held(self, node: Node) -> None:
        if node.hold:
            self._scripts["HOLD"].append(node)

    def job_ended(
        self, node: Node, code: int, problem: str = "", exits: Iterable[int] = ()
    ) -> None:
        """`exits` has the code of each of its jobs."""
        if self.progress[node].phase is not Phase.SUBMITTED:
            return
        self._put(node, self.progress[node]._replace(job_return=code, problem=problem))
        if node.post:
            self._put(node, self.progress[node]._replace(exits=Counter(map(str, sorted(exits)))))
            self._enter(node, Phase.POSTRUN)
        else:
            self._conclude(node, code, problem)

    def script_ended(
        self, node: Node, kind: ScriptKind, code: int, now: float, cause: str = ""
    ) -> None:
        self._running[kind] -= 1
        script = node.script(kind)
        if kind == "HOLD" or not script or not self.is_active(node):
            return
        problem = f"{kind} Script failed with {outcome(code)}" + (cause and f": {cause}")
        if self.progress[node].job_return == NOT_SUBMITTED:
            problem += f". {self.progress[node].problem}"
        if code == script.defer_status:
            self.notes.append(f"Deferring it for {script.defer_seconds} second(s).")
            heapq.heappush(self._delayed, (now + script.defer_seconds, node.name))
        elif kind == "POST":
            self._conclude(node, code, problem)
        else:
            self._pre_ended(node, code, problem)

    def stop(self, stop: Stop) -> None:
        """Give up every node but the FINAL one."""
        self.stopped = stop
        self._abandon(node for node in self.progress if node.kind is not Kind.FINAL)

    def end_services(self) -> None:
        self._abandon(node for node in self.progress if node.kind is Kind.SERVICE)

    def start_final(self) -> bool:
        """Once settled, begin the FINAL node, if there is one still to run."""
        if not self.dag.final or self._in_final():
            return False
        self.notes.append("Starting final node...")
        self._begin(self.dag.final)
        return True

    def _in_final(self) -> bool:
        return bool(self.dag.final and self.progress[self.dag.final].phase is not Phase.NOT_READY)

    def _restore(self, saved: Mapping[str, Progress]) -> None:
        for node in self.progress:
            if node.name in saved:
                self._put(node, saved[node.name], store=False)
                self._enqueue(node)
            elif node.done:
                self._set(node, Phase.DONE, store=False)
        sources = [vertex for vertex, count in self._unfinished_parents.items() if not count]
        self._release([vertex for vertex in sources if vertex.kind is Kind.JUNCTION])
        for node in sources:
            if node.kind not in (Kind.JUNCTION, Kind.FINAL):
                self._begin(node)
        for node, progress in self.progress.items():
            if progress.phase is Phase.DONE:
                self._release([node])
            elif progress.phase is Phase.ERROR:
                self._doom(node)

    def _pre_ended(self, node: Node, code: int, problem: str) -> None:
        self._put(node, self.progress[node]._replace(pre_return=code))
        if code == node.abort_on:
            self._conclude(node, code, problem)
        elif code == node.pre_skip:
            self.notes.append(f"PRE_SKIP return value {code} indicates we are done (successfully)")
            self._succeed(node)
        elif code == 0:
            self._enter(node, Phase.READY)
        elif node.post and self._policy.always_run_post:
            self._put(node, self.progress[node]._replace(job_return=SKIPPED))
            self._enter(node, Phase.POSTRUN)
        else:
            self._conclude(node, code, problem)

    def _conclude(self, node: Node, code: int, problem: str) -> None:
        """One try of the node is over, and `code` is that of its last step."""
        progress, aborts = self.progress[node], code == node.abort_on
        hopeless = aborts or code == node.unless_exit or progress.job_return == NOT_SUBMITTED
        if code == 0 and not (aborts and progress.phase is Phase.PRERUN):
            self._succeed(node)
        elif progress.retries < node.retries and not hopeless:
            retry = progress.retries + 1
            self.notes.append(f"Retrying node {node.name} (retry #{retry} of {node.retries})...")
            self._put(node, Progress(retries=retry))
            self._begin(node)
        elif code:
            after = f" (after {progress.retries} node retries)" if progress.retries else ""
            self._put(node, progress._replace(phase=Phase.ERROR, problem=problem + after))
            self._doom(node)
        if aborts:
            self.notes.append(
                f"Aborting DAG because we got the ABORT exit value from node {node.name}"
            )
            result = code % 256 if node.abort_return is None else node.abort_return
            self.stop(Stop(DagStatus.ABORT, result))

    def _succeed(self, node: Node) -> None:
        self._put(node, self.progress[node]._replace(phase=Phase.DONE, problem=""))
        self._release([node])

    def _release(self, finished: list[Node]) -> None:
        while finished:
            for child in finished.pop().children:
                self._unfinished_parents[child] -= 1
                if self._unfinished_parents[child]:
                    continue
                if child.kind is Kind.JUNCTION:
                    finished.append(child)
                else:
                    self._begin(child)

    def _doom(self, failed: Node) -> None:
        doomed = [failed]
        while doomed:
            for child in doomed.pop().children:
                if child.kind is Kind.JUNCTION:
                    if child not in self._futile_junctions:
                        self._futile_junctions.add(child)
                        doomed.append(child)
                elif self.progress[child].phase is Phase.NOT_READY:
                    self._set(child, Phase.FUTILE, store=False)
                    doomed.append(child)

    def _abandon(self, nodes: Iterable[Node]) -> None:
        # Not stored: after a crash, the same clusters must be found and removed again.
        for node in filter(self.is_active, nodes):
            progress = self.progress[node]
            if progress.phase is Phase.SUBMITTED and progress.cluster:
                self.abandoned.append(progress.cluster)
            self._set(node, Phase.NOT_READY, store=False)
            self._changed.pop(node, None)

    def _begin(self, node: Node) -> None:
        if self.progress[node].phase is Phase.NOT_READY:
            self._set(node, Phase.PRERUN if node.pre else Phase.READY, store=False)
            self._enqueue(node)

    def _enter(self, node: Node, phase: Phase) -> None:
        self._set(node, phase)
        self._enqueue(node)

    def _enqueue(self, node: Node) -> None:
        phase = self.progress[node].phase
        if phase is Phase.READY:
            self._ready.add(node)
        elif phase in (Phase.PRERUN, Phase.POSTRUN):
            self._scripts["PRE" if phase is Phase.PRERUN else "POST"].append(node)

    def _set(self, node: Node, phase: Phase, *, store: bool = True) -> None:
        self._put(node, self.progress[node]._replace(phase=phase), store=store)

    def _put(self, node: Node, after: Progress, *, store: bool = True) -> None:
        before, self.progress[node] = self.progress[node], after
        if store:
            self._changed[node] = None
        if before.phase is after.phase:
            return
        if node.kind is not Kind.SERVICE:
            self.counts[before.phase] -= 1
            self.counts[after.phase] += 1
        if before.phase is Phase.SUBMITTED:
            self._ready.vacate(node)
        elif after.phase is Phase.SUBMITTED:
            self._ready.occupy(node)
