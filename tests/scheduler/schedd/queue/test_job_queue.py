"""What takes several commits is finished by the next schedd, in a real Redis."""

import asyncio
from itertools import islice
from unittest import mock

import pytest
from formats.save import SCHEDD, empty_host, opened

from kuntur.scheduler.event_stream import Entry
from kuntur.scheduler.schedd import pacing
from kuntur.scheduler.schedd.event_feed import EventFeed
from kuntur.scheduler.schedd.job import Job, Place, QueuedCluster
from kuntur.scheduler.schedd.lifecycle.happenings import Hold, Release, Remove
from kuntur.shared.brokers.keys import QueueKeys
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.client.requests import EVERY_JOB

KEYS = QueueKeys(SCHEDD)


@pytest.fixture
def host(tmp_path):
    with empty_host(tmp_path) as empty:
        yield empty


def stage(clerk, count, **shared):
    cluster = QueuedCluster(
        clerk.new_cluster_id(), ClassAd({"JobStatus": "1", "Owner": '"ann"', **shared})
    )
    logs = (literal(f"/é/{proc}") for proc in range(count))
    jobs = [Job(cluster, proc, {"UserLog": log}) for proc, log in enumerate(logs)]
    clerk.intake.stage_cluster(cluster)
    clerk.intake.stage_jobs(cluster, jobs)
    return cluster, jobs


def test_a_cluster_whose_events_were_half_logged_gets_the_rest_once(host):
    async def interrupted():
        async with opened(host) as clerk:
            cluster, jobs = stage(clerk, 4500)
            clerk.intake.commit(cluster)
            publishing = asyncio.create_task(clerk.intake.publish(cluster, jobs))
            await asyncio.sleep(0)
            publishing.cancel()
            assert not clerk.queue.clusters

    async def stored():
        async with connect_redis(host.submit.queue) as redis:
            entries = [Entry.from_fields(fields) for _, fields in await redis.xrange(KEYS.events)]
            return [each.logs[0].path for each in entries], await redis.exists(KEYS.unpublished)

    async def resumed():
        async with opened(host) as clerk:
            await clerk.intake.finish_publishing()
            return clerk.queue.totals().total()

    asyncio.run(interrupted())
    assert 0 < len(asyncio.run(stored())[0]) < 4500
    assert asyncio.run(resumed()) == 4500
    assert asyncio.run(stored()) == ([f"/é/{proc}" for proc in range(4500)], 0)


def test_a_large_submission_that_was_never_committed_leaves_nothing(host):
    async def abandoned():
        async with opened(host) as clerk:
            stage(clerk, 10_500)

    async def keys_left():
        async with opened(host) as clerk:
            assert not clerk.queue.clusters
        async with connect_redis(host.submit.queue) as redis:
            return await redis.keys()

    asyncio.run(abandoned())
    assert asyncio.run(keys_left()) == [KEYS.meta]


def test_followers_at_one_position_share_a_read(host):
    async def follow():
        async with connect_redis(host.submit.queue) as redis:
            feed = EventFeed(redis, KEYS.events)
            leaving, *followers = [asyncio.create_task(feed.after("0")) for _ in range(20)]
            await asyncio.sleep(0)
            leaving.cancel()
            entry = await redis.xadd(KEYS.events, {"job": "1.0"})
            answers = [*await asyncio.gather(*followers), await feed.after("0")]
            assert answers == [[(entry, {"job": "1.0"})]] * 20
            return (await redis.info("commandstats"))["cmdstat_xread"]["calls"]

    assert asyncio.run(follow()) == 1


def test_a_cron_sweep_joins_in_turns_and_no_job_is_matched_before_it_has_its_time(
    host, monkeypatch
):
    monkeypatch.setattr(pacing, "_LONG_TURN_SECONDS", -1)
    cron = {"CronMinute": '"*/5"', "DeferralWindow": "0"}

    async def interrupted():
        async with opened(host) as clerk:
            cluster, jobs = stage(clerk, 300, **cron)
            clerk.intake.commit(cluster)
            await clerk.intake.publish(cluster, jobs)
            assert sum("DeferralTime" in job.ad for job in jobs) == 1
            assert not clerk.queue.demand.groups
            return clerk.queue.sizes.by_owner["ann"]

    async def resumed():
        async with opened(host) as clerk:
            jobs = list(clerk.queue.named(EVERY_JOB))
            while not all(job in clerk.queue.demand for job in jobs):
                await clerk.journal.stored()
            assert sum("DeferralTime" in job.ad for job in jobs) == 300
            return clerk.queue.sizes.by_owner["ann"]

    size = asyncio.run(interrupted())
    monkeypatch.undo()
    assert 0 < size < asyncio.run(resumed()) < 2 * size


def test_jobs_that_end_as_they_materialize_do_so_in_turns(host, monkeypatch):
    monkeypatch.setattr(pacing, "_LONG_TURN_SECONDS", -1)

    async def run():
        async with opened(host) as clerk:
            cluster, jobs = stage(clerk, 20, IsNoopJob="true", JobMaterializeMaxIdle="2")
            for job in jobs:
                job.place = Place.UNBORN
            clerk.intake.commit(cluster)
            await clerk.intake.publish(cluster, jobs)
            assert cluster.unborn
            while cluster.unborn:
                await clerk.journal.stored()
            assert {job.status for job in jobs} == {4}

    asyncio.run(run())


def test_the_nodes_of_a_removed_dag_follow_it_in_turns(host, monkeypatch):
    async def run():
        async with opened(host) as clerk:
            dag = stage(clerk, 1)
            for cluster, jobs in (dag, stage(clerk, 20, DAGManJobId=str(dag[0].id))):
                clerk.intake.commit(cluster)
                await clerk.intake.publish(cluster, jobs)
            monkeypatch.setattr(pacing, "_LONG_TURN_SECONDS", -1)
            clerk.apply(dag[1][0], Remove("no longer needed"))
            assert len(cluster.jobs) == 19
            while clerk.dags_under_way:
                await clerk.journal.stored()
            assert not cluster.jobs

    asyncio.run(run())


@pytest.mark.parametrize("steps", [3, 8], ids=["in the outer DAG", "in the inner DAG"])
@pytest.mark.parametrize(
    ("happenings", "statuses"),
    [
        ([Remove("enough")], {}),
        ([Hold(1, "wait")], {5: 12}),
        ([Hold(1, "wait"), Release("go on")], {1: 12}),
    ],
    ids=["remove", "hold", "release"],
)
def test_the_next_schedd_makes_the_other_nodes_follow_their_dag(host, happenings, statuses, steps):
    async def queued(clerk, count, dag=0):
        cluster, jobs = stage(clerk, count, DAGManJobId=str(dag))
        clerk.intake.commit(cluster)
        await clerk.intake.publish(cluster, jobs)
        return jobs[0]

    async def interrupted():
        async with opened(host) as clerk:
            outer = await queued(clerk, 1)
            inner = await queued(clerk, 1, outer.id.cluster)
            for dag in (outer, inner):
                await queued(clerk, 5, dag.id.cluster)
            for happening in happenings[:-1]:
                clerk.apply(outer, happening)
            with mock.patch("kuntur.scheduler.schedd.clerk.run_in_turns") as turns:
                clerk.apply(outer, happenings[-1])
            assert len(list(islice(turns.call_args.args[0], steps))) == steps

    async def resumed():
        async with opened(host) as clerk:
            assert clerk.queue.totals() != statuses
            clerk.resume_dags()
            while clerk.dags_under_way:
                await clerk.journal.stored()
            assert clerk.queue.totals() == statuses
        async with connect_redis(host.submit.queue) as redis:
            assert not [field for field in await redis.hkeys(KEYS.meta) if "dag" in field]

    asyncio.run(interrupted())
    asyncio.run(resumed())
