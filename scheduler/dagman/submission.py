"""Turns a node into a cluster of jobs, in this process."""

import os
from collections.abc import Callable

from ...shared.classad import ClassAd, literal
from ...shared.client import Schedd
from ...shared.config.settings import dagman as settings
from ...shared.job.cluster import Cluster
from ...shared.macros import Location, MacroError
from ...shared.submit import Description, Options, SubmitError, build
from .graph import DagError, Kind, Node
from .options import DagFiles, DagOptions
from .parser import refuse_recursion
from .states import Phase
from .submit_file import Extras, as_text, prepare
from .workflow import Workflow

MAX_SUBDAG_DEPTH = 100

# In the ad of an inner DAG's manager: for each DAG around it, the list of that one's files.
_OUTER_DAGS = "DAGManOuterDags"
_INLINE = "<inline>"
_MAX_PARENT_CHARACTERS = 2000
_MAX_WARNINGS = 100
_OF_THIS_JOB = ("CONDOR_ID", "_CONDOR_JOB_AD")
_ACCOUNTING = ("AccountingGroup", "AcctGroup", "AcctGroupUser")


class Submitter:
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
        self._environ = {key: text for key, text in os.environ.items() if key not in _OF_THIS_JOB}
        outer = manager.evaluate(_OUTER_DAGS)
        self._lineage = [
            *(outer if isinstance(outer, list) else ()),
            [*map(os.path.abspath, options.dags)],
        ]
        self._shared = {
            "DAGManJobId": str(manager.integer("ClusterId")),
            "DAGManNodesLog": literal(os.path.abspath(DagFiles(options).nodes_log)),
        }
        for name in ("JobBatchName", "JobBatchId", *_ACCOUNTING):
            if value := manager.string(name).strip():
                self._shared[name] = literal(value)

    def build(self, node: Node) -> Cluster:
        """Reserves the cluster's id. The submit file is read only now, as it may be new."""
        parents = _parent_names(node)
        options = Options(
            warn=self._warn,
            directory=node.directory or ".",
            environ=self._environ,
            warn_unused=False,
            single_cluster=True,
        )
        try:
            description = self._with_macros(self._description(node), node, parents)
            clusters = build(description, self._schedd.config, self._schedd.new_cluster, options)
        except MacroError as error:
            if node.inline and error.location and error.location.file == _INLINE:
                file, line = node.inline.location
                error.location = Location(file, line + error.location.line)
            raise error.at(node.location) from None
        if not clusters:
            raise SubmitError("its description makes no jobs", node.location)
        own = {"DAGNodeName": literal(node.name), "DAGParentNodeNames": literal(parents)}
        if node.kind is Kind.SUBDAG:
            own[_OUTER_DAGS] = literal(self._lineage)
        return _with_attributes(clusters[0], self._shared | own)

    def prepare_subdag(self, node: Node) -> None:
        """Check the inner DAG, and write its submit file."""
        if len(self._lineage) > MAX_SUBDAG_DEPTH:
            raise DagError(f"SUBDAGs are nested deeper than the limit of {MAX_SUBDAG_DEPTH}")
        levels = (files for files in self._lineage if isinstance(files, list))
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
            suppress_notification=outer.silences_nodes(self._schedd.config),
            dont_suppress_notification=outer.dont_suppress_notification,
            # A retry goes on from the rescue file that the last try left.
            force=outer.force and not self._workflow.progress[node].retries,
        )
        prepare(inner, Extras(update=True), node.directory)

    def _description(self, node: Node) -> Description:
        if node.inline:
            return Description(node.inline.text, _INLINE)
        file = f"{node.file}.condor.sub" if node.kind is Kind.SUBDAG else node.file
        return Description.from_file(os.path.join(node.directory, file))

    def _with_macros(self, description: Description, node: Node, parents: str) -> Description:
        workflow, name = self._workflow, as_text(node.name)
        before = [
            ("JOB", name),
            ("NODE_NAME", name),
            ("RETRY", str(workflow.progress[node].retries)),
            ("DAGManJobId", self._shared["DAGManJobId"]),
            ("DAG_STATUS", str(workflow.status.value)),
            ("FAILED_COUNT", str(workflow.counts[Phase.ERROR])),
            ("DAG_PARENT_NAMES", as_text(parents)),
        ]
        after = [("priority", str(priority))] if (priority := self._priority(node)) else []
        by_default = self._schedd.config[settings.DAGMAN_DEFAULT_APPEND_VARS]
        for variable, value, appended in node.variables:
            is_late = by_default if appended is None else appended
            (after if is_late else before).append((variable, value))
        if self._options.silences_nodes(self._schedd.config):
            after.append(("notification", "never"))
        return description._replace(macros=before, overrides=after)

    def _priority(self, node: Node) -> int:
        return node.priority + (self._options.priority or 0)

    def _warn(self, message: str) -> None:
        if message not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(message)
            self._log(f"Warning: {message}")


def _parent_names(node: Node) -> str:
    """Empty if they are too many to list, as in HTCondor."""
    names: dict[str, None] = {}
    characters = 0
    for name in node.parent_names():
        names[name] = None
        if (characters := characters + len(name) + 1) > _MAX_PARENT_CHARACTERS:
            return ""
    return ",".join(names)


def _with_attributes(cluster: Cluster, attributes: dict[str, str]) -> Cluster:
    """They replace the description's own, in any spelling."""
    names = {name.lower() for name in attributes}
    ad, *jobs = (
        {name: text for name, text in each.items() if name.lower() not in names}
        for each in (cluster.ad, *cluster.jobs)
    )
    return Cluster(cluster.id, ad | attributes, jobs)
