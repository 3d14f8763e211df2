"""The nodes of a gang (a parallel universe job), as pure functions of their states.

`queue.gangs` keeps those states and carries out the results.
"""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ....shared.classad import Attributes, ClassAd, literal
from ....shared.collector.host_address import host_address
from ....shared.eventlog.events import EventType
from ....shared.job import gangs
from ....shared.job.checkpoints import saves_checkpoints
from ....shared.job.output_names import is_device, with_tag
from ....shared.job.status import JobStatus
from ....shared.protocol.orders import DesiredState, Order
from ....shared.protocol.reports import Ended, NodeContact, Outcome, Phase, Progress, Start, Usage
from ..jobs import Attempt, AttemptState, Job
from .accounting import exit_details
from .events import AttemptFinished, AttemptLost, AttemptProgressed, JobEvent, OutputsReceived
from .runs import notice_details

_BY_STRENGTH: tuple[DesiredState, ...] = ("run", "suspend", "vacate", "kill")
_STOPS = ("vacate", "kill")
_BY_SEVERITY: tuple[Outcome, ...] = ("failed", "broken", "evicted", "refused")


class GangNodeState(msgspec.Struct, frozen=True, omit_defaults=True):
    """What is known of one node. It is stored with the node's job, as JSON."""

    proc: int  # of the job that it belongs to
    slot: str
    attempt: Attempt | None  # None once it has a result
    contact: NodeContact | None = None  # known from when it reaches the barrier
    start: Start | None = None
    usage: Usage = msgspec.field(default_factory=Usage)
    result: Ended | None = None
    was_stopped: bool = False  # it ended after it had been told to


def advance(node: GangNodeState, event: JobEvent) -> GangNodeState | None:
    """Return the node's state after the event, or None if the event does not apply."""
    attempt = node.attempt
    if attempt is None:
        return None
    if isinstance(event, AttemptFinished):
        return _ended(node, attempt, replace(event.report, outputs=()))
    if attempt.state is AttemptState.COMMITTING:
        return None
    match event:
        case AttemptProgressed(report):
            state = AttemptState.RUNNING if attempt.state is AttemptState.OFFERED else attempt.state
            attempt = replace(attempt, state=state, phase=report.phase, by_policy=report.by_policy)
            contact, start = node.contact or report.contact, node.start or report.start
            return replace(node, attempt=attempt, contact=contact, start=start, usage=report.usage)
        case OutputsReceived(result, renames):
            committing = replace(
                attempt, state=AttemptState.COMMITTING, result=result, renames=renames
            )
            return replace(node, attempt=committing)
        case AttemptLost(reason):
            return _ended(node, attempt, Ended(attempt.number, "evicted", reason))
    return None


def common_order(attempts: Iterable[Attempt]) -> Order:
    """Return the strongest order that any of the gang's jobs is under."""
    return max(attempts, key=lambda attempt: _BY_STRENGTH.index(attempt.desired_state)).order


def pass_down_order(
    nodes: Sequence[GangNodeState], order: Order, *, is_leader_done: bool
) -> dict[int, GangNodeState]:
    """Return the nodes that need a new order. With `is_leader_done`, node 0's exit ends all."""
    if order.desired not in _STOPS and _failures(nodes):
        order = Order(order.attempt, "vacate")
    changed = {}
    for number, node in enumerate(nodes):
        attempt = node.attempt
        if attempt is None or attempt.state is AttemptState.COMMITTING:
            continue
        desired = order.desired
        if is_leader_done and desired not in _STOPS and attempt.phase != "output":
            desired = "vacate"
        if desired in _STOPS and _BY_STRENGTH.index(desired) > _BY_STRENGTH.index(
            attempt.desired_state
        ):
            attempt = replace(
                attempt, state=AttemptState.STOPPING, desired_state=desired, signal=order.signal
            )
        elif desired != attempt.desired_state and attempt.state is AttemptState.RUNNING:
            attempt = replace(attempt, desired_state=desired)
        else:
            continue
        changed[number] = replace(node, attempt=attempt)
    return changed


def contacts_if_ready(nodes: Sequence[GangNodeState]) -> list[NodeContact] | None:
    """Return all nodes' addresses if the barrier may open: all have come, and none stopped."""
    contacts = [node.contact for node in nodes if node.contact]
    is_stopped = any(
        node.attempt.desired_state in _STOPS if node.attempt else node.was_stopped for node in nodes
    )
    return (
        contacts if len(contacts) == len(nodes) and not (is_stopped or _failures(nodes)) else None
    )


def has_leader_exited(nodes: Sequence[GangNodeState]) -> bool:
    return nodes[0].result is not None and nodes[0].result.outcome == "exited"


def combined_progress(nodes: Sequence[GangNodeState], proc: int, number: int) -> Progress | None:
    """Sum up the nodes in one report for the job `proc`, once every node has begun."""
    live = [node.attempt for node in nodes if node.attempt]
    if not live or not all(node.start for node in nodes):
        return None
    own = [node for node in nodes if node.proc == proc]
    is_suspended = all(attempt.phase == "suspended" for attempt in live)
    by_policy = is_suspended and any(attempt.by_policy for attempt in live)
    phase: Phase = "suspended" if is_suspended else "running"
    return Progress(number, phase, _start(own), _usage(own), by_policy)


def combined_result(
    nodes: Sequence[GangNodeState], proc: int, number: int, *, for_all: bool
) -> Ended | None:
    """Sum up the result, once every node has ended. With `for_all`, each must exit itself."""
    results = [node.result for node in nodes if node.result]
    if len(results) < len(nodes):
        return None
    needed = results if for_all else results[:1]
    cut_short = [result for result in needed if result.outcome != "exited"]
    cause = next(iter(_failures(nodes) or cut_short), results[0])
    own = [node for node in nodes if node.proc == proc]
    return replace(cause, attempt=number, start=_start(own), usage=_usage(own))


def _ended(node: GangNodeState, attempt: Attempt, result: Ended) -> GangNodeState:
    return replace(
        node,
        attempt=None,
        start=node.start or result.start,
        usage=result.usage or node.usage,
        result=result,
        was_stopped=attempt.desired_state in _STOPS,
    )


def _failures(nodes: Sequence[GangNodeState]) -> list[Ended]:
    """Return the results that spoil the whole attempt, the most severe first."""
    found = [
        _with_node_number(number, result)
        for number, node in enumerate(nodes)
        if (result := node.result) and result.outcome != "exited"
        if result.outcome == "failed" or not node.was_stopped
    ]
    return sorted(found, key=lambda result: _BY_SEVERITY.index(result.outcome))


def _with_node_number(number: int, result: Ended) -> Ended:
    hold = result.hold and replace(result.hold, reason=f"Node {number}: {result.hold.reason}")
    return replace(result, reason=f"Node {number}: {result.reason}", hold=hold)


def _start(nodes: Sequence[GangNodeState]) -> Start | None:
    """Return the first node's start, with the cores of all, since usage is charged by those."""
    starts = [node.start for node in nodes if node.start]
    if not starts:
        return None
    cores = sum(start.provisioned.get("Cpus", 0) for start in starts)
    return replace(starts[0], provisioned=starts[0].provisioned | {"Cpus": cores})


def _usage(nodes: Sequence[GangNodeState]) -> Usage:
    """Add up usage. Sizes are the largest node's, as the next attempt's requests follow them."""
    usages = [node.usage for node in nodes]
    return Usage(
        seconds=max(usage.seconds for usage in usages),
        user_cpu=sum(usage.user_cpu for usage in usages),
        system_cpu=sum(usage.system_cpu for usage in usages),
        peak_memory_kib=max(usage.peak_memory_kib for usage in usages),
        disk_kib=max(usage.disk_kib for usage in usages),
        processes=sum(usage.processes for usage in usages),
        input_bytes=sum(usage.input_bytes for usage in usages),
        output_bytes=sum(usage.output_bytes for usage in usages),
        quiet_seconds=min(usage.quiet_seconds for usage in usages),
    )


class GangNode(Job):
    """A node as the rest of the schedd sees it: a job with an attempt, which no listing shows."""

    __slots__ = ("number", "state")

    def __init__(self, job: Job, number: int, state: GangNodeState) -> None:
        super().__init__(job.cluster, job.id.proc, {}, attempt=state.attempt)
        self._ad = ClassAd(parent=job.ad)
        self.status = JobStatus.RUNNING
        self.number = number
        self.state = state


def node_attributes(job: ClassAd, number: int, count: int) -> Attributes:
    """Return the attributes in which node `number` of `count` differs from its job."""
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
    number: int, before: GangNodeState, after: GangNodeState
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
