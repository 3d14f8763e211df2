"""The values that describe a node's scripts, and the files that a running DAG writes."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


class Script:
    """A PRE or POST script. With `retry`, its exit code `retry_status` makes it run again later."""

    def __init__(
        self,
        executable: str | Path,
        arguments: Iterable[object] | None = None,
        retry: bool = False,
        retry_status: int = 1,
        retry_delay: int = 0,
    ) -> None:
        self.executable = executable
        self.arguments = [str(argument) for argument in arguments or ()]
        self.retry = retry
        self.retry_status = retry_status
        self.retry_delay = retry_delay


@dataclass
class DAGAbortCondition:
    """The exit code of a node that stops the whole DAG, and the DAG's own code then."""

    node_exit_value: int
    dag_return_value: int | None = None


@dataclass
class DotConfig:
    """Where and how DAGMan draws the DAG for Graphviz."""

    path: str | Path
    update: bool = False
    overwrite: bool = True
    include_file: str | Path | None = None


@dataclass
class NodeStatusFile:
    """Where and how often DAGMan writes the state of every node."""

    path: str | Path
    update_time: int | None = None
    always_update: bool | None = False
