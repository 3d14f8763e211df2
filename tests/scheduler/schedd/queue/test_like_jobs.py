"""An order to many jobs at once does what it would do to each, and outlives the schedd."""

import asyncio
import random
from collections import Counter, defaultdict
from unittest import mock

import pytest
from formats.save import SCHEDD, empty_host, opened, queue_cluster, start, submit

from kuntur.scheduler.event_stream import StreamEntry
from kuntur.scheduler.schedd import history
from kuntur.scheduler.schedd.jobs import JobPlace, QueuedCluster
from kuntur.scheduler.schedd.lifecycle import actions, table
from kuntur.scheduler.schedd.lifecycle.events import ForceRemoveJob, HoldJob, ReleaseJob, RemoveJob
from kuntur.shared.brokers.keys import QueueKeys
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.client import Selection
from kuntur.shared.eventlog.events import EventType

KEYS = QueueKeys(SCHEDD)
ORDERS = [
    HoldJob(1, "wait {0} $$(Memory) \udcff"),
    HoldJob(3, "policy"),
    ReleaseJob("go on"),
    ReleaseJob("again"),
    RemoveJob("enough"),
    ForceRemoveJob(),
]
ODDITIES = [
    {"LeaveJobInQueue": "ProcId % 3 == 0"},
    {"LeaveJobInQueue": "Keep", "Keep": "true"},
    {"LeaveJobInQueue": 'eval("ProcId") % 2 == 0'},
    {"UserLog": 'strcat("/log", ProcId / 4)'},
    {"UserLog": 'JobStatus == 5 ? strcat("/held", ProcId) : "/log"'},
    {"UserLog": '"/other"', "UserLogUseXML": "true"},
    {"JobAdInformationAttrs": '"ProcId, JobStatus"'},
    {"JobStatus": "5", "HoldReason": '"at submit"', "HoldReasonCode": "15"},
    {"Arguments": '"$$(Cpus)"'},
    {"Arguments": '"a\0b"'},
    {"NumHolds": "ProcId", "JobPrio": "NumHolds"},
    {"PeriodicRemove": "NumHolds > 9"},
    {"Environment": '"A=1"'},
    {"CronMinute": '"*/5"', "DeferralWindow": "0"},
]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with empty_host(tmp_path_factory.mktemp("like")) as empty:
        yield empty


async def submit_each(queue, owner, shared, own):
    shared = {"JobStatus": "1", "Owner": literal(owner), "UserLog": '"/log"', **shared}
    cluster = QueuedCluster(queue.cluster_ids.take(), ClassAd(shared))
    numbered = [{"ProcId": str(proc), **each} for proc, each in enumerate(own)]
    return await queue_cluster(queue, cluster, numbered)


async def entries_of(host, cluster):
    async with connect_redis(host.submit.queue) as redis:
        found = [StreamEntry.from_fields(fields) for _, fields in await redis.xrange(KEYS.events)]
    return [entry for entry in found if entry.event.cluster == cluster]


async def logged(host, cluster):
    events = defaultdict(list)
    for entry in await entries_of(host, cluster):
        for event in entry.events():
            events[event.proc].append((event.type, event.details, entry.logs))
    return events


async def state(queue, owner):
    index, named = queue.index, Selection(owners=[owner])
    queued = {
        job.id.proc: (job.status, job.own(), job.expands, job in index.autoclusters)
        for job in index.select(named)
    }
    past = [job async for job in queue.history.select(named, forwards=True)]
    return {
        "queued": queued,
        "past": sorted((job.id.proc, sorted(job.ad.own().items())) for job in past),
        "counts": +index.counts[owner],
        "with policy": {job.id.proc for job in index.with_policy[owner]} & queued.keys(),
    }


async def archive_all(queue):
    archiving = asyncio.create_task(queue.history.run(queue.drop))
    clusters = queue.index.clusters.values()
    while any(each.stored > len(each.jobs) + len(each.unmaterialized) for each in clusters):
        await queue.journal.stored()
    archiving.cancel()


@pytest.mark.parametrize("seed", range(12))
def test_jobs_fare_together_as_they_do_one_by_one(host, seed, monkeypatch):
    monkeypatch.setattr(history, "_GATHER_SECONDS", 0)
    dice, owners = random.Random(seed), (f"one{seed}", f"all{seed}")
    shared = dice.choice([{}, {}, *ODDITIES])
    own = [dice.choice([{}] * 20 + ODDITIES) for _ in range(40)]

    async def act():
        async with opened(host) as queue:
            apart, together = [await submit_each(queue, owner, shared, own) for owner in owners]
            for jobs in (apart, together):
                start(queue, next((job for job in jobs if job.is_waiting), jobs[0]))
            for _ in range(8):
                order, share = dice.choice(ORDERS), dice.choice([0.3, 0.9])
                procs = [0, *(proc for proc in range(1, 40) if dice.random() < share)]
                left = [proc for proc in procs if apart[proc].place is not JobPlace.HISTORY]
                refusals = {proc: queue.apply(apart[proc], order) for proc in left}
                steps = queue.apply_to_all([together[proc] for proc in procs], order)
                assert refusals == {job.id.proc: why for why, jobs in steps for job in jobs}
                assert await state(queue, owners[0]) == await state(queue, owners[1])
                sizes = [[job.size for job in jobs if job.shape] for jobs in (apart, together)]
                assert sum(sizes[0]) == sum(sizes[1])
            return apart[0].id.cluster, await state(queue, owners[0])

    async def check(cluster, expected):
        for _ in ("before the history file has them", "afterwards"):
            async with opened(host) as queue:
                for owner in owners:
                    found = await state(queue, owner)
                    assert found == expected | {"queued": found["queued"]}
                    assert found["queued"].keys() == expected["queued"].keys()
                assert await state(queue, owners[0]) == await state(queue, owners[1])
                await archive_all(queue)
        async with connect_redis(host.submit.queue) as redis:
            assert not await redis.exists(KEYS.departures)
        apart, together = await logged(host, cluster), await logged(host, cluster + 1)
        assert apart == together

    with mock.patch("time.time", return_value=1_700_000_000.0):
        asyncio.run(check(*asyncio.run(act())))


def test_a_sweep_is_removed_with_one_decision_and_few_entries(host):
    async def remove():
        async with opened(host) as queue:
            jobs = await submit_each(queue, "ann", {}, [{"Iwd": f'"/{n}"'} for n in range(1500)])
            with mock.patch.object(table, "decide", wraps=table.decide) as decide:
                assert list(queue.apply_to_all(jobs, RemoveJob("enough"))) == [(None, jobs)]
            assert decide.call_count == 1
            assert {job.place for job in jobs} == {JobPlace.HISTORY}
            await archive_all(queue)
        entries = await entries_of(host, jobs[0].id.cluster)
        return [entry.jobs for entry in entries if entry.event.type is EventType.JOB_ABORTED]

    assert asyncio.run(remove()) == [1000, 500]


def test_a_formula_sends_each_of_a_jobs_events_to_the_same_log(host):
    async def remove():
        async with opened(host) as queue:
            shared = {"UserLog": 'strcat("log", ProcId % 2)', "Iwd": '"/in"'}
            jobs = await submit_each(queue, "fay", shared, [{}] * 4)
            list(queue.apply_to_all(jobs, RemoveJob("enough")))
            await archive_all(queue)
        entries = await entries_of(host, jobs[0].id.cluster)
        return [(entry.event.type, entry.event.proc, entry.logs[0].path) for entry in entries]

    assert asyncio.run(remove()) == [
        (kind, proc, f"/in/log{proc % 2}")
        for kind in (EventType.SUBMIT, EventType.JOB_ABORTED)
        for proc in range(4)
    ]


def test_unmaterialized_jobs_are_removed_from_any_place(host):
    async def remove():
        async with opened(host) as queue:
            jobs = await submit(queue, "eve", 9, JobPlace.UNMATERIALIZED, JobMaterializeLimit=2)
            chosen = [jobs[proc] for proc in (2, 3, 6, 0)]
            list(queue.apply_to_all(chosen, RemoveJob("enough")))
            await archive_all(queue)
        async with opened(host) as queue:
            left = queue.index.select(Selection(owners=["eve"]), unmaterialized=True)
            return [(job.id.proc, job.place is JobPlace.QUEUE) for job in left]

    assert asyncio.run(remove()) == [(5, False), (7, False), (8, False), (1, True), (4, True)]


def test_a_fault_in_a_shared_decision_still_removes_each_job(host, monkeypatch):
    monkeypatch.setattr(actions, "finish_removal", mock.Mock(side_effect=ValueError))

    async def remove():
        async with opened(host) as queue:
            jobs = await submit(queue, "bob", 3)
            list(queue.apply_to_all(jobs, RemoveJob("enough")))
            await archive_all(queue)
        events = await logged(host, jobs[0].id.cluster)
        return Counter(kind for each in events.values() for kind, *_ in each)

    assert asyncio.run(remove()) == {EventType.SUBMIT: 3, EventType.JOB_ABORTED: 3}


@pytest.mark.parametrize(
    ("reason", "values"),
    [("x" * 10_000, {}), ("", {"JobNotification": 1}), ("", {"JobAdInformationAttrs": "Cmd"})],
    ids=["long reason", "mail", "logged attributes"],
)
def test_jobs_that_each_take_much_work_have_a_step_each(host, reason, values):
    async def hold():
        async with opened(host) as queue:
            jobs = await submit(queue, "dan", 3, **values)
            steps = list(queue.apply_to_all(jobs, HoldJob(1, reason)))
            assert steps == [(None, [job]) for job in jobs]

    asyncio.run(hold())


def test_jobs_that_have_left_with_their_gang_are_no_refusals(host):
    async def remove():
        async with opened(host) as queue:
            jobs = await submit(queue, "gus", 3, JobUniverse=11, MinHosts=1, MaxHosts=1)
            steps = list(queue.apply_to_all(jobs, RemoveJob("enough")))
            assert steps == [(None, jobs[:1])] and not jobs[0].cluster.jobs
            await archive_all(queue)

    asyncio.run(remove())
