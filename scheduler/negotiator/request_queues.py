"""All resource requests, and each submitter's queue of those that have idle jobs.

A user may have thousands of requests of one job each, and a cycle runs whenever a job ends. So
queues stay sorted, and are cut into blocks that a cycle can pass over whole.
"""

import itertools
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from ...shared.classad import ClassAd
from ...shared.collector.schedds import Demand, Version
from .ads import SubmitterName
from .resource_requests import Needs, Overtakable, QueuePlace, ResourceRequest

_MAX_PER_BLOCK = 64

_place_of = attrgetter("place")


@dataclass(eq=False)
class RequestBlock(Overtakable):
    """Neighbours in a queue. `tried` and `needs` hold for each of them."""

    requests: list[ResourceRequest]
    _summary: tuple[int, Needs] | None = field(default=None, init=False)

    @property
    def tried(self) -> int:
        return self._summarize()[0]

    @property
    def needs(self) -> Needs:
        return self._summarize()[1]

    def open(self) -> list[ResourceRequest]:
        """Return the requests, for any change, after telling them how the block was overtaken."""
        if (since := self.overtaken_since) is not None:
            for request in self.requests:
                request.note_overtaken(self.overtaken_cores, self.overtakers, since)
            self.overtaken_since, self.overtakers, self.overtaken_cores = None, set(), 0
        self._summary = None
        return self.requests

    def _summarize(self) -> tuple[int, Needs]:
        if self._summary is None:
            sizes, limits = zip(*(each.needs for each in self.requests), strict=True)
            common = set(limits[0]).intersection(*limits)
            least = Needs(
                tuple(map(min, zip(*sizes, strict=True))),
                {name: min(each[name] for each in limits) for name in common},
            )
            # A gang needs the slots that it has tried, too.
            tried = min(0 if each.nodes else each.tried for each in self.requests)
            self._summary = tried, least
        return self._summary


class RequestQueue:
    """One submitter's requests, by job priority and then by age."""

    def __init__(self) -> None:
        self.blocks: list[RequestBlock] = []

    def __iter__(self) -> Iterator[ResourceRequest]:
        return itertools.chain.from_iterable(block.requests for block in self.blocks)

    def add(self, request: ResourceRequest, place: QueuePlace) -> None:
        request.place = place
        if not self.blocks:
            self.blocks.append(RequestBlock([request]))
            return
        number = self._block_for(place)
        insort(requests := self.blocks[number].open(), request, key=_place_of)
        if len(requests) > _MAX_PER_BLOCK:
            self.blocks.insert(number + 1, RequestBlock(requests[_MAX_PER_BLOCK // 2 :]))
            del requests[_MAX_PER_BLOCK // 2 :]

    def remove(self, request: ResourceRequest, place: QueuePlace) -> None:
        requests = self.blocks[number := self._block_for(place)].open()
        del requests[bisect_left(requests, place, key=_place_of)]
        request.place = None
        if not requests:
            del self.blocks[number]

    def _block_for(self, place: QueuePlace) -> int:
        after = bisect_right(self.blocks, place, key=lambda block: _place_of(block.requests[0]))
        return max(0, after - 1)


class ResourceRequests:
    """All resource requests, by schedd and autocluster."""

    def __init__(self) -> None:
        # Of the requests with jobs at their schedd or in a backlog. No queue is empty.
        self.queues: dict[SubmitterName, RequestQueue] = {}
        self._by_schedd: dict[str, dict[str, ResourceRequest]] = {}
        self._by_backlog: dict[tuple[str, str], ResourceRequest] = {}
        self._arrivals = itertools.count()

    def __iter__(self) -> Iterator[ResourceRequest]:
        for requests in self._by_schedd.values():
            yield from requests.values()

    @property
    def schedds(self) -> list[str]:
        return list(self._by_schedd)

    def demands(self) -> dict[str, dict[str, Demand]]:
        """By schedd and autocluster, the demands that have jobs waiting."""
        return {
            schedd: {name: each.demand for name, each in requests.items() if each.demand.waiting}
            for schedd, requests in self._by_schedd.items()
        }

    def find(self, schedd: str, autocluster: str) -> ResourceRequest | None:
        return self._by_schedd.get(schedd, {}).get(autocluster)

    def find_by_backlog(self, schedd: str, backlog: str) -> ResourceRequest | None:
        """Any of the requests whose jobs share this backlog."""
        return self._by_backlog.get((schedd, backlog))

    def update(self, schedd: str, demands: Mapping[str, Demand]) -> None:
        requests = self._by_schedd.setdefault(schedd, {})
        for autocluster, demand in demands.items():
            if (request := requests.get(autocluster)) is None:
                if not demand.waiting:
                    continue
                ad, arrival = ClassAd(demand.ad), next(self._arrivals)
                request = ResourceRequest(schedd, autocluster, demand, ad, arrival)
                requests[autocluster] = self._by_backlog[schedd, request.backlog] = request
            elif demand.version >= request.demand.version:
                if not demand.waiting:  # its jobs in backlogs keep their place in the order
                    demand.first = request.demand.first
                request.demand = demand
            self._requeue(request)

    def recount(self, schedd: str, waiting: Mapping[str, int], version: Version) -> None:
        """Take the counts of idle jobs that came with a schedd's answer."""
        for autocluster, count in waiting.items():
            request = self.find(schedd, autocluster)
            if request and version >= request.demand.version:
                request.demand.waiting, request.demand.version = count, version
                self._requeue(request)

    def count_backlogged(self, request: ResourceRequest, change: int) -> None:
        request.backlogged += change
        self._requeue(request)

    def open_blocks(self) -> None:
        """Bring each request's record of being overtaken up to date."""
        for queue in self.queues.values():
            for block in queue.blocks:
                block.open()

    def begin_interval(self, everything: Mapping[str, Mapping[str, Demand]]) -> None:
        """Drop the requests that schedds no longer have, and forget which slots were tried."""
        self.open_blocks()
        for request in list(self):
            request.tried, request.costly, request.fault = 0, None, ""
            if request.autocluster not in everything.get(request.schedd, {}):
                request.demand.waiting = 0
                self._requeue(request)
                if not (request.offered or request.backlogged):
                    del self._by_schedd[request.schedd][request.autocluster]
        self._by_backlog = {(each.schedd, each.backlog): each for each in self}
        for schedd in self._by_schedd.keys() - everything.keys():
            if not self._by_schedd[schedd]:
                del self._by_schedd[schedd]
        for schedd in everything:
            self._by_schedd.setdefault(schedd, {})

    def _requeue(self, request: ResourceRequest) -> None:
        has_jobs = request.demand.waiting > 0 or request.backlogged > 0
        place = (request.sort_key, request.arrival) if has_jobs else None
        if place == request.place:
            return
        if (queue := self.queues.get(request.submitter)) is None:
            queue = self.queues[request.submitter] = RequestQueue()
        if request.place:
            queue.remove(request, request.place)
        if place:
            queue.add(request, place)
        elif not queue.blocks:
            del self.queues[request.submitter]
