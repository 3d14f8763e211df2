"""DAGs in condor_q: which jobs belong to one, and the tree of `-dag`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ...shared.classad import ClassAd
from ...shared.client import Schedd, Selection
from ...shared.job.status import Universe
from ..output.table import Column
from .jobs import Field, job_table

NEEDS = ("Owner", "DAGManJobId", "DAGNodeName")

_NAME_WIDTH = 17


def with_nodes(schedd: Schedd, selection: Selection) -> Selection:
    """Where the selection names a DAG's job, it names its nodes too, and theirs."""
    named = {*selection.clusters, *(cluster for cluster, _ in selection.jobs)}
    is_manager = f"JobUniverse == {Universe.SCHEDULER:d}"
    if not named or not list(schedd.query(Selection((), list(named), (), is_manager), [], 1)):
        return selection
    nodes: defaultdict[int, set[int]] = defaultdict(set)
    every_node = Selection(constraint="DAGManJobId isnt undefined")
    for job in schedd.query(every_node, ["ClusterId", "DAGManJobId"]):
        nodes[job.integer("DAGManJobId")].add(job.integer("ClusterId"))
    clusters, unvisited = set(selection.clusters), list(named)
    while unvisited:
        found = nodes.pop(unvisited.pop(), set())
        clusters |= found
        unvisited += found
    return selection._replace(clusters=sorted(clusters))


def tree_table(fields: Sequence[Field], jobs: Iterable[ClassAd]) -> Iterator[str]:
    """Each DAG is followed by its nodes, whose names replace the first field, the owner."""
    ordered = list(_in_tree_order(list(jobs)))
    depths = {id(job): depth for job, depth in ordered}

    def name(job: ClassAd) -> str:
        node = job.string("DAGNodeName")
        return f"{' ' * depths[id(job)]}|-{node}" if node else job.string("Owner")

    first = Field(Column("OWNER/NODENAME", _NAME_WIDTH), name, NEEDS)
    return job_table([first, *fields[1:]], (job for job, _ in ordered))


def _in_tree_order(jobs: list[ClassAd]) -> Iterator[tuple[ClassAd, int]]:
    """`jobs` are in order of id, and a DAG is older than its nodes."""
    nodes: dict[int, list[ClassAd]] = {}
    roots: list[ClassAd] = []
    for job in jobs:
        cluster, dag = job.integer("ClusterId"), job.integer("DAGManJobId")
        (nodes.get(dag, roots) if dag < cluster else roots).append(job)
        nodes.setdefault(cluster, [])
    stack = [(job, 0) for job in reversed(roots)]
    while stack:
        job, depth = stack.pop()
        yield job, depth
        stack += ((node, depth + 1) for node in reversed(nodes.pop(job.integer("ClusterId"), [])))
