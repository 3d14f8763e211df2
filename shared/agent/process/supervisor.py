"""The jobs that an agent holds: their starts, leases and ends.

The agent is a subreaper, so every process of a job descends from one of the agent's own children.
A job is therefore gone when none of those children is its own, which costs one small read.
"""

import errno
import math
import os
import signal
from collections.abc import Iterator
from functools import partial
from itertools import count

from ...local import pidfd
from ..types import HeldJob, JobExit, JobUsage, Launch, SpawnError, boot_time
from . import processes
from .errands import Errands
from .job import Answer, Job, Limits
from .journal import Journal, Record
from .loop import Loop
from .spawning import Started, spawn

_LOST = JobExit(lost=True)
_HASTE_SECONDS = 0.001


class Supervisor:
    def __init__(self, loop: Loop, errands: Errands, journal: Journal) -> None:
        self._loop = loop
        self._errands = errands
        self._journal = journal
        self._tags = count((journal.family << processes.FAMILY_SHIFT) + 1)
        self._jobs: dict[str, Job] = {}
        self._live: dict[int, Job] = {}  # by tag
        self._main_pids: set[int] = set()  # added to by the threads that spawn
        self._ending: set[Job] = set()  # their main processes are gone
        self._suspects: dict[int, list[Job]] = {}  # whose each orphan may be
        self._unwatched: set[Job] = set()  # for want of a descriptor, so each tick looks at them
        self._must_sweep = False
        self._children = processes.Children()
        self._last_exit = 0.0
        self._succeed()

    @property
    def busy(self) -> bool:
        return bool(self._live)

    @property
    def empty(self) -> bool:
        return not self._jobs

    @property
    def patience(self) -> float:
        """Until the next sweep. What a job leaves behind mostly dies at once, but may be stuck."""
        return max(_HASTE_SECONDS, boot_time() - self._last_exit) if self._ending else math.inf

    def spawn(self, answer: Answer, launch: Launch) -> None:
        if launch.key in self._jobs:
            for descriptor in launch.cgroups:
                os.close(descriptor)
            answer(SpawnError.at("prepare", errno.EEXIST, "The job's key is in use", launch.key))
            return
        job = Job(launch.key, launch.note, next(self._tags), launch.lease)
        job.limits = Limits(launch.max_memory_kib, launch.max_threads, launch.max_cpus)
        self._jobs[job.key] = self._live[job.tag] = job
        self._journal.record(Record(job.key, job.note, None))
        start = partial(spawn, launch, job.tag, self._main_pids.add)
        self._errands.add(start, partial(self._spawned, job, answer))

    def wait(self, answer: Answer, key: str) -> None:
        job = self._jobs.get(key)
        if job is None or job.exit is not None:
            answer(job.exit if job else _LOST)
        else:
            job.waiters.append(answer)

    def usage(self, keys: list[str]) -> dict[str, JobUsage]:
        self._sweep()
        return {key: self._jobs[key].sample() for key in keys if key in self._jobs}

    def jobs(self) -> list[HeldJob]:
        return [job.held() for job in self._jobs.values()]

    def signal(self, key: str, number: int) -> None:
        if not (job := self._live_job(key)):
            return
        if not job.pid:
            job.early_signals.append(number)
        elif job.running:
            job.ask_to_leave(number)
        job.resume()

    def suspend(self, key: str) -> None:
        self._sweep()
        if job := self._live_job(key):
            job.suspend()

    def resume(self, key: str) -> None:
        self._sweep()
        if job := self._live_job(key):
            job.resume()

    def kill(self, key: str) -> None:
        if job := self._live_job(key):
            job.kill()

    def renew(self, leases: dict[str, float]) -> None:
        for key, lease in leases.items():
            if job := self._live_job(key):
                job.lease = lease

    def forget(self, key: str) -> None:
        self.kill(key)
        if self._jobs.pop(key, None):
            self._journal.forget(key)

    def abandon_all(self) -> None:
        """End every job as lost, but for those that were ending anyway."""
        for job in self._live.values():
            # Whoever stops the agent with SIGTERM, as at a shutdown, may send it to the jobs too.
            if not job.doomed or job.ending.signal == signal.SIGTERM:
                job.ending = job.ending._replace(lost=True)
            job.kill()

    def tick(self) -> None:
        now = boot_time()
        self._must_sweep |= self.busy
        for job in list(self._unwatched):
            self._main_exited(job, None)
        for job in self._live.values():
            if not job.doomed and job.lease is not None and now >= job.lease:
                job.ending = job.ending._replace(lease_expired=True)
                job.kill()
            elif job.pid and not job.doomed and now >= job.next_sample:
                job.sample()

    def settle(self) -> None:
        """Called at the end of each turn of the loop, before any answer leaves."""
        if self._must_sweep or self._ending:
            self._sweep()
        self._journal.write(self._records())

    def _succeed(self) -> None:
        if self._journal.has_predecessor:
            processes.kill_family(self._journal.family)
        for record in self._journal.inherited:
            job = self._jobs[record.key] = Job(record.key, record.note)
            job.exit = record.exit or _LOST

    def _records(self) -> Iterator[Record]:
        for job in self._jobs.values():
            yield Record(job.key, job.note, job.exit)

    def _live_job(self, key: str) -> Job | None:
        job = self._jobs.get(key)
        return job if job and job.exit is None else None

    def _spawned(self, job: Job, answer: Answer, result: Started | OSError) -> None:
        if isinstance(result, OSError):
            if self._jobs.get(job.key) is job:
                self.forget(job.key)
            job.ending = _LOST
            self._finish(job)
            answer(result)
        else:
            job.began(*result)
            self._watch(job, result.pid)
            answer(result.pid)

    def _watch(self, job: Job, pid: int) -> None:
        try:
            handle = pidfd.open_process(pid)
        except OSError:
            self._unwatched.add(job)
        else:
            self._loop.watch(handle, partial(self._main_exited, job, handle))
        for number in job.early_signals:
            self.signal(job.key, number)
        if job.doomed:
            job.kill()
        elif job.suspended:
            job.suspend()

    def _main_exited(self, job: Job, handle: int | None) -> None:
        if job.reap(job.pid):
            if handle is not None:
                self._loop.unwatch(handle)
                os.close(handle)
            self._unwatched.discard(job)
            self._main_pids.discard(job.pid)
            self._ending.add(job)
            self._last_exit = boot_time()

    def _ask_for_sweep(self) -> None:
        self._must_sweep = True

    def _sweep(self) -> None:
        """Deal with orphans, and finish the jobs of which nothing is left."""
        self._must_sweep = False
        try:
            adopted = self._children.adopted()
        except OSError:
            return  # the next tick asks again
        present = {self._visit(pid) for pid in adopted if pid not in self._main_pids}
        for job in self._ending - present:
            self._ending.remove(job)
            self._finish(job)
        for job in self._ending:
            job.kill_unless_saving()

    def _visit(self, orphan: int) -> Job | None:
        """Kill or reap an orphan if its time has come, and say whose it is."""
        if orphan not in self._suspects:
            tagged = self._live.get(processes.tag_of(orphan))
            if tagged and not tagged.pid:
                return tagged  # it may be the main process itself, not yet reported
            self._suspects[orphan] = [tagged] if tagged else self._possible_owners(orphan)
        suspects = [job for job in self._suspects[orphan] if job.exit is None]
        owner = suspects[0] if len(suspects) == 1 else None
        if all(job.doomed for job in suspects):
            owner = suspects[0] if suspects else None
            processes.signal_all(processes.with_descendants([orphan]), signal.SIGKILL)
        if owner is not None:
            owner.roots.add(orphan)
        if owner.reap(orphan) if owner else os.waitpid(orphan, os.WNOHANG)[0]:
            for job in self._suspects.pop(orphan):
                job.roots.discard(orphan)
            # Its own children may have come to the agent since the list was read.
            self._loop.post(self._ask_for_sweep)
        return owner

    def _possible_owners(self, orphan: int) -> list[Job]:
        """For one that has changed its tag. It dies with the last of these jobs."""
        status = processes.status_of(orphan)
        live = list(self._live.values())
        return [job for job in live if status and status.session in job.sessions][-1:] or live

    def _finish(self, job: Job) -> None:
        job.exit = job.ending._replace(usage=job.total())
        del self._live[job.tag]
        if job.mounts:  # freeing its files may take a while
            self._errands.add(job.mounts.close, lambda _: None)
        if self._jobs.get(job.key) is job:
            self._journal.record(Record(job.key, job.note, job.exit))
        while job.waiters:
            job.waiters.pop()(job.exit)
