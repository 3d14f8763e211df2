"""Jobs of the local and scheduler universes, which run on the submit host and need no match.

An attempt runs by the same state machine as on an execute machine, and reports as a machine would.
"""

import asyncio
import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from ...shared.agent.client import Agent, Agents
from ...shared.agent.identity import make_user_folder, remove_user_folder
from ...shared.agent.types import AgentJob, Launch
from ...shared.attempt.job_wrapper import through_wrapper, wrapper_failure
from ...shared.attempt.launching import ad_file, start_job, wait_until
from ...shared.attempt.records import VACATED
from ...shared.attempt.runner import AttemptRunner
from ...shared.attempt.state_machine import (
    Adopted,
    AttemptEvent,
    AttemptPlan,
    Inspected,
    Instruction,
    JobExited,
    ResultConfirmed,
    Spawned,
    Stage,
    StageDone,
    Vacate,
)
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.account_rules import AccountRules
from ...shared.config.settings import pool
from ...shared.config.settings.site_policy import USER_JOB_WRAPPER
from ...shared.config.settings.starter import SHARED_POOL
from ...shared.daemon.folders import PASSABLE
from ...shared.daemon.runtime import Daemon
from ...shared.errors import KunturError
from ...shared.job import changed_inputs, credentials, tmpdir
from ...shared.job.checkpoints import continues_output
from ...shared.job.execution import CannotStartError, deferred_until, stack_bytes
from ...shared.job.launch import JOB_AD_FILE, command_line, launch_environment, starting_folder
from ...shared.job.output_names import earlier_copies, umask_of
from ...shared.job.status import HoldCode, Universe
from ...shared.protocol.client.jobs import PeekSource
from ...shared.protocol.reports import Ended, Exit, Phase, Progress, Report, Start, Usage
from ...shared.quoting import QuotingError
from ...shared.system.accounts import DirectoryError, fetch_account
from ...shared.transfer.earlier_results import finish_streamed_outputs
from ...shared.transfer.peek import read_peek
from ...shared.transfer.user_files import FileOperation, files_of
from .attempts.reports import ReportHandler
from .jobs import SUBMIT_HOST, Attempt, AttemptChange, AttemptState, Job
from .lifecycle.events import AttemptGranted, AttemptLost
from .options import ScheddOptions
from .pacing import wait_for_event
from .queue.job_queue import JobQueue

_RECHECK_SECONDS = 5
_EVICTION_SECONDS = 5
_STREAM_NAMES = {"stdout": "Out", "stderr": "Err"}


@dataclass(eq=False)
class LocalJobs:
    """Grants attempts on the submit host, up to each user's limit, and steers their starters."""

    daemon: Daemon
    queue: JobQueue
    results: ReportHandler
    agents: Agents
    options: Callable[[], ScheddOptions]

    def __post_init__(self) -> None:
        self._starters: dict[int, LocalStarter] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._wake = asyncio.Event()
        self.queue.index.autoclusters.on_local_growth.append(self._wake.set)

    async def adopt(self) -> None:
        """Take up the jobs that an earlier schedd left running."""
        expected = self._granted()
        for agent in self.agents.existing():
            for held in await agent.jobs():
                if job := expected.pop(int(held.key), None):
                    self._begin(job, held)
                else:
                    agent.forget(held.key)
        for job in expected.values():
            self.queue.apply(job, AttemptLost("the job was gone when the schedd restarted"))

    async def run(self) -> None:
        while True:
            self._wake.clear()
            self._grant_what_fits()
            await wait_for_event(self._wake, _RECHECK_SECONDS)

    def attempt_changed(self, change: AttemptChange) -> None:
        job, before, after = change
        attempt = before or after
        if attempt is None or attempt.machine != SUBMIT_HOST or job.cluster.is_gang:
            return
        if before is None:
            if not attempt.reuses and attempt.number in self.queue.index.attempts:
                self._begin(job)
        elif starter := self._starters.get(attempt.number):
            if after is None:
                del self._starters[attempt.number]
                starter.runner.handle(ResultConfirmed())
                self._wake.set()
            elif after.desired_state != before.desired_state:
                starter.handle(after.order)

    async def evict_all(self) -> None:
        for starter in list(self._starters.values()):
            starter.handle(Vacate(VACATED))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_EVICTION_SECONDS)

    async def peek(
        self,
        job: Job,
        source: PeekSource,
        name: str,
        offset: int | None,
        limit: int,
        confined: bool,
    ) -> tuple[int, bytes]:
        """Read part of a running job's file. If `confined`, it must be beneath the job's folder."""
        folder = job.ad.string("Iwd")
        if source in _STREAM_NAMES:
            confined = False
            name = job.ad.string(_STREAM_NAMES[source]) or os.devnull
        path = name if confined else os.path.join(folder, name)
        if path == os.devnull and not confined:
            return 0, b""
        if confined and credentials.holds_credential(job.ad, folder, name):
            raise KunturError(f"{name} holds a credential, and is not shown")
        read = partial(read_peek, source, offset, limit)
        try:
            files = files_of(self.agents.for_user(job.cluster.owner))
            return await files.use(FileOperation(path, read, beneath=folder if confined else None))
        except OSError as error:
            raise KunturError(f"cannot read {name}: {error.strerror or error}") from None

    def _granted(self) -> dict[int, Job]:
        here = self.queue.index.on_machine.get(SUBMIT_HOST, {})
        return {
            number: job
            for number, job in here.items()
            if not (job.cluster.is_gang or (job.attempt and job.attempt.reuses))
        }

    def _grant_what_fits(self) -> None:
        running = Counter(map(_quota, self._granted().values()))
        limit = self.options().max_local
        local = [each for each in self.queue.index.autoclusters.by_name.values() if each.is_local]
        for autocluster in sorted(local, key=lambda each: -each.priority):
            while (job := autocluster.oldest()) and running[_quota(job)] < limit:
                running[_quota(job)] += 1
                number = self.queue.new_attempt_number()
                host = self.daemon.config[pool.FULL_HOSTNAME]
                attempt = Attempt(number, SUBMIT_HOST, "", host, AttemptState.OFFERED)
                self.queue.apply(job, AttemptGranted(attempt))

    def _begin(self, job: Job, held: AgentJob | None = None) -> None:
        assert job.attempt is not None
        starter = self._starters[job.attempt.number] = LocalStarter(
            self.agents.for_user(job.cluster.owner),
            job,
            self.daemon.config,
            partial(self.results.receive, SUBMIT_HOST),
        )
        if held:
            starter.adopt(is_suspended=held.suspended and held.exit is None)
        starter.handle(job.attempt.order)
        task = self.daemon.spawn(starter.runner.run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _quota(job: Job) -> tuple[str, int]:
    """Scheduler jobs wait for others, so they must not use up the room of local ones."""
    return job.cluster.owner, job.ad.integer("JobUniverse")


_SUBMIT_HOST_AD = ClassAd({"MachineMaxVacateTime": "600"})
_POOL_VARIABLES = ("KUNTUR_HOME", "CONDOR_CONFIG")  # so that the job's commands find this pool


class LocalStarter:
    """One attempt on the submit host. It has no slot, lease, limits or files to transfer."""

    def __init__(
        self, agent: Agent, job: Job, config: Config, report: Callable[[Report], None]
    ) -> None:
        assert job.attempt is not None
        self._agent = agent
        self._job = job
        self._attempt = job.attempt
        self._report = report
        self._config = config
        self._key = str(job.attempt.number)
        self._scratch = str(config[pool.EXECUTE] / "local" / f"dir_{self._key}")
        is_local = job.ad.integer("JobUniverse") == Universe.LOCAL
        self._wrapper = config[USER_JOB_WRAPPER] if is_local else None
        self._start: Start | None = None
        self._usage: Usage | None = None
        self._result: Ended | None = None
        plan = AttemptPlan(prepares=True)
        self.runner = AttemptRunner(self, plan, agent, self._key, job.ad, _SUBMIT_HOST_AD)

    def adopt(self, *, is_suspended: bool) -> None:
        """Take up a job that an earlier schedd started. The queue says if it was being stopped."""
        self._note_start()
        self.runner.handle(Adopted(None, is_suspended))

    def handle(self, event: AttemptEvent) -> None:
        """Pass on an order, and report its effect."""
        self.runner.handle(event)
        self._report_progress()

    def carry_out(self, instruction: Instruction) -> None:
        if instruction == "report_start":
            self._report_progress()
        elif instruction == "report_result" and self._result:
            self._report(self._result)

    async def do_stage(self, stage: Stage) -> AttemptEvent:
        match stage:
            case "preparing":
                if due := deferred_until(self._job.ad, time.time()):
                    await wait_until(due)
                await self._await_account()
            case "spawning":
                self._provide_scratch()
                launch = through_wrapper(self._launch(), self._wrapper, self._scratch)
                running = await start_job(self._agent, launch, self._job.ad)
                self._note_start(running.changed_inputs)
                return Spawned()
            case "running":
                ended = await self._agent.wait(self._key)
                used = ended.usage
                self._usage = Usage(
                    used.seconds, used.user_cpu, used.system_cpu, used.peak_memory_kib
                )
                return JobExited(ended)
            case "inspecting" if self._wrapper:
                return Inspected(None, await wrapper_failure(self._agent, self._scratch))
            case "inspecting":
                return Inspected()
            case "concluding":
                self._result = result = self._make_result()
                result.is_removed = self._job.attempt is not None and self._job.attempt.is_removed
                result.notice = await finish_streamed_outputs(
                    self._agent, self._job.ad, self._streams(), result
                )
            case "cleaning":
                self._agent.forget(self._key)
                tmpdir.remove_link(self._scratch)
                with contextlib.suppress(OSError):
                    await remove_user_folder(self._agent, self._scratch)
        return StageDone()

    def _note_start(self, changed: Sequence[changed_inputs.ChangedFile] = ()) -> None:
        self._start = Start(time.time(), self._attempt.slot, self._scratch, {}).with_changed(
            changed
        )

    def _report_progress(self) -> None:
        if (state := self.runner.state).is_active:
            phase: Phase = "running" if state.reason else state.phase
            self._report(Progress(self._attempt.number, phase, self._start, Usage()))

    def _make_result(self) -> Ended:
        state = self.runner.state
        result = Ended(self._attempt.number, "exited", start=self._start, usage=self._usage)
        if state.reason and state.reason.outcome == "evicted":
            result.outcome, result.reason = "evicted" if self._start else "refused", VACATED.reason
        elif stop := state.reason:
            result.outcome, result.reason, result.hold = stop.outcome, stop.reason, stop.hold
        elif state.exit:
            result.exit = Exit(state.exit.code, state.exit.signal, state.exit.core_dumped)
        return result

    async def _await_account(self) -> None:
        """An outage of the directory service only delays the job."""
        while self._config[SHARED_POOL]:
            with contextlib.suppress(DirectoryError):
                await fetch_account(self._agent.user)
                return
            await asyncio.sleep(1)

    def _provide_scratch(self) -> None:
        above, user = os.path.dirname(self._scratch), self._agent.user
        os.makedirs(above, exist_ok=True)
        if not self._config[SHARED_POOL]:
            return
        # The job may have been queued under other settings.
        if objection := AccountRules.read(self._config).objection_to_owner(user):
            reason = f"The job cannot run as its owner: {user} {objection}."
            raise CannotStartError(HoldCode.FAILED_TO_ACCESS_USER_ACCOUNT, 0, reason)
        os.chmod(above, PASSABLE)
        make_user_folder(self._scratch, user)

    def _launch(self) -> Launch:
        job, scratch = self._job.ad, self._scratch
        cwd = starting_folder(job, job.string("Iwd", "/"))
        try:
            argv = command_line(job)
            env = launch_environment(job, user=self._agent.user, scratch=scratch, cwd=cwd)
        except QuotingError as error:
            raise CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, str(error)) from None
        env = tmpdir.with_short_tmpdir(env, scratch)
        env = credentials.with_credentials(env, credentials.sources(job))
        stdin, stdout, stderr = map(self._path, ("In", "Out", "Err"))
        return Launch(
            key=self._key,
            argv=argv,
            env={name: os.environ[name] for name in _POOL_VARIABLES if name in os.environ} | env,
            cwd=cwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            append=job.integer("NumJobStarts") > 0 and continues_output(job),
            core_bytes=job.integer("CoreSize") if "CoreSize" in job else None,
            stack_bytes=stack_bytes(job),
            umask=umask_of(job),
            earlier_copies=earlier_copies(self._streams(), job),
            folders=[scratch, tmpdir.temporary_folder(scratch)],
            files=[(os.path.join(scratch, JOB_AD_FILE), ad_file(job))],
            inputs=changed_inputs.files_in_place(job),
            inputs_since=changed_inputs.at_submit(job),
        )

    def _path(self, attribute: str) -> str:
        job = self._job.ad
        return os.path.join(job.string("Iwd", "/"), job.string(attribute) or os.devnull)

    def _streams(self) -> set[str]:
        return {self._path("Out"), self._path("Err")} - {os.devnull}
