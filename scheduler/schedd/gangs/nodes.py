"""A node as the rest of the schedd sees it: a job with an attempt, which no listing shows."""

import os
from typing import Any

from ....shared.classad import Attributes, ClassAd, literal
from ....shared.eventlog.events import EventType
from ....shared.host_address import host_address
from ....shared.job import gangs
from ....shared.job.checkpoints import saves_checkpoints
from ....shared.job.output_names import is_device, with_tag
from ....shared.job.status import JobStatus
from ..job import Job
from ..lifecycle.accounting import exit_details
from ..lifecycle.runs import notice_details
from .course import NodeState


class Node(Job):
    __slots__ = ("number", "state")

    def __init__(self, job: Job, number: int, state: NodeState) -> None:
        super().__init__(job.cluster, job.id.proc, {}, attempt=state.attempt)
        self._ad = ClassAd(parent=job.ad)
        self.status = JobStatus.RUNNING
        self.number = number
        self.state = state


def node_attributes(job: ClassAd, number: int, count: int) -> Attributes:
    """What one node of `count` has different from its job."""
    numbered = {
        name: text.replace(gangs.NODE_MARK, str(number))
        for name, text in job.attributes().items()
        if gangs.NODE_MARK in text
    }
    for name in ("Out", "Err") if number else ():
        path = job.string(name)
        if path and not is_device(path) and gangs.NODE_MARK not in path:
            # Under a launcher, node 0 gathers what the program prints.
            own = os.devnull if gangs.LAUNCHER in job else with_tag(path, f"node{number}")
            numbered[name] = literal(own)
    if saves_checkpoints(job):  # a job has room for only one, not one for each node
        numbered |= {"WhenToTransferOutput": literal("ON_EXIT"), "SuccessCheckpointExitCode": "-1"}
    return numbered | {gangs.NODE: str(number), gangs.NODES: str(count)}


def node_events(
    number: int, before: NodeState, after: NodeState
) -> list[tuple[EventType, dict[str, Any]]]:
    events: list[tuple[EventType, dict[str, Any]]] = []
    if after.start and not before.start:
        host = host_address(after.slot.partition("@")[2])
        place = {"Node": number, "ExecuteHost": host, "SlotName": after.start.slot}
        events.append((EventType.NODE_EXECUTE, place))
    if after.result and after.result.notice and not before.result:
        events.append((EventType.REMOTE_ERROR, notice_details(after.result.notice, after.slot)))
    if after.result and after.result.exit and not before.result:
        usage = after.usage
        run = {
            "RemoteUserCpu": round(usage.user_cpu, 3),
            "RemoteSysCpu": round(usage.system_cpu, 3),
            "SentBytes": usage.output_bytes,
            "ReceivedBytes": usage.input_bytes,
        }
        totals = {f"Total{name}": amount for name, amount in run.items()}
        details = {"Node": number, **exit_details(after.result.exit), **run, **totals}
        events.append((EventType.NODE_TERMINATED, details))
    return events
