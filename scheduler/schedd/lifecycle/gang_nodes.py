"""The course of one attempt of a gang, as pure functions of its nodes' states."""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from ....shared.protocol.gangs import Contact
from ....shared.protocol.orders import Order, Wish
from ....shared.protocol.reports import Ended, Outcome, Phase, Progress, Start, Usage
from ..job import Attempt, AttemptState
from ..lifecycle.happenings import Finished, Happening, Landed, Lost, Progressed

_WISHES: tuple[Wish, ...] = ("run", "suspend", "vacate", "kill")
_STOPS = ("vacate", "kill")
_GRAVITY: tuple[Outcome, ...] = ("failed", "broken", "evicted", "refused")


class NodeState(msgspec.Struct, frozen=True, omit_defaults=True):
    proc: int  # of the job that it belongs to
    slot: str
    attempt: Attempt | None  # None once it has a result
    contact: Contact | None = None  # known from when it reaches the barrier
    start: Start | None = None
    usage: Usage = msgspec.field(default_factory=Usage)
    result: Ended | None = None
    was_stopped: bool = False  # it ended after it had been told to


def advance(node: NodeState, happening: Happening) -> NodeState | None:
    """None if the happening means nothing to it."""
    attempt = node.attempt
    if attempt is None:
        return None
    if isinstance(happening, Finished):
        return _ended(node, attempt, replace(happening.report, outputs=()))
    if attempt.state is AttemptState.COMMITTING:
        return None
    match happening:
        case Progressed(report):
            state = AttemptState.RUNNING if attempt.state is AttemptState.OFFERED else attempt.state
            attempt = replace(attempt, state=state, phase=report.phase, by_policy=report.by_policy)
            contact, start = node.contact or report.contact, node.start or report.start
            return replace(node, attempt=attempt, contact=contact, start=start, usage=report.usage)
        case Landed(result, renames):
            landed = replace(attempt, state=AttemptState.COMMITTING, result=result, renames=renames)
            return replace(node, attempt=landed)
        case Lost(reason):
            return _ended(node, attempt, Ended(attempt.number, "evicted", reason))
    return None


def common_order(attempts: Iterable[Attempt]) -> Order:
    """The strongest that any of the gang's jobs is under."""
    return max(attempts, key=lambda attempt: _WISHES.index(attempt.wish)).order


def steer(nodes: Sequence[NodeState], order: Order, *, is_dismissed: bool) -> dict[int, NodeState]:
    """The nodes that need a new order. `is_dismissed` says that node 0's exit ends the others."""
    if order.wish not in _STOPS and _mishaps(nodes):
        order = Order(order.attempt, "vacate")
    changed = {}
    for number, node in enumerate(nodes):
        attempt = node.attempt
        if attempt is None or attempt.state is AttemptState.COMMITTING:
            continue
        wish = order.wish
        if is_dismissed and wish not in _STOPS and attempt.phase != "output":
            wish = "vacate"
        if wish in _STOPS and _WISHES.index(wish) > _WISHES.index(attempt.wish):
            attempt = replace(attempt, state=AttemptState.STOPPING, wish=wish, signal=order.signal)
        elif wish != attempt.wish and attempt.state is AttemptState.RUNNING:
            attempt = replace(attempt, wish=wish)
        else:
            continue
        changed[number] = replace(node, attempt=attempt)
    return changed


def contacts_if_ready(nodes: Sequence[NodeState]) -> list[Contact] | None:
    """The barrier: open when all have come, and none has been lost or stopped."""
    contacts = [node.contact for node in nodes if node.contact]
    is_stopped = any(
        node.attempt.wish in _STOPS if node.attempt else node.was_stopped for node in nodes
    )
    return contacts if len(contacts) == len(nodes) and not (is_stopped or _mishaps(nodes)) else None


def has_leader_exited(nodes: Sequence[NodeState]) -> bool:
    return nodes[0].result is not None and nodes[0].result.outcome == "exited"


def progress(nodes: Sequence[NodeState], proc: int, number: int) -> Progress | None:
    """As a machine would report it to one of the gang's jobs, once every node has begun."""
    live = [node.attempt for node in nodes if node.attempt]
    if not live or not all(node.start for node in nodes):
        return None
    own = [node for node in nodes if node.proc == proc]
    is_suspended = all(attempt.phase == "suspended" for attempt in live)
    by_policy = is_suspended and any(attempt.by_policy for attempt in live)
    phase: Phase = "suspended" if is_suspended else "running"
    return Progress(number, phase, _start(own), _usage(own), by_policy)


def ending(nodes: Sequence[NodeState], proc: int, number: int, *, for_all: bool) -> Ended | None:
    """Likewise, once every node has ended. `for_all` says that all must exit by themselves."""
    results = [node.result for node in nodes if node.result]
    if len(results) < len(nodes):
        return None
    needed = results if for_all else results[:1]
    cut_short = [result for result in needed if result.outcome != "exited"]
    cause = next(iter(_mishaps(nodes) or cut_short), results[0])
    own = [node for node in nodes if node.proc == proc]
    return replace(cause, attempt=number, start=_start(own), usage=_usage(own))


def _ended(node: NodeState, attempt: Attempt, result: Ended) -> NodeState:
    return replace(
        node,
        attempt=None,
        start=node.start or result.start,
        usage=result.usage or node.usage,
        result=result,
        was_stopped=attempt.wish in _STOPS,
    )


def _mishaps(nodes: Sequence[NodeState]) -> list[Ended]:
    """The ends that spoil the attempt, the gravest first."""
    found = [
        _blaming(number, result)
        for number, node in enumerate(nodes)
        if (result := node.result) and result.outcome != "exited"
        if result.outcome == "failed" or not node.was_stopped
    ]
    return sorted(found, key=lambda result: _GRAVITY.index(result.outcome))


def _blaming(number: int, result: Ended) -> Ended:
    hold = result.hold and replace(result.hold, reason=f"Node {number}: {result.hold.reason}")
    return replace(result, reason=f"Node {number}: {result.reason}", hold=hold)


def _start(nodes: Sequence[NodeState]) -> Start | None:
    """The first node's, but with the cores of all, since usage is charged by those."""
    starts = [node.start for node in nodes if node.start]
    if not starts:
        return None
    cores = sum(start.provisioned.get("Cpus", 0) for start in starts)
    return replace(starts[0], provisioned=starts[0].provisioned | {"Cpus": cores})


def _usage(nodes: Sequence[NodeState]) -> Usage:
    """Sizes are the largest node's, because the next attempt's requests follow them."""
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
