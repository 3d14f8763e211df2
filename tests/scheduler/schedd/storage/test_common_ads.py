"""Clusters that store their attributes once come back as they were, in a real Redis."""

import asyncio
import random

import pytest
from formats.save import SCHEDD, empty_host, opened

from kuntur.deploy.backup.operations import back_up, restore
from kuntur.deploy.backup.snapshot import fields, read_queue
from kuntur.scheduler.schedd.jobs import Job, QueuedCluster
from kuntur.shared.brokers.keys import QueueKeys
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.classad import ClassAd, literal

KEYS = QueueKeys(SCHEDD)


@pytest.fixture
def host(tmp_path):
    with empty_host(tmp_path / "host") as empty:
        yield empty


async def submit(queue, owner="ann", *, commits=True, **values):
    number = queue.cluster_ids.take()
    usual = {"Cmd": "/caf\udce9/" + "x" * 200, "Environment": f"SECRET={owner}", "Memory": 1}
    values = {"ClusterId": number, "Owner": owner, "JobStatus": 1} | usual | values
    cluster = QueuedCluster(number, ClassAd({name: literal(v) for name, v in values.items()}))
    jobs = [Job(cluster, 0, {"ProcId": "0"})]
    queue.intake.stage_cluster(cluster)
    queue.intake.stage_jobs(cluster, jobs)
    if commits:
        queue.intake.commit(cluster)
        await queue.intake.publish(cluster, jobs)
    return cluster


def ads_of(queue):
    return {number: cluster.ad.own() for number, cluster in queue.index.clusters.items()}


async def stored(host):
    async with connect_redis(host.submit.queue) as redis:
        return await read_queue(redis, SCHEDD)


async def reopened(host):
    async with opened(host) as queue:
        return ads_of(queue)


@pytest.mark.parametrize("seed", range(3))
def test_clusters_come_back_as_they_were_and_leave_nothing(host, seed):
    dice = random.Random(seed)
    variants = [{}, {"Extra": 1}, {"Environment": "SECRET=other"}, {"Cmd": "y" * 2000}]

    async def change(expected):
        async with opened(host) as queue:
            assert ads_of(queue) == expected
            for _ in range(40):
                clusters, luck = list(queue.index.clusters.values()), dice.random()
                if luck < 0.6 or not clusters:
                    values = dice.choice(variants) | {"Memory": dice.randrange(3)}
                    owner = dice.choice(["ann", "bob"])
                    await submit(queue, owner, commits=luck > 0.1, **values)
                elif luck < 0.7:
                    name = dice.choice(["Memory", "Environment", "Learnt"])
                    queue.revise_cluster(dice.choice(clusters), {name: luck})
                else:
                    queue.drop(list(dice.choice(clusters).jobs.values()))
            return ads_of(queue)

    async def drop_all(expected):
        async with opened(host) as queue:
            assert ads_of(queue) == expected
            for cluster in list(queue.index.clusters.values()):
                queue.drop(list(cluster.jobs.values()))

    ads = {}
    for _ in range(4):
        ads = asyncio.run(change(ads))
        records = asyncio.run(stored(host))
        assert not [key for key in records if "SECRET" in str(records[key]) and "queue:" in key]
    asyncio.run(drop_all(ads))
    assert asyncio.run(stored(host)).keys() <= {KEYS.meta, KEYS.events}


def test_like_clusters_of_one_owner_store_only_their_differences(host, tmp_path):
    async def fill():
        async with opened(host) as queue:
            for memory in range(3):
                await submit(queue, "ann", Memory=memory)
            await submit(queue, "bob")
            return ads_of(queue)

    ads = asyncio.run(fill())
    records = asyncio.run(stored(host))
    assert fields(records, KEYS.cluster(3)) == {"ClusterId": "3", "Memory": "2", "@common": "1"}
    assert "@common" not in fields(records, KEYS.cluster(4))
    back_up(host, tmp_path / "backup")
    with empty_host(tmp_path / "other", schedd="renamed.example") as other:
        restore(other, tmp_path / "backup", force=False, say=print)
        assert asyncio.run(reopened(other)) == ads


def test_a_common_ad_that_redis_has_lost_is_replayed(host):
    async def main():
        async with opened(host) as queue, connect_redis(host.submit.queue) as redis:
            await submit(queue)
            await queue.journal.stored()
            earlier = {key: await redis.hgetall(key) for key in (KEYS.meta, KEYS.clusters)}
            await submit(queue)
            await queue.journal.stored()
            await redis.delete(KEYS.common_ads, KEYS.common_environments, KEYS.events, *earlier)
            for key, content in earlier.items():
                await redis.hset(key, mapping=content)
            return ads_of(queue)

    ads = asyncio.run(main())
    assert len(ads) == 2 and asyncio.run(reopened(host)) == ads
