"""The negotiator's fault boundary: where work for one machine, request or query begins.

An unexpected error drops the machine or resource request until it is next advertised, or fails the
query. No job is held, since a machine's ad may be the cause.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar

from ...shared.classad import Attributes
from ...shared.collector.machines import Heartbeat
from ...shared.collector.schedds import Demand
from ...shared.daemon.faults import report_fault
from ...shared.protocol.accounting import AccountAnswer
from .accountant import AccountError
from .index.search_time import SearchTime
from .pool import PoolState
from .resource_requests import ResourceRequest

Item = TypeVar("Item")


def update_machine(
    pool: PoolState, name: str, heartbeat: Heartbeat, ad: Attributes | None = None
) -> None:
    try:
        pool.machines.update(name, heartbeat, ad)
    except Exception as error:
        report_fault(error, machine=name)
        pool.machines.remove(name)


def update_requests(pool: PoolState, schedd: str, demands: Mapping[str, Demand]) -> None:
    for autocluster, demand in demands.items():
        try:
            pool.requests.update(schedd, {autocluster: demand})
        except Exception as error:
            report_fault(error, schedd=schedd, job="{}.{}".format(*demand.first))


def run_search(
    pool: PoolState, time: SearchTime, request: ResourceRequest, search: Iterator[Item], now: float
) -> Iterator[Item]:
    """Yield what a search finds, until its user's time is up. `kuntur why` tells of any error."""
    step = partial(next, search, None)
    try:
        while (item := time.call(request, step, now)) is not None:
            yield item
    except Exception as error:
        job = "{}.{}".format(*request.demand.first)
        request.fault = report_fault(error, schedd=request.schedd, job=job)
        request.demand.waiting = 0
        pool.clear_caches()  # they may be half written


def answer_query(schedd: str, answer: Callable[[], AccountAnswer]) -> AccountAnswer:
    try:
        return answer()
    except AccountError as error:
        return AccountAnswer(error=str(error))
    except Exception as error:
        return AccountAnswer(error=report_fault(error, schedd=schedd))
