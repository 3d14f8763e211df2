"""What the schedd publishes of its autoclusters, and what is read of that, in a real Redis."""

import asyncio
from types import SimpleNamespace

import pytest
from formats.save import SCHEDD, empty_host

from kuntur.scheduler.schedd import matching
from kuntur.scheduler.schedd.jobs import Job, QueuedCluster
from kuntur.scheduler.schedd.queue.autoclusters import Autoclusters
from kuntur.scheduler.schedd.queue.index import JobIndex
from kuntur.shared.brokers import keys
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.classad import ClassAd
from kuntur.shared.collector.schedds import read_demand

OPTIONS = SimpleNamespace(max_running=1, uid_domain="d")


def memories(demand):
    return sorted(int(each.ad["requestmemory"]) for each in demand[SCHEDD].values())


@pytest.mark.slow
def test_changes_keep_the_demand_whole_and_within_its_owners_room(tmp_path, monkeypatch):
    autoclusters = Autoclusters(1)
    cluster = QueuedCluster(1, ClassAd({"JobStatus": "1", "Owner": '"ann"'}))
    jobs = [Job(cluster, n, {"RequestMemory": str(n)}) for n in range(5)]
    autoclusters.add_all(jobs[:2])
    monkeypatch.setattr(matching, "_MAX_BYTES_PER_OWNER", 3 * autoclusters.find(jobs[0]).size)

    async def story(url):
        async with connect_redis(url) as redis:
            await redis.sadd(keys.SCHEDDS, SCHEDD)
            index = JobIndex(autoclusters)
            advertiser = matching.Advertiser(SCHEDD, "", index, redis, lambda: OPTIONS)
            await advertiser._publish()
            assert memories(before := await read_demand(redis)) == [0, 1]

            autoclusters.discard(jobs[0])
            autoclusters.add_all(jobs[2:])
            await advertiser._publish()
            assert memories(after := await read_demand(redis, before)) == [1, 2, 3]
            assert after == await read_demand(redis)
            kept = autoclusters.find(jobs[1]).name
            assert after[SCHEDD][kept] is before[SCHEDD][kept]

            await redis.delete(keys.ScheddKeys(SCHEDD).demand)
            assert memories(await read_demand(redis, after)) == []
            autoclusters.discard(jobs[1])
            advertiser.refresh_soon()
            await advertiser._publish()
            assert memories(await read_demand(redis)) == [2, 3, 4]

    with empty_host(tmp_path) as host:
        asyncio.run(story(host.submit.queue))
