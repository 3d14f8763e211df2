"""Tracks an agent's jobs from their start to their end, and enforces their leases.

The agent is a subreaper, so every process of a job descends from one of the agent's own children. A
job is therefore gone when none of those children is its own, which costs one small read.
"""

import contextlib
import errno
import fcntl
import math
import os
import signal
from collections import deque
from collections.abc import Iterable
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple

from ...ipc.packing import pack, unpacker
from ...system import pidfd
from ..types import AgentJob, JobExit, JobUsage, Launch, SpawnError, boot_time, job_exit_from_plain
from . import processes
from .event_loop import EventLoop, InlineFileCalls
from .job import Answer, JobProcesses, SampledLimits
from .spawn import PreparedJob, SpawnedJob, join, prepare, start_each

_VERSION = 1
_SLACK_BYTES = 2**20


class JournalEntry(NamedTuple):
    """One job in the journal. It has no `exit` while it runs."""

    key: str
    note: bytes
    exit: JobExit | None


class JobJournal:
    """The append-only file of an agent's jobs. Its lock keeps a second agent from starting.

    It is never flushed to the disk: it need only last until the agent's successor reads it, and a
    job whose exit is missing after a power cut counts as lost.
    """

    def __init__(self, path: Path) -> None:
        """Raises BlockingIOError if another agent has it."""
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._unwritten = bytearray()
        self._room = 0  # how much more may be added before it is rewritten
        family, self.inherited = _parse(path.read_bytes())
        self.has_predecessor = family is not None
        self.family = family or 1 + int.from_bytes(os.urandom(4)) // 4
        self._header = pack((_VERSION, self.family))
        if family is None:
            self.clear()
            os.write(self._file, self._header)

    def record(self, record: JournalEntry) -> None:
        self._unwritten += pack(record)

    def forget(self, key: str) -> None:
        self._unwritten += pack(key)

    def write(self, everything: Iterable[JournalEntry]) -> None:
        """Write what is new; or `everything`, when the file is mostly forgotten jobs."""
        if not self._unwritten:
            return
        content, self._unwritten = bytes(self._unwritten), bytearray()
        self._room -= len(content)
        try:
            if self._room < 0:
                content = b"".join(map(pack, everything))
                self._room = len(content) + _SLACK_BYTES
                os.ftruncate(self._file, len(self._header))
            is_complete = os.write(self._file, content) == len(content)
        except OSError:
            is_complete = False
        if not is_complete:  # a full disk must not stop the supervision of jobs
            self._room = 0

    def clear(self) -> None:
        os.ftruncate(self._file, 0)


def _parse(content: bytes) -> tuple[int | None, list[JournalEntry]]:
    family = None
    records: dict[str, JournalEntry] = {}
    # Whatever follows a damaged entry is left out.
    with contextlib.suppress(ValueError, TypeError):
        for entry in _whole_values(content):
            match entry:
                case [version, int(number)] if version == _VERSION and family is None:
                    family = number
                case [str(key), bytes(note), None | [*_] as ended] if family is not None:
                    job_exit = None if ended is None else job_exit_from_plain(ended)
                    records[key] = JournalEntry(key, note, job_exit)
                case str(key) if family is not None:
                    records.pop(key, None)
                case _:
                    break
    return family, list(records.values())


def _whole_values(content: bytes) -> list[object]:
    values: list[object] = []
    with contextlib.suppress(ValueError, TypeError):
        stream = unpacker()
        stream.feed(content)
        for value in stream:
            # Zeros that a power cut left may begin within the last value, say at its exit code.
            if value == 0:
                return values[:-1]
            values.append(value)
    return values


_LOST = JobExit(lost=True)
_MIN_SWEEP_SECONDS = 0.001
# So few that the daemon can hear of some jobs, and ready their successors, while others start.
_STARTS_PER_TURN = 4


class JobSupervisor:
    """Carries out the calls on jobs, and kills the orphans that ended jobs leave."""

    def __init__(self, loop: EventLoop, inline_calls: InlineFileCalls, journal: JobJournal) -> None:
        self._loop = loop
        self._inline_calls = inline_calls
        self._journal = journal
        self._tags = count((journal.family << processes.FAMILY_SHIFT) + 1)
        self._jobs: dict[str, JobProcesses] = {}
        self._live: dict[int, JobProcesses] = {}  # by tag
        self._unprepared: deque[tuple[Launch, int]] = deque()  # with their tags
        self._prepared: list[PreparedJob] = []
        self._answers: dict[int, Answer] = {}  # by tag, for the jobs that are starting
        self._started: deque[tuple[PreparedJob, SpawnedJob | OSError]] = deque()  # by any thread
        self._main_pids: set[int] = set()  # no orphans; added to by the threads that spawn
        self._with_joined: set[JobProcesses] = set()
        self._ending: set[JobProcesses] = set()  # their main processes are gone
        self._orphan_owners: dict[int, list[JobProcesses]] = {}  # the candidates, by pid
        self._unwatched: set[JobProcesses] = set()  # they got no pidfd, so each tick polls them
        self._must_sweep = False
        self._children = processes.AdoptedChildren()
        self._last_exit = 0.0
        if journal.has_predecessor:
            processes.kill_family(journal.family)
        for record in journal.inherited:
            job = self._jobs[record.key] = JobProcesses(record.key, record.note)
            job.exit = record.exit or _LOST

    @property
    def busy(self) -> bool:
        return bool(self._live)

    @property
    def empty(self) -> bool:
        return not self._jobs

    @property
    def has_jobs_to_start(self) -> bool:
        return bool(self._unprepared or self._prepared)

    @property
    def seconds_to_sweep(self) -> float:
        """Grows after an exit: what a job leaves behind mostly dies at once, but may be stuck."""
        return max(_MIN_SWEEP_SECONDS, boot_time() - self._last_exit) if self._ending else math.inf

    def spawn(self, answer: Answer, launch: Launch) -> None:
        if launch.key in self._jobs:
            for descriptor in launch.cgroups:
                os.close(descriptor)
            answer(SpawnError.at("prepare", errno.EEXIST, "The job's key is in use", launch.key))
            return
        job = JobProcesses(launch.key, launch.note, next(self._tags), launch.lease)
        job.limits = SampledLimits(launch.max_memory_kib, launch.max_threads, launch.max_cpus)
        job.launch = launch
        self._jobs[job.key] = self._live[job.tag] = job
        self._journal.record(JournalEntry(job.key, job.note, None))
        self._answers[job.tag] = answer
        self._unprepared.append((launch, job.tag))

    def start_some(self) -> None:
        """Prepare a few jobs, each by a call that may hang alone, and start them together."""
        for _ in range(min(len(self._unprepared), _STARTS_PER_TURN)):
            launch, tag = self._unprepared.popleft()
            self._inline_calls.add(partial(prepare, launch, tag), partial(self._on_prepared, tag))
        self._inline_calls.run()
        if self._prepared:
            jobs, self._prepared = self._prepared, []
            start = partial(start_each, jobs, self._main_pids.add, self._started.append)
            self._inline_calls.add(start, lambda _: None)
            self._inline_calls.run()
        # Also those that another thread started, before a later one's exec hung.
        while self._started:
            self._spawned(*self._started.popleft())

    def launch_of(self, key: str) -> Launch:
        if not (job := self._live_job(key)) or not job.launch:
            raise OSError(errno.ESRCH, "the job is not running")
        return job.launch._replace(files=(), note=b"", cgroups=())

    def join(self, answer: Answer, launch: Launch) -> None:
        job = self._live_job(launch.key)
        if job is None or not job.running or job.is_killed or job.suspended:
            for descriptor in launch.cgroups:
                os.close(descriptor)
            answer(OSError(errno.ESRCH, "the job is not running"))
            return
        job.joining += 1
        self._with_joined.add(job)
        start = partial(join, launch, job.tag, job.mounts, self._main_pids.add)
        self._inline_calls.add(start, partial(self._joined, job, answer))

    def wait(self, answer: Answer, key: str) -> None:
        job = self._jobs.get(key)
        if job is None or job.exit is not None:
            answer(job.exit if job else _LOST)
        else:
            job.waiters.append(answer)

    def usage(self, keys: list[str]) -> dict[str, JobUsage]:
        self._sweep()
        return {key: self._jobs[key].sample() for key in keys if key in self._jobs}

    def jobs(self) -> list[AgentJob]:
        return [job.describe() for job in self._jobs.values()]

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

    def kill_all(self) -> None:
        """End every job as lost, but for those that were ending anyway."""
        for job in self._live.values():
            # Whoever stops the agent with SIGTERM, as at a shutdown, may send it to the jobs too.
            if not job.is_killed or job.ending.signal == signal.SIGTERM:
                job.ending = job.ending._replace(lost=True)
            job.kill()

    def tick(self) -> None:
        """Kill the jobs whose leases have expired, and sample those that are due."""
        now = boot_time()
        self._must_sweep |= self.busy
        for job in list(self._unwatched):
            self._main_exited(job, None)
        for job in self._live.values():
            if not job.is_killed and job.lease is not None and now >= job.lease:
                job.ending = job.ending._replace(lease_expired=True)
                job.kill()
            elif job.pid and not job.is_killed and now >= job.next_sample:
                job.sample()

    def end_turn(self) -> None:
        """Sweep and write the journal. The server calls this before any answer leaves."""
        if self._must_sweep or self._ending:
            self._sweep()
        self._journal.write(JournalEntry(j.key, j.note, j.exit) for j in self._jobs.values())

    def _live_job(self, key: str) -> JobProcesses | None:
        job = self._jobs.get(key)
        return job if job and job.exit is None else None

    def _on_prepared(self, tag: int, result: PreparedJob | OSError) -> None:
        if isinstance(result, OSError):
            self._failed(tag, result)
        else:
            self._prepared.append(result)

    def _failed(self, tag: int, error: OSError) -> None:
        job = self._live[tag]
        if self._jobs.get(job.key) is job:
            self.forget(job.key)
        job.ending = _LOST
        self._finish(job)
        self._answers.pop(tag)(error)

    def _spawned(self, prepared: PreparedJob, result: SpawnedJob | OSError) -> None:
        if isinstance(result, OSError):
            self._failed(prepared.tag, result)
            return
        job = self._live[prepared.tag]
        job.set_started(result.pid, result.mounts, result.time)
        self._answers.pop(job.tag)((result.pid, prepared.changed_inputs))
        # A brief job has ended while the next ones were started.
        if not self._main_exited(job, None):
            self._watch(job, result.pid)

    def _joined(self, job: JobProcesses, answer: Answer, result: tuple[int, int] | OSError) -> None:
        job.joining -= 1
        if isinstance(result, OSError):
            answer(result)
            return
        pid, connection = result
        job.roots.add(pid)
        job.joined.add(pid)
        if job.suspended:
            job.suspend()
        answer(connection)

    def _watch(self, job: JobProcesses, pid: int) -> None:
        try:
            handle = pidfd.open_process(pid)
        except OSError:
            self._unwatched.add(job)
        else:
            self._loop.watch(handle, partial(self._main_exited, job, handle))
        for number in job.early_signals:
            self.signal(job.key, number)
        if job.is_killed:
            job.kill()
        elif job.suspended:
            job.suspend()

    def _main_exited(self, job: JobProcesses, handle: int | None) -> bool:
        """Reap the job's main process. False if it still runs."""
        if has_exited := job.reap(job.pid):
            if handle is not None:
                self._loop.unwatch(handle)
                os.close(handle)
            self._unwatched.discard(job)
            self._main_pids.discard(job.pid)
            self._ending.add(job)
            self._last_exit = boot_time()
        return has_exited

    def _ask_for_sweep(self) -> None:
        self._must_sweep = True

    def _sweep(self) -> None:
        """Deal with orphans, and finish the jobs of which nothing is left."""
        self._must_sweep = False
        for job in list(self._with_joined):  # first, since they leave orphans
            self._main_pids.difference_update(job.reap_joined())
            if not (job.joined or job.joining):
                self._with_joined.remove(job)
        try:
            adopted = self._children.adopted()
        except OSError:
            return  # the next tick asks again
        present = {self._handle_orphan(pid) for pid in adopted if pid not in self._main_pids}
        for job in self._ending - present - self._with_joined:
            self._ending.remove(job)
            self._finish(job)
        for job in self._ending:
            job.kill_unless_saving()

    def _handle_orphan(self, orphan: int) -> JobProcesses | None:
        """Kill or reap an orphan if its time has come, and say whose it is."""
        if orphan not in self._orphan_owners:
            tagged = self._live.get(processes.tag_of(orphan))
            if tagged and not tagged.pid:
                return tagged  # it may be the main process itself, not yet reported
            self._orphan_owners[orphan] = [tagged] if tagged else self._possible_owners(orphan)
        candidates = [job for job in self._orphan_owners[orphan] if job.exit is None]
        owner = candidates[0] if len(candidates) == 1 else None
        if all(job.is_killed for job in candidates):
            owner = candidates[0] if candidates else None
            processes.signal_all(processes.with_descendants([orphan]), signal.SIGKILL)
        if owner is not None:
            owner.roots.add(orphan)
        if owner.reap(orphan) if owner else os.waitpid(orphan, os.WNOHANG)[0]:
            for job in self._orphan_owners.pop(orphan):
                job.roots.discard(orphan)
            # Its own children may have come to the agent since the list was read.
            self._loop.post(self._ask_for_sweep)
        return owner

    def _possible_owners(self, orphan: int) -> list[JobProcesses]:
        """The jobs that may own an orphan that has changed its tag. It dies with the last."""
        status = processes.status_of(orphan)
        live = list(self._live.values())
        return [job for job in live if status and status.session in job.sessions][-1:] or live

    def _finish(self, job: JobProcesses) -> None:
        job.exit = job.ending._replace(usage=job.final_usage())
        job.launch = None
        del self._live[job.tag]
        if job.mounts:  # freeing its files may take a while
            self._inline_calls.add(job.mounts.close, lambda _: None)
        if self._jobs.get(job.key) is job:
            self._journal.record(JournalEntry(job.key, job.note, job.exit))
        while job.waiters:
            job.waiters.pop()(job.exit)
