"""`python tests/formats/save.py N` saves a state in today's formats as tests/formats/N.

The product's own code writes it all. Only the machine's part is played here.
"""

import asyncio
import os
import shutil
import sqlite3
import sys
import tempfile
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path
from unittest import mock

from kuntur.deploy.backup import archive
from kuntur.deploy.backup.operations import BackupHost, back_up, standalone_redis
from kuntur.deploy.brokers.programs import find_programs
from kuntur.scheduler.schedd.jobs import Attempt, AttemptState, Job, JobPlace, QueuedCluster
from kuntur.scheduler.schedd.lifecycle.events import (
    AttemptFinished,
    AttemptGranted,
    AttemptProgressed,
    HoldJob,
    OutputsReceived,
)
from kuntur.scheduler.schedd.queue.opening import open_queue
from kuntur.scheduler.shadow.outputs import journal as output_journal
from kuntur.shared.agent.process import supervisor as agent
from kuntur.shared.agent.types import JobExit
from kuntur.shared.attempt.records import StopReason
from kuntur.shared.brokers.credentials import Credentials
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.daemon.runtime import Daemon
from kuntur.shared.protocol.reports import Ended, Exit, Progress, Start, Usage
from kuntur.worker.staging.staging import StagingState
from kuntur.worker.starter.launch import AdoptionRecord, Assignment, Claim

SCHEDD, MACHINE, SLOT = "submit.example", "worker.example", "slot1_1@worker.example"
START = Start(1_700_000_000.0, SLOT, "/scratch/dir_1", {"Cpus": 1, "Memory": 128, "Disk": 1024})
RENAME = ("/home/ann/.out.part", "/home/ann/out")


@contextmanager
def empty_host(folder, schedd=SCHEDD):
    (folder / "spool").mkdir(parents=True)
    (folder / "config").write_text(f"LOCAL_DIR = {folder}\nFULL_HOSTNAME = {schedd}\n")
    server = find_programs("auto", False, print).redis.server
    with (
        standalone_redis(server, folder / "redis") as url,
        mock.patch.dict(os.environ, CONDOR_CONFIG=str(folder / "config")),
    ):
        yield BackupHost(folder / "spool", Credentials(schedd, "", url, url), None, "")


@asynccontextmanager
async def opened(host):
    """The queue and the history, as a schedd has them at its start."""
    async with connect_redis(host.submit.queue) as redis:
        job_queue = await open_queue(Daemon("schedd", host.submit), redis)
        yield job_queue
        await job_queue.journal.stored()


async def submit(job_queue, owner, count, place=JobPlace.QUEUE, **extras):
    number = job_queue.cluster_ids.take()
    values = {"ClusterId": number, "Owner": owner, "JobStatus": 1, "JobUniverse": 5, **extras}
    values |= {
        "Cmd": "/bin/work",
        "Iwd": f"/home/{owner}",
        "UserLog": "log",
        "Environment": "A=all",
    }
    cluster = QueuedCluster(number, ClassAd({name: literal(v) for name, v in values.items()}))
    own = [{"ProcId": str(proc), "Arguments": literal(f"é {proc}")} for proc in range(count)]
    own[0]["Environment"] = '"A=first"'
    return await queue_cluster(job_queue, cluster, own, place)


async def queue_cluster(job_queue, cluster, own, place=JobPlace.QUEUE):
    """`own` has each job's own attributes."""
    jobs = [Job(cluster, proc, attributes, place) for proc, attributes in enumerate(own)]
    job_queue.intake.stage_cluster(cluster)
    job_queue.intake.stage_jobs(cluster, jobs)
    job_queue.intake.close(cluster)
    job_queue.intake.commit(cluster)
    await job_queue.intake.publish(cluster, jobs)
    return jobs


def start(job_queue, job):
    """Returns the report that would end it."""
    number = job_queue.new_attempt_number()
    job_queue.apply(
        job, AttemptGranted(Attempt(number, MACHINE, "boot", SLOT, AttemptState.OFFERED))
    )
    job_queue.apply(job, AttemptProgressed(Progress(number, "running", START, Usage())))
    return Ended(number, "exited", start=START, exit=Exit(code=job.id.proc), usage=Usage(2.0))


async def fill(host):
    async with opened(host) as job_queue:
        _idle, held, running, committing, filed, unfiled = await submit(job_queue, "ann", 6)
        await submit(job_queue, "bob", 2, JobPlace.UNMATERIALIZED, JobMaterializeLimit=1)
        for memory in (1, 2):  # the second uses a common ad
            await submit(job_queue, "ann", 1, RequestMemory=memory)
        job_queue.apply(held, HoldJob(1, "via condor_hold"))
        start(job_queue, running)
        job_queue.apply(committing, OutputsReceived(start(job_queue, committing), (RENAME,)))
        job_queue.apply(filed, AttemptFinished(start(job_queue, filed), 3))
        done = asyncio.Event()
        filing = asyncio.create_task(
            job_queue.history.run(lambda jobs: (job_queue.drop(jobs), done.set()))
        )
        await done.wait()
        filing.cancel()
        job_queue.apply(unfiled, AttemptFinished(start(job_queue, unfiled), 3))
    output_journal.OutputJournal.read_all(host.spool / "landing")
    journal = output_journal.OutputJournal(host.spool / "landing", committing.attempt.number)
    journal.owner = "ann"
    journal.add({"out": output_journal.OutputPaths(*RENAME)})


def save_machine(folder):
    folder.mkdir()
    records = []
    for attempt, proc, ended in ((1, 2, None), (2, 3, JobExit(code=3))):
        claim = Claim(SLOT, 1, 1, attempt, START.provisioned, int(START.time))
        assignment = Assignment(SCHEDD, attempt, claim, f"/scratch/dir_{attempt}")
        note = AdoptionRecord(
            assignment, {"ClusterId": "1", "ProcId": str(proc)}, START, StagingState(10)
        )
        records.append(agent.JournalEntry(assignment.scratch, note.to_bytes(), ended))
    journal = agent.JobJournal(folder / "ann.agent")
    for record in records:
        journal.record(record)
    journal.write(records)
    StopReason("evicted", "the owner came back").save(folder / "verdict")


def save(target):
    """An unpacked backup with its history as SQL, and a machine's records."""
    target.mkdir()
    with tempfile.TemporaryDirectory() as name, empty_host(Path(name)) as host:
        asyncio.run(fill(host))
        back_up(host, Path(name, "backup"))
        archive.unpack(Path(name, "backup"), target)
    history = target / "spool" / "history.sqlite"
    with closing(sqlite3.connect(history)) as database:
        [(version,)] = database.execute("PRAGMA user_version")
        lines = [*database.iterdump(), f"PRAGMA user_version = {version};"]
    history.unlink()
    history.with_suffix(".sql").write_text("\n".join(lines) + "\n")
    save_machine(target / "machine")


def pack(saved, folder):
    """The backup file that `saved` stands for."""
    shutil.copytree(saved, folder, ignore=shutil.ignore_patterns("machine"))
    with closing(sqlite3.connect(folder / "spool" / "history.sqlite")) as database:
        database.executescript((folder / "spool" / "history.sql").read_text())
    (folder / "spool" / "history.sql").unlink()
    members = [(str(path.relative_to(folder)), path) for path in sorted(folder.rglob("*"))]
    archive.pack(folder / "backup", members)
    return folder / "backup"


if __name__ == "__main__":
    save(Path(__file__).parent / sys.argv[1])
