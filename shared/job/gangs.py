"""The attributes of parallel jobs. A cluster's jobs are a gang, whose nodes all run at once."""

from ..classad import ClassAd
from .status import Universe

MAX_NODES = 1024
MAX_JOBS = 64
NODE_MARK = "#pArAlLeLnOdE#"  # what $(Node) stands for until a node has its number

LAUNCHER = "ParallelLauncher"
LAUNCHERS = {"mpi": "HasMPI", "pvm": "HasPVM"}  # with what a machine must advertise

# Only a node's own ad has these.
NODE = "Node"
NODES = "NumNodes"
SECRET = "GangSecret"


def is_parallel(job: ClassAd) -> bool:
    return job.integer("JobUniverse") == Universe.PARALLEL


def on_first_node(path: str) -> str:
    return path.replace(NODE_MARK, "0")


def node_count(job: ClassAd) -> int:
    """The nodes that this job adds to its gang."""
    return max(1, min(job.integer("MaxHosts", 1), MAX_NODES))


def waits_for_all(job: ClassAd) -> bool:
    """Whether the gang outlasts node 0. A launcher's nodes end with that one by themselves."""
    return job.string("ParallelShutdownPolicy").upper() == "WAIT_FOR_ALL" or LAUNCHER in job
