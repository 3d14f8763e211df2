"""Today's code opens a saved state of every format version, and one that it has just written."""

import asyncio
import shutil
from pathlib import Path

import pytest
from formats.save import MACHINE, RENAME, SCHEDD, START, empty_host, opened, pack, save

from kuntur.deploy.backup import archive
from kuntur.deploy.backup.operations import restore
from kuntur.scheduler.event_stream import StreamEntry
from kuntur.scheduler.schedd import history
from kuntur.scheduler.schedd.storage import layout
from kuntur.scheduler.shadow.outputs import journal as output_journal
from kuntur.shared.agent.process import supervisor as agent
from kuntur.shared.attempt import records
from kuntur.shared.attempt.records import StopReason
from kuntur.shared.brokers.keys import QueueKeys
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.client import Selection
from kuntur.shared.job.status import JobStatus
from kuntur.worker.starter import launch

HERE = Path(__file__).parent
VERSIONS = sorted(int(path.name) for path in HERE.glob("[0-9]*"))


@pytest.fixture(scope="module", params=[*VERSIONS, "today"])
def saved(request, tmp_path_factory):
    if request.param != "today":
        return HERE / str(request.param)
    folder = tmp_path_factory.mktemp("formats") / "today"
    save(folder)
    return folder


def test_the_newest_version_has_a_saved_state():
    newest = max(part.FORMAT_VERSION for part in (layout, history, records, archive))
    assert list(range(1, len(VERSIONS) + 1)) == VERSIONS and VERSIONS[-1] >= newest


async def read_everything(host):
    async with opened(host) as queue, connect_redis(host.submit.queue) as redis:
        jobs = {str(job.id): job for job in queue.index.select(Selection(), unmaterialized=True)}
        past = [job async for job in queue.history.select(Selection(), forwards=True)]
        entries = await redis.xrange(QueueKeys(host.submit.name).events)
        return jobs, past, [StreamEntry.from_fields(fields) for _, fields in entries]


@pytest.mark.slow
def test_a_submit_host(saved, tmp_path):
    with empty_host(tmp_path / "host", schedd="renamed.example") as host:
        restore(host, pack(saved, tmp_path / "packed"), force=False, say=print)
        jobs, past, entries = asyncio.run(read_everything(host))

    like = [jobs.pop(name).ad for name in ("3.0", "4.0") if saved.name != "1"]
    for number, ad in enumerate(like, 1):
        assert (ad.integer("ClusterId"), ad.integer("RequestMemory")) == (number + 2, number)
        assert (ad.string("Cmd"), ad.parent.string("Environment")) == ("/bin/work", "A=all")
    assert {
        name: (job.place, job.status, job.attempt and (job.attempt.number, job.attempt.state))
        for name, job in jobs.items()
    } == {
        "1.0": ("queue", JobStatus.IDLE, None),
        "1.1": ("queue", JobStatus.HELD, None),
        "1.2": ("queue", JobStatus.RUNNING, (1, "running")),
        "1.3": ("queue", JobStatus.RUNNING, (2, "committing")),
        "2.0": ("queue", JobStatus.IDLE, None),
        "2.1": ("unborn", JobStatus.IDLE, None),
    }
    assert [
        (str(job.id), job.ad.integer("JobStatus"), job.ad.integer("ExitCode")) for job in past
    ] == [
        ("1.4", JobStatus.COMPLETED, 4),
        ("1.5", JobStatus.COMPLETED, 5),
    ]
    for job in (*jobs.values(), *past):
        assert job.ad.string("Owner") == {1: "ann", 2: "bob"}[job.id.cluster]
        assert job.ad.string("Arguments") == f"é {job.id.proc}"
        assert job.ad.string("Environment") == ("A=all" if job.id.proc else "A=first")
    assert jobs["1.1"].ad.string("HoldReason") == "via condor_hold"
    assert jobs["1.2"].attempt.machine == MACHINE
    committing = jobs["1.3"].attempt
    assert (committing.result.exit.code, committing.renames) == (3, (RENAME,))

    events = [event for entry in entries for event in entry.events()]
    assert [event.type.name for event in events if (event.cluster, event.proc) == (1, 4)] == [
        "SUBMIT",
        "EXECUTE",
        "JOB_TERMINATED",
    ]
    assert {log.path for entry in entries for log in entry.logs} == {
        "/home/ann/log",
        "/home/bob/log",
    }
    journal = output_journal.OutputJournal.read_all(host.spool / "landing")[committing.number]
    assert (journal.owner, journal.outputs["out"][:2]) == ("ann", RENAME)


def test_a_machine(saved, tmp_path):
    folder = shutil.copytree(saved / "machine", tmp_path / "machine")
    running, ended = agent.JobJournal(folder / "ann.agent").inherited
    assert (running.exit, ended.exit.code) == (None, 3)
    for attempt, record in enumerate((running, ended), 1):
        note = launch.AdoptionRecord.from_bytes(record.note)
        assert (note.assignment.schedd, note.assignment.attempt) == (SCHEDD, attempt)
        assert (note.assignment.scratch, note.start) == (record.key, START)
        assert (note.job["ProcId"], note.staging.input_bytes) == (str(attempt + 1), 10)
    assert StopReason.load(folder / "verdict").reason == "the owner came back"
