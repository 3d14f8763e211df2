"""Submits and removes the nodes' jobs, and checks them against the queue after missed events."""

import math
import os
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from functools import lru_cache, partial

from ...shared.classad import ClassAd, literal
from ...shared.client import NoPoolError, RefusedError, Schedd, Selection
from ...shared.config.settings import dagman as settings
from ...shared.errors import KunturError
from ...shared.job import reuse
from ...shared.job.status import JobStatus
from ...shared.job.submission import Cluster
from ...shared.macros import Location, MacroError
from ...shared.protocol.client.jobs import WasSubmitted
from ...shared.submit import BuildCache, Description, SubmitError, SubmitOptions, build
from .graph import DagError, DagNode, NodeType, names_of
from .journal import DagJournal
from .node_jobs import ATTRIBUTES, NodeJobs
from .options import DagFiles, DagOptions
from .parser import refuse_recursion
from .states import NOOP_JOB, NodeStatus
from .submit_file import SubmitFileOptions, escape_macros, prepare_dag
from .workflow import Workflow

MAX_SUBDAG_DEPTH = 100

# In the ad of an inner DAG's manager: for each DAG around it, the list of that one's files.
_OUTER_DAGS = "DAGManOuterDags"
_INLINE = "<inline>"
_MAX_PARENT_CHARACTERS = 2000
_MAX_WARNINGS = 100
_OWN_JOB_VARIABLES = ("CONDOR_ID", "_CONDOR_JOB_AD")
_ACCOUNTING = ("AccountingGroup", "AcctGroup", "AcctGroupUser")
_BATCH_NODES = 250
_BATCH_SECONDS = 0.5  # DAGMan hears of nothing while it builds a batch
# While the pool has jobs of the DAG to go on with, ready nodes gather into a larger batch.
_GATHER_SECONDS_PER_IDLE_JOB = 0.00025
_MAX_GATHER_SECONDS = 0.25
_MAX_IDS_AT_ONCE = 100
_CLUSTERS_PER_REQUEST = 500


class NodeClusterBuilder:
    """Turns a node's submit description into a cluster of jobs, without running condor_submit."""

    def __init__(
        self,
        schedd: Schedd,
        workflow: Workflow,
        options: DagOptions,
        manager: ClassAd,
        log: Callable[[str], None],
    ) -> None:
        """`manager` is the ad of DAGMan's own job."""
        self._schedd = schedd
        self._workflow = workflow
        self._options = options
        self._manager = manager
        self._log = log
        self._warned: set[str] = set()
        self._environ = {
            key: text for key, text in os.environ.items() if key not in _OWN_JOB_VARIABLES
        }
        outer = manager.evaluate(_OUTER_DAGS)
        self._enclosing_dags = [
            *(outer if isinstance(outer, list) else ()),
            [*map(os.path.abspath, options.dags)],
        ]
        outermost = self._enclosing_dags[0]
        self._outermost_dag = str(outermost[0]) if isinstance(outermost, list) and outermost else ""
        self._shared = {
            "DAGManJobId": str(manager.integer("ClusterId")),
            "DAGManNodesLog": literal(os.path.abspath(DagFiles(options).nodes_log)),
        }
        for name in ("JobBatchName", "JobBatchId", *_ACCOUNTING):
            if value := manager.string(name).strip():
                self._shared[name] = literal(value)

    def build(self, node: DagNode, new_cluster: Callable[[], int], cache: BuildCache) -> Cluster:
        """Build the cluster, with a new id. The submit file is read only now: it may be new."""
        parents = _parent_names(tuple(node.parents))
        options = SubmitOptions(
            warn=self.warn,
            directory=node.directory or ".",
            environ=self._environ,
            warn_unused=False,
            single_cluster=True,
            dag=self._outermost_dag,
            recorded=[name for name, _, _ in node.variables],
        )
        try:
            description = self._with_macros(self._description(node), node, parents)
            clusters = build(description, self._schedd.config, new_cluster, options, cache=cache)
        except MacroError as error:
            if node.inline and error.location and error.location.file == _INLINE:
                file, line = node.inline.location
                error.location = Location(file, line + error.location.line)
            raise error.at(node.location) from None
        if not clusters:
            raise SubmitError("its description makes no jobs", node.location)
        own = {"DAGNodeName": literal(node.name), "DAGParentNodeNames": literal(parents)}
        if node.kind is NodeType.SUBDAG:
            own[_OUTER_DAGS] = literal(self._enclosing_dags)
        is_doubted = node.post and self._workflow.progress[node].retries
        if is_doubted and reuse.saves_result(ClassAd(clusters[0].ad)):
            own[reuse.REUSE_RESULTS] = literal(reuse.REFRESH)  # POST may have refused the saved one
        return _with_attributes(clusters[0], self._shared | own)

    def prepare_subdag(self, node: DagNode) -> None:
        """Check the inner DAG, and write its submit file."""
        if len(self._enclosing_dags) > MAX_SUBDAG_DEPTH:
            raise DagError(f"SUBDAGs are nested deeper than the limit of {MAX_SUBDAG_DEPTH}")
        levels = (files for files in self._enclosing_dags if isinstance(files, list))
        refuse_recursion(node, [str(file) for files in levels for file in files])
        outer = self._options
        inner = DagOptions(
            [node.file],
            priority=self._priority(node) or None,
            autorescue=outer.autorescue,
            outfile_dir=outer.outfile_dir and os.path.abspath(outer.outfile_dir),
            dagman=outer.dagman,
            include_env=outer.include_env,
            insert_env=outer.insert_env,
            import_env=outer.import_env,
            usedagdir=outer.usedagdir,
            suppress_notification=outer.suppresses_notification(self._schedd.config),
            dont_suppress_notification=outer.dont_suppress_notification,
            # A retry goes on from the rescue file that the last try left.
            force=outer.force and not self._workflow.progress[node].retries,
        )
        prepare_dag(inner, SubmitFileOptions(update=True), node.directory)

    def _description(self, node: DagNode) -> Description:
        if node.inline:
            return Description(node.inline.text, _INLINE)
        file = f"{node.file}.condor.sub" if node.kind is NodeType.SUBDAG else node.file
        return Description.from_file(os.path.join(node.directory, file))

    def _with_macros(self, description: Description, node: DagNode, parents: str) -> Description:
        workflow, name = self._workflow, escape_macros(node.name)
        before = [
            ("JOB", name),
            ("NODE_NAME", name),
            ("RETRY", str(workflow.progress[node].retries)),
            ("DAGManJobId", self._shared["DAGManJobId"]),
            ("DAG_STATUS", str(workflow.status.value)),
            ("FAILED_COUNT", str(workflow.counts[NodeStatus.ERROR])),
            ("DAG_PARENT_NAMES", escape_macros(parents)),
        ]
        after = [("priority", str(priority))] if (priority := self._priority(node)) else []
        by_default = self._schedd.config[settings.DAGMAN_DEFAULT_APPEND_VARS]
        for variable, value, appended in node.variables:
            is_late = by_default if appended is None else appended
            (after if is_late else before).append((variable, value))
        if self._options.suppresses_notification(self._schedd.config):
            after.append(("notification", "never"))
        return description._replace(macros=before, overrides=after)

    def _priority(self, node: DagNode) -> int:
        return node.priority + (self._options.priority or 0)

    def warn(self, message: str) -> None:
        """Log a warning, unless another node has drawn it already."""
        if message not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(message)
            self._log(f"Warning: {message}")


@lru_cache(maxsize=16)  # the nodes of a layer have the same parents
def _parent_names(parents: tuple[DagNode, ...]) -> str:
    """The parents' names with commas between, or nothing if they are too many, as in HTCondor."""
    names: dict[str, None] = {}
    characters = 0
    for name in names_of(parents):
        names[name] = None
        if (characters := characters + len(name) + 1) > _MAX_PARENT_CHARACTERS:
            return ""
    return ",".join(names)


def _with_attributes(cluster: Cluster, attributes: dict[str, str]) -> Cluster:
    """The cluster with these attributes, which replace the description's own in any spelling."""
    names = {name.lower() for name in attributes}
    ad, *jobs = (
        {name: text for name, text in each.items() if name.lower() not in names}
        for each in (cluster.ad, *cluster.jobs)
    )
    return Cluster(cluster.id, ad | attributes, jobs)


class _Batch:
    """The nodes that are submitted together, and what they share while they are built."""

    def __init__(self) -> None:
        self.clusters: dict[DagNode, Cluster] = {}
        self.spare_ids: deque[int] = deque()
        # What its nodes waited for ended before the batch began, so their files will not change.
        self.cache = BuildCache()


class NodeSubmitter:
    """Makes the nodes' requests to the schedd.

    Any method may raise NoPoolError, after which `reconcile` finds out what the schedd did.
    """

    def __init__(
        self,
        schedd: Schedd,
        workflow: Workflow,
        jobs: NodeJobs,
        journal: DagJournal,
        builder: NodeClusterBuilder,
    ) -> None:
        self._schedd = schedd
        self._workflow = workflow
        self._jobs = jobs
        self._journal = journal
        self._builder = builder
        self._suspects: set[DagNode] = set()  # of a refused batch, and not yet tried alone
        self._last_batch_size = 0
        self._gathering_since = -math.inf  # when a batch last took every node that it might

    def submit_batch(self) -> float:
        """Submit some of the ready nodes, with one commit. Returns when to call it again."""
        workflow, now = self._workflow, time.monotonic()
        wait = self._jobs.counts[JobStatus.IDLE] * _GATHER_SECONDS_PER_IDLE_JOB
        if (due := self._gathering_since + min(wait, _MAX_GATHER_SECONDS)) > now:
            return due
        batch, due = _Batch(), math.inf
        while len(batch.clusters) < _BATCH_NODES and time.monotonic() < now + _BATCH_SECONDS:
            if not (node := workflow.next_job(self._jobs.idle)):
                self._gathering_since = now if batch.clusters else -math.inf
                break
            due = now
            # The schedd takes a batch whole or not at all, so a retry goes alone.
            goes_alone = workflow.submit_failures[node] or node in self._suspects
            if goes_alone and batch.clusters:
                workflow.not_submitted(node, time.monotonic())
                break
            self._suspects.discard(node)
            self._build(node, batch)
            if goes_alone:
                break
        if due == now:
            self._last_batch_size = len(batch.clusters)
        built = batch.clusters.items()
        self._commit({node: cluster for node, cluster in built if workflow.is_active(node)})
        return due

    def remove_unwanted(self) -> None:
        for cluster in self._workflow.abandoned:
            self._jobs.forget(cluster)
        self._remove(self._workflow.abandoned, "DAG Abort: the DAG is exiting")
        self._remove(self._jobs.failed_clusters, "DAG Abort: another job of the node failed")

    def reconcile(self) -> None:
        """Read the jobs from the queue, then the history: they move that way, so none is lost."""
        jobs, progress = self._jobs, self._workflow.progress
        if unsure := [
            each.id for each in jobs.clusters.values() if not progress[each.node].confirmed
        ]:
            self._schedd.call(WasSubmitted(max(unsure)))  # the last batch may still be on its way
        for clusters in _batches(list(jobs.clusters)):
            queued = jobs.observe_ads(self._schedd.query(Selection(clusters=clusters), ATTRIBUTES))
            missing = [
                cluster
                for cluster in clusters
                if cluster in jobs.clusters
                and not jobs.clusters[cluster].live.keys() <= queued.get(cluster, set())
            ]
            if not missing:
                continue
            # While a cluster has jobs in the queue, the others may not be materialized yet.
            waiting = {
                cluster
                for cluster in missing
                if jobs.clusters[cluster].live.keys() & queued.get(cluster, set())
            }
            jobs.observe_ads(self._schedd.history(Selection(clusters=missing), ATTRIBUTES))
            for cluster in missing:
                if cluster in jobs.clusters and cluster not in waiting:
                    jobs.vanished(cluster)

    def _build(self, node: DagNode, batch: _Batch) -> None:
        workflow = self._workflow
        workflow.log_lines.append(f"Submitting HTCondor Node {node.name} job(s)...")
        if node.noop:
            workflow.log_lines.append(f"Node {node.name} job completed")
            workflow.add_event(node, "SUBMIT", NOOP_JOB)
            workflow.add_event(node, "JOB_TERMINATED", NOOP_JOB)
            workflow.job_ended(node, 0)
            return
        if node.kind is NodeType.SUBDAG and not self._prepare_subdag(node):
            return
        try:
            cluster = self._builder.build(node, partial(self._new_cluster, batch), batch.cache)
        except NoPoolError:
            workflow.not_submitted(node, time.monotonic())
            raise
        except (KunturError, OSError) as error:
            self._refused(node, error)
            return
        except Exception as error:
            self._refused(node, self._internal_error(error))
            return
        workflow.reserved(node, cluster.id, len(cluster.jobs))
        self._jobs.track(node)
        batch.clusters[node] = cluster

    def _new_cluster(self, batch: _Batch) -> int:
        """An id. Several are asked for at once, but not so many that users see wide gaps."""
        if not batch.spare_ids:
            likely = max(self._last_batch_size, len(batch.clusters), 1)
            in_batch = _BATCH_NODES - len(batch.clusters)
            in_throttles = 1 + self._workflow.room_for_nodes(self._jobs.idle + 1)
            count = min(likely, in_batch, in_throttles, _MAX_IDS_AT_ONCE)
            batch.spare_ids += self._schedd.new_clusters(count)
        return batch.spare_ids.popleft()

    def _prepare_subdag(self, node: DagNode) -> bool:
        try:
            self._builder.prepare_subdag(node)
        except Exception as error:
            problem = (
                error if isinstance(error, KunturError | OSError) else self._internal_error(error)
            )
            # As if its own DAGMan had found the mistake, and exited.
            self._workflow.log_lines.append(f"ERROR: {problem}")
            self._workflow.job_ended(node, 1, str(problem))
            return False
        return True

    def _internal_error(self, error: Exception) -> KunturError:
        """Log an unexpected error in one node's files, which fails only that node."""
        self._workflow.log_lines.extend("".join(traceback.format_exception(error)).splitlines())
        return KunturError(f"Internal error in DAGMan ({error!r}). This is Kuntur's fault.")

    def _commit(self, batch: dict[DagNode, Cluster]) -> None:
        if not batch:
            return
        workflow = self._workflow
        # With the ids on disk, a restarted DAGMan can ask the schedd whether they were used.
        self._journal.record(workflow.take_changes(), workflow.stopped)
        self._journal.sync()
        try:
            warnings = self._schedd.submit(list(batch.values()))
        except RefusedError as error:
            self._handle_refusal(batch, error)
            return
        for warning in warnings:
            self._builder.warn(warning)
        for node, cluster in batch.items():
            workflow.confirmed(node)
            workflow.log_lines.append(
                f"\tassigned HTCondor ID ({cluster.id}.0.0) to node {node.name}"
            )

    def _handle_refusal(self, batch: dict[DagNode, Cluster], error: RefusedError) -> None:
        """Ask the schedd whether the jobs are queued, since an error may come after they were."""
        selection = Selection(clusters=[cluster.id for cluster in batch.values()])
        if list(self._schedd.query(selection, ["ProcId"], 1)) or list(
            self._schedd.history(selection, ["ProcId"], 1)
        ):
            return
        if len(batch) > 1:
            self._workflow.log_lines.append(f"Trying {len(batch)} nodes one by one, after: {error}")
            self._suspects.update(batch)
        for node, cluster in batch.items():
            self._jobs.forget(cluster.id)
            if node in self._suspects:
                self._workflow.not_submitted(node, time.monotonic())
            else:
                self._refused(node, error)

    def _refused(self, node: DagNode, error: Exception) -> None:
        self._workflow.log_lines.append(f"ERROR: node {node.name}: {error}")
        self._workflow.not_submitted(node, time.monotonic(), str(error))

    def _remove(self, clusters: list[int], reason: str) -> None:
        for piece in _batches(clusters):
            ours = Selection(clusters=piece, constraint="DAGManJobId isnt undefined")
            self._schedd.act("remove", ours, reason)
        clusters.clear()


def _batches(clusters: list[int]) -> Iterator[list[int]]:
    for start in range(0, len(clusters), _CLUSTERS_PER_REQUEST):
        yield clusters[start : start + _CLUSTERS_PER_REQUEST]
