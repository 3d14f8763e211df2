"""The work of one attempt on an execute machine, from its inputs to the removal of its sandbox.

The state machine in `shared/attempt` decides what is done when. This module only does it.
"""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ...shared.agent.client import Agent
from ...shared.agent.types import AgentJob, JobExit, boot_time
from ...shared.attempt import state_machine
from ...shared.attempt.job_wrapper import wrapper_failure
from ...shared.attempt.launching import start_job, wait_until
from ...shared.attempt.records import LEASE_EXPIRED, StopReason, failure
from ...shared.attempt.runner import AttemptRunner, Interruptible, start_failure
from ...shared.chirp import delayed
from ...shared.classad import ClassAd
from ...shared.errors import SHORTAGES
from ...shared.job.credentials import with_credentials
from ...shared.job.execution import CannotStartError, deferred_until
from ...shared.job.tmpdir import with_short_tmpdir
from ...shared.protocol import reports
from ...shared.protocol.transfer import OutputFile
from ...shared.shell.launch import as_interactive
from ...shared.transfer.earlier_results import finish_streamed_outputs
from ...shared.transfer.user_files import with_retries
from .. import sandbox
from ..checkpoints.checkpoints import Restarts, interval_seconds
from ..containment.confinement import Confinement
from ..containment.isolation import Isolator
from ..containment.limits import mention_partial_outputs
from ..staging.cache import InputCache
from ..staging.outputs import DiskFullRetry
from ..staging.shadow_link import StagingError, TransferLink
from ..staging.staging import Staging
from ..universes.parallel import Barrier
from ..universes.universes import Universes
from ..universes.wrapper import PlacedJob
from .allocation_end import AllocationEnd
from .launch import AdoptionRecord, Assignment, job_traits, make_launch
from .usage import UsageMeter

if TYPE_CHECKING:
    from ..chirp.proxy import ChirpProxy
    from ..environments.store import EnvironmentStore

# A transfer or a job that is briefer than this is not worth a report or a scan of its folder.
_BRIEF_SECONDS = 1.0
_SHORTAGE_SECONDS = 30
# A briefer job runs again if its folder is full, which spares it a round trip at every end.
_WORTH_WAITING_SECONDS = 5.0
# For so long a job that has been stopped waits for its last delayed updates to be taken.
_LAST_UPDATES_SECONDS = 5.0
_NOT_STOPPED = StopReason("exited", "")

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class StarterServices(NamedTuple):
    """What all the starters of a machine share."""

    input_cache: InputCache
    isolator: Isolator
    shadows: TransferLink
    spares: sandbox.SpareSandboxes
    universes: Universes
    spawn: Spawn
    environments: Callable[[], "EnvironmentStore"]  # made when first needed
    allocation_end: AllocationEnd | None = None


class StarterListener(Protocol):
    """The part of the startd that a starter keeps informed."""

    def job_started(self, starter: "Starter") -> None: ...

    def status_changed(self, starter: "Starter") -> None: ...

    def attempt_ended(self, starter: "Starter", result: reports.Ended) -> None: ...

    def attempt_released(self, starter: "Starter") -> None:
        """The schedd has confirmed the result, and the slot may have another job."""


class Starter:
    """One attempt on an execute machine. The startd steers it by giving its `runner` events."""

    def __init__(
        self,
        services: StarterServices,
        listener: StarterListener,
        agent: Agent,
        assignment: Assignment,
        job: ClassAd,
        slot: ClassAd,
        confinement: Confinement,
        lease: float,
        record: AdoptionRecord | None = None,
    ) -> None:
        """`record` is given for a job that an earlier startd began. `adopt` must then follow."""
        self.agent = agent
        self.assignment = assignment
        self.key = assignment.scratch  # names the job to the agent
        self.job = job
        self.slot = slot
        self.confinement = confinement
        self.accepted = boot_time()
        self.lease = lease  # the `boot_time` at which it runs out
        self.meter = UsageMeter(record.earlier if record else None)
        self.result: reports.Ended | None = None  # once it has been reported
        self.staging = staging = Staging(
            services.shadows,
            agent,
            schedd=assignment.schedd,
            attempt=assignment.attempt,
            job=job,
            slot=slot,
            scratch=self.key,
            state=record.staging if record else None,
            cache=services.input_cache,
        )
        self._services = services
        self._listener = listener
        self._traits = traits = job_traits(job, slot)
        if traits.credentials:
            staging.expect_credentials(traits.credentials)
        self.barrier = Barrier() if traits.is_parallel else None
        self._restarts = Restarts(staging, job, self.key) if traits.saves_checkpoints else None
        self._checkpoints = self._restarts.checkpoints if self._restarts else None
        self._start = record.start if record else None
        self._chirp_address = record.chirp if record else None
        self._environment = record.environment if record else ""
        if self._environment:
            services.environments().adopt(self.key, self._environment)
        self._sends_delayed = False
        self._ending: asyncio.Future[Any] | None = None  # of the processes that it has started
        self._shortage_deadline: float | None = None
        self._side_tasks: list[asyncio.Task[None]] = []
        self._image_work = Interruptible()
        self._outputs: tuple[OutputFile, ...] = ()
        self._output_delay = ""
        self._spare_folders: Sequence[str] | None = None  # if another job may reuse the sandbox
        waits = traits.is_deferred or traits.credentials or self._restarts or self.barrier
        self._is_plain = not (waits or confinement.is_dedicated)
        plan = state_machine.AttemptPlan(
            prepares=staging.has_inputs or traits.has_environment or not self._is_plain,
            sends_outputs=staging.layout.transfers,
            saves_images=bool(self._restarts and self._restarts.images),
        )
        self.runner = AttemptRunner(self, plan, agent, self.key, job, slot)

    @property
    def state(self) -> state_machine.AttemptStatus:
        return self.runner.state

    def adopt(self, held: AgentJob) -> None:
        saved_reason = StopReason.load(sandbox.stop_reason_file(self.key))
        self.runner.handle(
            state_machine.Adopted(saved_reason, held.suspended and held.exit is None)
        )

    def run_seconds(self, now: float) -> int:
        """The time since its process began, without suspensions."""
        began = self._start.time if self._start else now
        return max(0, int(now - began - self.meter.suspended_seconds(now)))

    def report(self) -> reports.Progress | reports.Ended:
        """What the schedd is to hear of the attempt now."""
        if self.result:
            return self.result
        attempt, phase = self.assignment.attempt, self.state.phase
        by_policy = phase == "suspended" and not self.state.suspended_by_schedd
        contact = self.barrier.contact if self.barrier else None
        return reports.Progress(
            attempt, phase, self._start, self._usage(), by_policy, contact, self._output_delay
        )

    def look_for_delayed_updates(self) -> None:
        """Begin to send the job's delayed Chirp updates, once it has made any."""
        if self.state.stage == "running" and not self._sends_delayed and self._has_delayed():
            self._sends_delayed = True
            self._start_side_task(self._chirp.relay.keep_sending_delayed)

    def carry_out(self, instruction: state_machine.Instruction) -> None:
        match instruction:
            case "start_side_tasks":
                if self.staging.has_streams:
                    self._start_side_task(self.staging.stream)
                if self._chirp_address:
                    self._start_side_task(self._chirp.serve)
                if self.staging.credentials:
                    self._start_side_task(self.staging.credentials.keep_renewing)
                if self.state.plan.saves_images:
                    self._start_side_task(self._do_image_stages)
            case "report_start":
                self._listener.job_started(self)
            case "stop_side_tasks":
                for task in self._side_tasks:
                    task.cancel()
            case "report_result":
                assert self.result is not None
                self._listener.attempt_ended(self, self.result)
            case "freeze_cgroup" | "thaw_cgroup":
                self.confinement.freeze(instruction == "freeze_cgroup")
            case "count_suspension":
                self.meter.note_suspension(self.state.phase == "suspended", time.time())
            case "interrupt_image_stage":
                self._image_work.interrupt()
            case "save_reason":
                assert self.state.reason is not None
                self.state.reason.save(sandbox.stop_reason_file(self.key))
            case "forget_reason":
                sandbox.stop_reason_file(self.key).unlink(missing_ok=True)

    async def do_stage(self, stage: state_machine.Stage) -> state_machine.AttemptEvent:
        match stage:
            case "new":
                provide = self._services.spares.provide if self._is_plain else sandbox.provide
                provide(self.agent, self.key)
            case "spawning":
                return await self._spawn_job()
            case "running":
                ended = await self.agent.wait(self._ending or self.key)
                if (end := self._services.allocation_end) and not self.state.reason:
                    await end.wait_if_suspect(ended)
                restarts = self._restarts
                return state_machine.JobExited(
                    ended, restarts is not None and restarts.is_requested_by(ended)
                )
            case "inspecting":
                return await self._inspect()
            case "concluding":
                await self._conclude()
            case "releasing":
                await self.confinement.close()
            case "cleaning":
                await self._clean_up()
            case _:
                return await self._transfer(stage)
        return state_machine.StageDone()

    async def _transfer(self, stage: state_machine.Stage) -> state_machine.AttemptEvent:
        """Do one of the stages that move the job's files."""
        loop, restarts = asyncio.get_running_loop(), self._restarts
        report = loop.call_later(_BRIEF_SECONDS, self._listener.status_changed, self)
        try:
            match stage:
                case "preparing":
                    await self._prepare()
                case "output":
                    await self._send_outputs()
                case "checkpointing" if restarts:
                    await restarts.save_for_restart()
                case "resetting" if restarts:
                    await restarts.start_over(self.state.restore_failure)
                    await self._deliver_credentials()
        except StagingError as error:
            reason = failure(str(error), error.hold)
            if stage == "checkpointing":  # the job's stdout and stderr are still worth returning
                return state_machine.StageDone(reason)
            self._outputs = error.outputs
            return state_machine.StageFailed(reason)
        finally:
            report.cancel()
        return state_machine.StageDone()

    async def _prepare(self) -> None:
        due = deferred_until(self.job, time.time())
        if self._checkpoints:
            await with_retries(lambda: self.agent.make_folders(self.key, 0o700))
        await self.staging.stage_in()
        if self._traits.has_environment:
            self._environment = await self._services.environments().provide(
                self.key, self.job, self.assignment.schedd, self.agent.user, self.staging.shadow
            )
        if self._restarts:
            await self._restarts.restore()
        if due is not None:
            await wait_until(due)
        await self._deliver_credentials()
        if self.barrier:
            host, cores = self._services.universes.own_host, self.assignment.claim.resources["Cpus"]
            await self.barrier.wait(host, cores, lambda: self._listener.status_changed(self))

    async def _deliver_credentials(self) -> None:
        if self.staging.credentials:
            await self.staging.credentials.deliver()

    async def _spawn_job(self) -> state_machine.AttemptEvent:
        """A shortage of descriptors is waited out for a while, since the inputs are here now."""
        if (now := boot_time()) >= self.lease:
            return state_machine.StageDone(LEASE_EXPIRED)
        try:
            await self._launch()
        except OSError as error:
            self._shortage_deadline = self._shortage_deadline or now + _SHORTAGE_SECONDS
            if error.errno not in SHORTAGES or boot_time() > self._shortage_deadline:
                raise
            await asyncio.sleep(_BRIEF_SECONDS)
            return state_machine.StageDone()
        self._shortage_deadline = None
        return state_machine.Spawned()

    async def _launch(self) -> None:
        claim, scratch, services = self.assignment.claim, self.key, self._services
        start = self._start or reports.Start(
            time.time(), claim.name, scratch, claim.resources, claim.devices, self._traits.recorded
        ).with_changed(self.staging.changed_inputs)
        cgroup = self.confinement.open()
        earlier = self.meter.latest if self._start else None
        record = AdoptionRecord(
            self.assignment, self.job.attributes(), start, self.staging.state, cgroup, earlier
        )
        record.environment = self._environment
        if self._traits.wants_chirp:
            record.chirp = self._chirp_address = self._chirp.open()
        layout, user = self.staging.layout, self.agent.user
        plain = make_launch(record, self.job, self.slot, self._traits, layout, user)
        if self._environment:
            from ..environments.activation import activate

            plain = await activate(plain, self.job, self._environment, self.agent)
        if record.chirp:
            plain = self._chirp.offer(plain)
        if credentials := self.staging.credentials:
            plain = plain._replace(env=with_credentials(plain.env, credentials.paths))
        placed = self._placed_job()
        launch = services.isolator.isolate(services.universes.wrap(plain, placed), plain, placed)
        launch = launch._replace(env=with_short_tmpdir(launch.env, os.path.dirname(scratch)))
        if self._traits.is_interactive:
            launch = as_interactive(launch)
        lease = self.lease
        if earlier:
            self.agent.forget(self.key)
        launch = self.confinement.confine(launch, lease)
        self._ending, changed = await start_job(self.agent, launch, self.job)
        self._start, self.meter.earlier = start.with_changed(changed), earlier
        if self._restarts:
            self._restarts.is_saved = False
        if self.lease != lease:
            self.agent.renew({self.key: self.lease})
        # Not sooner: a transfer that is stopped or still streams may yet write to the folder.
        if self._is_plain and not self.staging.has_streams:
            self._spare_folders = launch.folders

    def _placed_job(self) -> PlacedJob:
        has_image = self._restarts is not None and self._restarts.has_image
        job = PlacedJob(self.job, self.slot, self.staging.layout, self.key, self.agent, has_image)
        barrier = self.barrier
        return job._replace(contact=barrier.own, peers=barrier.peers) if barrier else job

    @cached_property
    def _chirp(self) -> "ChirpProxy":
        from ..chirp.proxy import ChirpProxy  # few jobs need it

        return ChirpProxy(self.staging.shadow, self.staging.files, self.key, self._chirp_address)

    def _has_delayed(self) -> bool:
        return os.access(f"{self.key}/{delayed.FOLDER}", os.F_OK, follow_symlinks=False)

    async def _send_last_updates(self) -> None:
        """They go before the result, and wait out an outage as that does."""
        self._sends_delayed = False
        ended, patience = self._job_exit(), boot_time() + _LAST_UPDATES_SECONDS
        self._start_side_task(self._chirp.relay.send_delayed)
        [sending] = self._side_tasks
        while not sending.done():
            if (self.state.stop or ended.lost or ended.lease_expired) and boot_time() > patience:
                break
            await asyncio.wait([sending], timeout=_BRIEF_SECONDS)
        sending.cancel()
        await self._await_side_tasks()

    def _start_side_task(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do `work` beside the running job. If it fails, the job is killed."""

        async def run() -> None:
            with self.runner.killing_on_error():
                try:
                    await work()
                except StagingError as error:
                    self.runner.handle(state_machine.Kill(failure(str(error), error.hold)))

        self._side_tasks.append(self._services.spawn(run()))

    async def _await_side_tasks(self) -> None:
        await asyncio.wait(self._side_tasks)
        self._side_tasks.clear()

    async def _do_image_stages(self) -> None:
        while (stage := self.state.image_stage) != "off":
            has_image = await self._image_work.run(self._do_image_stage(stage))
            self.runner.handle(state_machine.ImageStageDone(stage, bool(has_image)))

    async def _do_image_stage(self, stage: state_machine.ImageStage) -> bool:
        """Return whether an image has been taken."""
        assert self._restarts is not None
        images, checkpoints = self._restarts.images, self._checkpoints
        assert images and checkpoints
        if stage == "recovering":
            await checkpoints.folder.wait_until_idle()
        elif stage == "waiting":
            seconds = interval_seconds(self.job, self.slot)
            await (asyncio.Event().wait() if seconds is None else asyncio.sleep(seconds))
        elif stage == "sending":
            await checkpoints.deliver()
        else:
            with checkpoints.recording_failure():
                return await images.take()
        return False

    async def _inspect(self) -> state_machine.Inspected:
        if self._side_tasks:
            await self._await_side_tasks()
        if self._has_delayed():
            await self._send_last_updates()
        ended = self._job_exit()
        is_brief = ended.usage.seconds < _BRIEF_SECONDS
        disk_kib = 0 if is_brief else await sandbox.disk_used_kib(self.agent, self.key)
        self.meter.record(ended.usage, disk_kib)
        exceeded = await self.confinement.conclude(ended)
        self.meter.raise_peak(self.confinement.peak_kib)
        if ended.lost or ended.lease_expired or self._traits.is_interactive:
            return state_machine.Inspected(exceeded)
        is_wrapped = self._services.universes.job_wrapper is not None
        if is_wrapped and (reason := await wrapper_failure(self.agent, self.key)):
            return state_machine.Inspected(exceeded, reason)
        try:
            await self._services.universes.check_exit(self._placed_job(), ended)
        except CannotStartError as error:
            return state_machine.Inspected(exceeded, start_failure(error))
        images = self._restarts and self._restarts.images
        restore_failure = await images.restore_failure() if images else None
        return state_machine.Inspected(exceeded, restore_failure=restore_failure or "")

    async def _send_outputs(self) -> None:
        if self._restarts and self.state.may_checkpoint:
            await self._restarts.save_on_eviction(self._job_exit())
        # Waiting for as long as the job ran takes the slot for no longer than a second run would.
        ran, reason = self.meter.latest.seconds, self.state.reason
        waits = ran >= _WORTH_WAITING_SECONDS and not reason
        self._outputs = await self.staging.stage_out(
            self._reported_exit(),
            only_streams=reason is not None,
            partial_bytes=self.confinement.limits.partial_bytes(self.job, reason),
            retry=DiskFullRetry(ran if waits else 0, self._report_delay),
            run_seconds=ran,
        )

    def _report_delay(self, reason: str) -> None:
        self._output_delay = reason[: reports.MAX_DELAY_CHARACTERS]
        self._listener.status_changed(self)

    async def _conclude(self) -> None:
        if self._side_tasks:
            await self._await_side_tasks()
        if self._chirp_address:
            self._chirp.close()
        stop, has_outlasted = self.state.reason or _NOT_STOPPED, False
        if end := self._services.allocation_end:
            stop = await end.excuse(stop)
            has_outlasted = end.was_too_short(stop, self._usage().seconds)
        if any(file.is_partial for file in self._outputs):
            stop = mention_partial_outputs(stop, self.job)
        result = reports.Ended(
            attempt=self.assignment.attempt,
            outcome=stop.outcome,
            reason=stop.reason,
            start=self._start,
            exit=self._reported_exit(),
            usage=self._usage(),
            hold=stop.hold,
            outputs=self._outputs,
            is_removed=self.state.is_removed,
            notice=self.staging.notice,
            checkpointed=self._restarts is not None and self._restarts.is_saved,
            outlasted_allocation=has_outlasted,
        )
        # Without a lease the job may run elsewhere by now, and write the same files.
        if (paths := self.staging.layout.streams_in_place) and boot_time() < self.lease:
            result.notice = await finish_streamed_outputs(self.agent, self.job, paths, result)
        self.result = result

    async def _clean_up(self) -> None:
        self.agent.forget(self.key)
        if self._traits.has_environment:
            self._services.environments().release(self.key)
        # A slot user's next job must find nothing of this one.
        if not self.confinement.is_dedicated:
            self._listener.attempt_released(self)
        await self.staging.close()
        if self._checkpoints:
            await self._checkpoints.folder.close()
        if self._spare_folders is None:
            await sandbox.remove(self.agent, self.key)
        else:
            await self._services.spares.take_back(self.agent, self.key, self._spare_folders)
        if self.confinement.is_dedicated:
            self._listener.attempt_released(self)
        if self.state.stop:
            self.carry_out("forget_reason")

    def _job_exit(self) -> JobExit:
        assert self.state.exit is not None
        return self.state.exit

    def _reported_exit(self) -> reports.Exit | None:
        ended = self.state.exit
        return None if ended is None else reports.Exit(ended.code, ended.signal, ended.core_dumped)

    def _usage(self) -> reports.Usage:
        received, sent = self.staging.input_bytes, self.staging.output_bytes
        if checkpoints := self._checkpoints:
            received, sent = received + checkpoints.received_bytes, sent + checkpoints.sent_bytes
        return self.meter.usage(received, sent)
