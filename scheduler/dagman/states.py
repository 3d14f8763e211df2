"""Where a node, and a whole DAG, can stand. The numbers are HTCondor's."""

from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

# What $RETURN is for a job that has no exit code of its own.
NOT_SUBMITTED = -1001
REMOVED = -1002
SKIPPED = -1004


class Phase(IntEnum):
    NOT_READY = 0
    READY = 1
    PRERUN = 2
    SUBMITTED = 3
    POSTRUN = 4
    DONE = 5
    ERROR = 6
    FUTILE = 7


class DagStatus(IntEnum):
    OK = 0
    ERROR = 1
    NODE_FAILED = 2
    ABORT = 3
    RM = 4
    HALTED = 6


class Progress(NamedTuple):
    """All that must be remembered about a node to go on after a crash."""

    phase: Phase = Phase.NOT_READY
    retries: int = 0
    cluster: int = 0
    jobs: int = 0
    confirmed: bool = False  # the schedd said that it queued the cluster
    pre_return: int = -1
    job_return: int = 0
    problem: str = ""
    exits: Mapping[str, int] = {}  # how many of its jobs ended with each $RETURN


class Stop(NamedTuple):
    """Why the DAG was cut short."""

    status: DagStatus
    exit_code: int


class Limits(NamedTuple):
    """Zero is no limit."""

    jobs: int = 0
    idle: int = 0
    pre: int = 0
    post: int = 0
    hold: int = 0


class Policy(NamedTuple):
    submit_attempts: int = 6
    always_run_post: bool = False
    depth_first: bool = False


def outcome(code: int) -> str:
    return f"signal {-code}" if code < 0 else f"status {code}"
