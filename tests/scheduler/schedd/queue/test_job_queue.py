"""What takes several commits is finished by the next schedd, in a real Redis."""

import asyncio
from itertools import islice
from unittest import mock

import pytest
from formats.save import SCHEDD, empty_host, opened, submit

from kuntur.scheduler.event_stream import StreamEntry
from kuntur.scheduler.schedd import pacing
from kuntur.scheduler.schedd.jobs import Attempt, AttemptState, Job, JobPlace, QueuedCluster
from kuntur.scheduler.schedd.lifecycle.events import AttemptGranted, HoldJob, ReleaseJob, RemoveJob
from kuntur.scheduler.schedd.requests.events import EventStreamReader
from kuntur.scheduler.schedd.storage.journal import REPLAY_FILES
from kuntur.scheduler.spool import read_losses
from kuntur.shared.brokers.keys import QueueKeys
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.job.accounting import parse_limits
from kuntur.shared.protocol.client.jobs import EVERY_JOB

KEYS = QueueKeys(SCHEDD)


@pytest.fixture
def host(tmp_path):
    with empty_host(tmp_path) as empty:
        yield empty


def stage(queue, count, **shared):
    cluster = QueuedCluster(
        queue.cluster_ids.take(), ClassAd({"JobStatus": "1", "Owner": '"ann"', **shared})
    )
    logs = (literal(f"/é/{proc}") for proc in range(count))
    jobs = [Job(cluster, proc, {"UserLog": log}) for proc, log in enumerate(logs)]
    queue.intake.stage_cluster(cluster)
    queue.intake.stage_jobs(cluster, jobs)
    return cluster, jobs


@pytest.mark.slow
def test_a_cluster_whose_events_were_half_logged_gets_the_rest_once(host):
    async def interrupted():
        async with opened(host) as queue:
            cluster, jobs = stage(queue, 4500)
            queue.intake.commit(cluster)
            publishing = asyncio.create_task(queue.intake.publish(cluster, jobs))
            await asyncio.sleep(0)
            publishing.cancel()
            assert not queue.index.clusters

    async def stored():
        async with connect_redis(host.submit.queue) as redis:
            entries = [
                StreamEntry.from_fields(fields) for _, fields in await redis.xrange(KEYS.events)
            ]
            return [each.logs[0].path for each in entries], await redis.exists(KEYS.unpublished)

    async def resumed():
        async with opened(host) as queue:
            await queue.finish_publishing()
            return queue.index.totals().total()

    asyncio.run(interrupted())
    assert 0 < len(asyncio.run(stored())[0]) < 4500
    assert asyncio.run(resumed()) == 4500
    assert asyncio.run(stored()) == ([f"/é/{proc}" for proc in range(4500)], 0)


def test_a_large_submission_that_was_never_committed_leaves_nothing(host):
    async def abandoned():
        async with opened(host) as queue:
            stage(queue, 10_500)

    async def keys_left():
        async with opened(host) as queue:
            assert not queue.index.clusters
        async with connect_redis(host.submit.queue) as redis:
            return await redis.keys()

    asyncio.run(abandoned())
    assert asyncio.run(keys_left()) == [KEYS.meta]


def test_followers_at_one_position_share_a_read(host):
    async def follow():
        async with connect_redis(host.submit.queue) as redis:
            feed = EventStreamReader(redis, KEYS.events)
            leaving, *followers = [asyncio.create_task(feed.after("0")) for _ in range(20)]
            await asyncio.sleep(0)
            leaving.cancel()
            entry = await redis.xadd(KEYS.events, {"job": "1.0"})
            answers = [*await asyncio.gather(*followers), await feed.after("0")]
            assert answers == [[(entry, {"job": "1.0"})]] * 20
            return (await redis.info("commandstats"))["cmdstat_xread"]["calls"]

    assert asyncio.run(follow()) == 1


@pytest.mark.slow
def test_a_cron_sweep_joins_in_turns_and_no_job_is_matched_before_it_has_its_time(
    host, monkeypatch
):
    monkeypatch.setattr(pacing, "_LONG_TURN_SECONDS", -1)
    cron = {"CronMinute": '"*/5"', "DeferralWindow": "0"}

    async def interrupted():
        async with opened(host) as queue:
            cluster, jobs = stage(queue, 300, **cron)
            queue.intake.commit(cluster)
            await queue.intake.publish(cluster, jobs)
            assert sum("DeferralTime" in job.ad for job in jobs) == 1
            assert not queue.index.autoclusters.by_name
            return queue.index.sizes.by_owner["ann"]

    async def resumed():
        async with opened(host) as queue:
            jobs = list(queue.index.select(EVERY_JOB))
            while not all(job in queue.index.autoclusters for job in jobs):
                await queue.journal.stored()
            assert sum("DeferralTime" in job.ad for job in jobs) == 300
            return queue.index.sizes.by_owner["ann"]

    size = asyncio.run(interrupted())
    monkeypatch.undo()
    assert 0 < size < asyncio.run(resumed()) < 2 * size


def test_jobs_that_end_as_they_materialize_do_so_in_turns(host, monkeypatch):
    monkeypatch.setattr(pacing, "_LONG_TURN_SECONDS", -1)

    async def run():
        async with opened(host) as queue:
            cluster, jobs = stage(queue, 20, IsNoopJob="true", JobMaterializeMaxIdle="2")
            for job in jobs:
                job.place = JobPlace.UNMATERIALIZED
            queue.intake.commit(cluster)
            await queue.intake.publish(cluster, jobs)
            assert cluster.unmaterialized
            while cluster.unmaterialized:
                await queue.journal.stored()
            assert {job.status for job in jobs} == {4}

    asyncio.run(run())


def test_the_nodes_of_a_removed_dag_follow_it_in_turns(host, monkeypatch):
    async def run():
        async with opened(host) as queue:
            dag = stage(queue, 1)
            for cluster, jobs in (dag, stage(queue, 20, DAGManJobId=str(dag[0].id))):
                queue.intake.commit(cluster)
                await queue.intake.publish(cluster, jobs)
            monkeypatch.setattr(pacing, "_LONG_TURN_SECONDS", -1)
            queue.apply(dag[1][0], RemoveJob("no longer needed"))
            assert len(cluster.jobs) == 19
            while queue.dags_under_way:
                await queue.journal.stored()
            assert not cluster.jobs

    asyncio.run(run())


@pytest.mark.slow
@pytest.mark.parametrize("steps", [3, 8], ids=["in the outer DAG", "in the inner DAG"])
@pytest.mark.parametrize(
    ("events", "statuses"),
    [
        ([RemoveJob("enough")], {}),
        ([HoldJob(1, "wait")], {5: 12}),
        ([HoldJob(1, "wait"), ReleaseJob("go on")], {1: 12}),
    ],
    ids=["remove", "hold", "release"],
)
def test_the_next_schedd_makes_the_other_nodes_follow_their_dag(host, events, statuses, steps):
    async def queued(queue, count, dag=0):
        cluster, jobs = stage(queue, count, DAGManJobId=str(dag))
        queue.intake.commit(cluster)
        await queue.intake.publish(cluster, jobs)
        return jobs[0]

    async def interrupted():
        async with opened(host) as queue:
            outer = await queued(queue, 1)
            inner = await queued(queue, 1, outer.id.cluster)
            for dag in (outer, inner):
                await queued(queue, 5, dag.id.cluster)
            for event in events[:-1]:
                queue.apply(outer, event)
            with mock.patch("kuntur.scheduler.schedd.queue.job_queue.run_in_turns") as turns:
                queue.apply(outer, events[-1])
            assert len(list(islice(turns.call_args.args[0], steps))) == steps

    async def resumed():
        async with opened(host) as queue:
            assert queue.index.totals() != statuses
            queue.resume_dags()
            while queue.dags_under_way:
                await queue.journal.stored()
            assert queue.index.totals() == statuses
        async with connect_redis(host.submit.queue) as redis:
            assert not [field for field in await redis.hkeys(KEYS.meta) if "dag" in field]

    asyncio.run(interrupted())
    asyncio.run(resumed())


def test_an_attempt_with_an_infinite_number_is_loaded_again(host):
    limits = parse_limits("licence:1e308, licence:1e308")
    attempt = Attempt(1, "worker", "boot", "slot1", AttemptState.OFFERED, limits=limits)

    async def grant():
        async with opened(host) as queue:
            [job] = await submit(queue, "ann", 1)
            queue.apply(job, AttemptGranted(attempt))

    async def load():
        async with opened(host) as queue:
            return queue.index.attempts[1].attempt

    asyncio.run(grant())
    assert asyncio.run(load()) == attempt


def test_a_loss_names_the_clusters_whose_ids_alone_were_stored(host):
    async def lose():
        async with opened(host) as queue, connect_redis(host.submit.queue) as redis:
            await submit(queue, "ann", 1)
            for _ in range(3):  # as DAGMan does before it submits its nodes
                queue.cluster_ids.take()
            await queue.journal.stored()
            batch = await redis.hget(KEYS.meta, "batch")
            queue.journal.write(["PING"])  # stands for their submission
            await queue.journal.stored()
            await redis.hset(KEYS.meta, "batch", batch)

    async def reopen():
        async with opened(host):
            pass

    asyncio.run(lose())
    for path in host.spool.glob(f"{REPLAY_FILES}*"):
        path.unlink()
    asyncio.run(reopen())
    assert "as cluster 2 to 4 are gone" in read_losses(host.spool)[0]
