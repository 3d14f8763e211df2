"""Clusters that wait for others, in a job queue on a real Redis."""

import asyncio
from contextlib import asynccontextmanager
from typing import NamedTuple

import pytest
from formats.save import empty_host, opened, submit

from kuntur.scheduler.schedd.jobs import JobPlace
from kuntur.scheduler.schedd.lifecycle.events import EditJob, ReleaseJob, RemoveJob
from kuntur.scheduler.schedd.queue.job_queue import JobQueue
from kuntur.scheduler.schedd.sweeps.background_updates import BackgroundUpdates
from kuntur.scheduler.schedd.sweeps.dependencies import Dependencies
from kuntur.shared.job.status import HoldCode, JobStatus
from kuntur.shared.submit import SubmitError
from kuntur.shared.submit.values import cluster_ids


class Scene(NamedTuple):
    queue: JobQueue
    tasks: list

    async def settle(self):
        while self.tasks:
            await self.tasks.pop()

    async def submit(self, count=1, after=(), **extras):
        extras |= {"AfterClusters": [jobs[0].id.cluster for jobs in after]} if after else {}
        is_late = "JobMaterializeLimit" in extras
        place = JobPlace.UNMATERIALIZED if is_late else JobPlace.QUEUE
        jobs = await submit(self.queue, "ann", count, place, **extras)
        await self.settle()
        return jobs

    async def apply(self, job, event):
        assert self.queue.apply(job, event) is None
        await self.settle()

    async def end(self, job, code=0):
        """End a job as a no-op job does, which needs no machine."""
        changes = {"IsNoopJob": "true", "NoopJobExitCode": str(code), "AfterIgnored": "{}"}
        await self.apply(job, EditJob(changes))
        assert job.status == JobStatus.COMPLETED

    def states(self, jobs):
        def state(job):
            if job.place is JobPlace.UNMATERIALIZED:
                return "later"
            if job.is_waiting:
                return "free" if job in self.queue.index.autoclusters else "waits"
            return JobStatus(job.status).name.lower()

        return " ".join(map(state, jobs))


@asynccontextmanager
async def scene_on(host):
    async with opened(host) as queue:
        tasks = []
        updates = BackgroundUpdates(
            queue.index.autoclusters, lambda work: tasks.append(asyncio.create_task(work))
        )
        follower = Dependencies(queue, updates)
        queue.on_publish.append(follower.cluster_added)
        for cluster in queue.index.clusters.values():
            follower.cluster_added(cluster)
        await (scene := Scene(queue, tasks)).settle()
        yield scene


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with empty_host(tmp_path_factory.mktemp("host")) as empty:
        yield empty


def staged(test):
    def run(host):
        async def play():
            async with scene_on(host) as scene:
                await test(scene)

        asyncio.run(play())

    return run


@staged
async def test_jobs_wait_for_every_job_of_every_cluster(scene):
    past, first = await scene.submit(), await scene.submit(2, JobSuccessExitCode=3)
    await scene.end(past[0])
    waiting = await scene.submit(2, after=[past, first])
    gang = await scene.submit(after=[first], JobUniverse=11)
    await scene.end(first[0], 3)
    assert scene.states(waiting + gang) == "waits waits waits"
    await scene.end(first[1], 3)
    assert scene.states(waiting + gang) == "free free free"


@staged
async def test_a_release_passes_over_only_the_failure_and_only_for_that_job(scene):
    failing, slow = await scene.submit(2), await scene.submit()
    waiting = await scene.submit(2, after=[failing, slow])
    await scene.end(failing[1], 7)
    assert scene.states(waiting) == "held held"
    assert waiting[0].ad.integer("HoldReasonCode") == HoldCode.PREREQUISITE_FAILED
    assert f"Job {failing[1].id} failed with exit code 7." in waiting[0].ad.string("HoldReason")
    await scene.apply(waiting[0], ReleaseJob("by hand"))
    assert scene.states(waiting) == "waits held"
    await scene.end(slow[0])
    assert scene.states(waiting) == "free held"


@staged
async def test_only_the_owner_of_a_cluster_can_replace_its_failed_job(scene):
    failed = await submit(scene.queue, "bob", 1)
    waiting = await scene.submit(after=[failed])
    await scene.end(failed[0], 1)
    for owner, state in (("ann", "held"), ("bob", "free")):
        [copy] = await submit(scene.queue, owner, 1, RerunOfCluster=failed[0].id.cluster)
        await scene.apply(copy, EditJob({"RerunOfProc": "0"}))
        await scene.end(copy)
        assert scene.states(waiting) == state


@staged
async def test_a_rerun_stands_in_for_the_job_that_failed(scene):
    failed = await scene.submit()
    waiting = await scene.submit(after=[failed])
    for code in (1, 1):
        await scene.end(failed[0], code)
        assert scene.states(waiting) == "held"
        cluster = failed[0].id.cluster
        failed = await submit(scene.queue, "ann", 1, RerunOfCluster=cluster)
        await scene.apply(failed[0], EditJob({"RerunOfProc": "0"}))
        assert scene.states(waiting) == "waits"
    await scene.end(failed[0])
    assert scene.states(waiting) == "free"


@staged
async def test_jobs_that_are_yet_to_be_materialized_count_on_both_sides(scene):
    first = await scene.submit(3, JobMaterializeLimit=1)
    waiting = await scene.submit(3, after=[first], JobMaterializeLimit=1)
    await scene.end(first[0])
    assert scene.states(waiting) == "waits later later"
    await scene.apply(first[2], RemoveJob("by hand"))
    assert f"Job {first[2].id} was removed." in waiting[0].ad.string("HoldReason")
    await scene.apply(waiting[0], RemoveJob("by hand"))
    assert scene.states(waiting) == "removed held later"
    await scene.apply(waiting[1], ReleaseJob("by hand"))
    await scene.apply(waiting[1], RemoveJob("by hand"))
    assert scene.states(waiting) == "removed removed free"


@staged
async def test_a_job_that_is_removed_after_its_success_has_succeeded(scene):
    kept = await scene.submit(LeaveJobInQueue=True)
    await scene.end(kept[0])
    await scene.apply(kept[0], RemoveJob("collected"))
    assert scene.states(await scene.submit(after=[kept])) == "free"


def test_a_chain_of_noop_jobs_ends_in_order_after_a_restart(host):
    async def before():
        async with scene_on(host) as scene:
            chain = [await scene.submit()]
            for _ in range(10):
                chain.append(await scene.submit(after=chain[-1:], IsNoopJob=True))
            assert scene.states(chain[1] + chain[-1]) == "waits waits"
            return [jobs[0].id for jobs in chain]

    async def after(ids):
        async with scene_on(host) as scene:
            jobs, ended = list(map(scene.queue.index.find, ids)), []
            scene.queue.on_change.append(lambda jobs, c: c.leaves and ended.append(jobs[0].id))
            await scene.end(jobs[0])
            assert ended == ids

    asyncio.run(after(asyncio.run(before())))


@pytest.mark.parametrize("text", ["12 13", "13,12.0", "12.0 - 12.4\n13.0 - 13.0", "12.0 12.1 13"])
def test_clusters_are_named_as_commands_and_python_give_them(text):
    assert cluster_ids(text) == [12, 13]


@pytest.mark.parametrize("text", ["", "12.3", "12.0 - 13.4", "12 - 14", "job.sub"])
def test_anything_but_whole_clusters_is_refused(text):
    with pytest.raises(SubmitError, match="clusters"):
        cluster_ids(text)
