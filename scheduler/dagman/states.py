"""The states of a node and of a whole DAG, and the limits on them. The numbers are HTCondor's."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from .graph import DagNode

# What $RETURN is for a job that has no exit code of its own.
NOT_SUBMITTED = -1001
REMOVED = -1002
SKIPPED = -1004

# The id that the JOBSTATE_LOG gives to the job of a NOOP or skipped node.
NOOP_JOB = "0.2147483647"


class NodeStatus(IntEnum):
    """A node's state, as in the node status file."""

    NOT_READY = 0
    READY = 1
    PRERUN = 2
    SUBMITTED = 3
    POSTRUN = 4
    DONE = 5
    ERROR = 6
    FUTILE = 7


class DagStatus(IntEnum):
    """A DAG's state, as in $DAG_STATUS."""

    OK = 0
    ERROR = 1
    NODE_FAILED = 2
    ABORT = 3
    RM = 4
    HALTED = 6


class NodeProgress(NamedTuple):
    """All that is stored about a node, so that it can go on after a crash. The order is stored."""

    status: NodeStatus = NodeStatus.NOT_READY
    retries: int = 0
    cluster: int = 0
    jobs: int = 0
    confirmed: bool = False  # the schedd said that it queued the cluster
    pre_return: int = -1
    job_return: int = 0
    problem: str = ""
    exits: Mapping[str, int] = {}  # how many of its jobs ended with each $RETURN
    jobs_submitted: int = 0  # in all its tries, as is the next
    jobs_succeeded: int = 0

    def next_try(self) -> "NodeProgress":
        return NodeProgress(
            retries=self.retries + 1,
            jobs_submitted=self.jobs_submitted,
            jobs_succeeded=self.jobs_succeeded,
        )


class NodeEvent(NamedTuple):
    """Something that happened in one try of a node, by its name in the JOBSTATE_LOG."""

    node: DagNode
    retries: int
    name: str
    job: str  # a job's id, a dash, or for JOB_SUCCESS and JOB_FAILURE the exit code
    time: float  # 0 for now


class DagStop(NamedTuple):
    """Why a DAG was stopped early, and the exit code that DAGMan then has."""

    status: DagStatus
    exit_code: int


class Throttles(NamedTuple):
    """-maxjobs, -maxidle, -maxpre, -maxpost and -maxhold. Zero is no limit."""

    jobs: int = 0
    idle: int = 0
    pre: int = 0
    post: int = 0
    hold: int = 0


class DagPolicy(NamedTuple):
    """The settings that change how a `Workflow` decides."""

    submit_attempts: int = 6
    always_run_post: bool = False
    depth_first: bool = False


def describe_exit(code: int) -> str:
    return f"signal {-code}" if code < 0 else f"status {code}"
