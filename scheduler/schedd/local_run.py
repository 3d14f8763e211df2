"""One run of a job on the submit host. It reports as a machine would."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable

from ...shared.agent.client import Agent
from ...shared.agent.identity import give_folder, take_folder
from ...shared.agent.launching import ad_file, start_job, wait_until
from ...shared.agent.types import JobExit, Launch
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings import containment, pool
from ...shared.daemon.faults import fault_hold
from ...shared.daemon.folders import PASSABLE
from ...shared.directory import DirectoryError, fetch_account
from ...shared.job import temporary
from ...shared.job.accounts import AccountRules
from ...shared.job.arguments import QuotingError
from ...shared.job.checkpoints import continues_output
from ...shared.job.hold_codes import HoldCode
from ...shared.job.launch import JOB_AD_FILE, command_line, kill_signal, launch_environment
from ...shared.job.output_names import earlier_copies, umask_of
from ...shared.job.terms import CannotStartError, deferred_until, stack_bytes, vacate_seconds
from ...shared.protocol.orders import Wish
from ...shared.protocol.reports import Ended, Exit, Hold, Phase, Progress, Report, Start, Usage
from ...shared.transfer.earlier_results import settle_streams
from .job import Job

_SUBMIT_HOST_AD = ClassAd({"MachineMaxVacateTime": "600"})
_POOL_VARIABLES = ("KUNTUR_HOME", "CONDOR_CONFIG")  # so that the job's commands find this pool
_VACATED = "the schedd had the job vacate"


class LocalRun:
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
        self._wish = job.attempt.wish
        self._stopping = asyncio.Event()
        self._start: Start | None = None
        self._kill_timer: asyncio.TimerHandle | None = None

    async def perform(self, *, adopted: bool) -> None:
        number = self._attempt.number
        try:
            if adopted or await self._begin():
                self._start = Start(time.time(), self._attempt.slot, self._scratch, {})
                self.obey(self._wish)
                ended = self._conclusion(await self._agent.wait(self._key))
            else:
                ended = Ended(number, "refused", _VACATED)
        except CannotStartError as error:
            ended = Ended(number, "failed", hold=Hold(error.code, error.subcode, str(error)))
        except OSError as error:
            ended = Ended(number, "broken", str(error))
        except Exception as error:
            hold = fault_hold(error, job=str(self._job.id), attempt=number)
            ended = Ended(number, "failed", hold=hold)
        finally:
            if self._kill_timer:
                self._kill_timer.cancel()
        ended.is_removed = self._job.attempt is not None and self._job.attempt.is_removed
        ended.notice = await settle_streams(self._agent, self._job.ad, self._streams(), ended)
        self._report(ended)

    def obey(self, wish: Wish) -> None:
        self._wish = wish
        if wish in ("vacate", "kill"):
            self._stopping.set()
        if self._start is None:
            return
        phase: Phase = "suspended" if wish == "suspend" else "running"
        self._report(Progress(self._attempt.number, phase, self._start, Usage()))
        if wish == "vacate":
            self._ask_to_leave()
        else:
            agent = self._agent
            {"kill": agent.kill, "suspend": agent.suspend, "run": agent.resume}[wish](self._key)

    async def clean_up(self) -> None:
        self._stopping.set()
        self._agent.forget(self._key)
        temporary.remove_link(self._scratch)
        with contextlib.suppress(OSError):
            await take_folder(self._agent, self._scratch)

    async def _begin(self) -> bool:
        """False if it was told to stop while it waited for its deferral time."""
        if due := deferred_until(self._job.ad, time.time()):
            waits = [
                asyncio.create_task(wait_until(due)),
                asyncio.create_task(self._stopping.wait()),
            ]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for wait in waits:
                wait.cancel()
        await self._await_account()
        if self._stopping.is_set():
            return False
        self._provide_scratch()
        await start_job(self._agent, self._launch(), self._job.ad)
        return True

    async def _await_account(self) -> None:
        """An outage of the directory service only delays the job."""
        while self._config[containment.SHARED_POOL] and not self._stopping.is_set():
            with contextlib.suppress(DirectoryError):
                await fetch_account(self._agent.user)
                return
            await asyncio.sleep(1)

    def _provide_scratch(self) -> None:
        above, user = os.path.dirname(self._scratch), self._agent.user
        os.makedirs(above, exist_ok=True)
        if not self._config[containment.SHARED_POOL]:
            return
        # The job may have been queued under other settings.
        if objection := AccountRules.read(self._config).objection_to_owner(user):
            reason = f"The job cannot run as its owner: {user} {objection}."
            raise CannotStartError(HoldCode.FAILED_TO_ACCESS_USER_ACCOUNT, 0, reason)
        os.chmod(above, PASSABLE)
        give_folder(self._scratch, user)

    def _launch(self) -> Launch:
        job, scratch = self._job.ad, self._scratch
        iwd = job.string("Iwd", "/")
        try:
            argv = command_line(job)
            env = launch_environment(job, user=self._agent.user, scratch=scratch, cwd=iwd)
        except QuotingError as error:
            raise CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, str(error)) from None
        env = temporary.with_short_tmpdir(env, scratch)
        stdin, stdout, stderr = map(self._path, ("In", "Out", "Err"))
        return Launch(
            key=self._key,
            argv=argv,
            env={name: os.environ[name] for name in _POOL_VARIABLES if name in os.environ} | env,
            cwd=iwd,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            append=job.integer("NumJobStarts") > 0 and continues_output(job),
            core_bytes=job.integer("CoreSize") if "CoreSize" in job else None,
            stack_bytes=stack_bytes(job),
            umask=umask_of(job),
            earlier_copies=earlier_copies(self._streams(), job),
            folders=[scratch, temporary.temporary_folder(scratch)],
            files=[(os.path.join(scratch, JOB_AD_FILE), ad_file(job))],
        )

    def _path(self, attribute: str) -> str:
        job = self._job.ad
        return os.path.join(job.string("Iwd", "/"), job.string(attribute) or os.devnull)

    def _streams(self) -> set[str]:
        return {self._path("Out"), self._path("Err")} - {os.devnull}

    def _ask_to_leave(self) -> None:
        if self._kill_timer is None:
            job = self._job.ad
            signal = self._job.attempt.signal if self._job.attempt else 0
            self._agent.signal(self._key, signal or kill_signal(job))
            self._kill_timer = asyncio.get_running_loop().call_later(
                vacate_seconds(job, _SUBMIT_HOST_AD), self._agent.kill, self._key
            )

    def _conclusion(self, ended: JobExit) -> Ended:
        used = ended.usage
        usage = Usage(used.seconds, used.user_cpu, used.system_cpu, used.peak_memory_kib)
        number, start = self._attempt.number, self._start
        if ended.lost:
            return Ended(number, "broken", "the agent that ran the job died", start, usage=usage)
        if self._stopping.is_set():
            return Ended(number, "evicted", _VACATED, start, usage=usage)
        exit = Exit(ended.code, ended.signal, ended.core_dumped)
        return Ended(number, "exited", start=start, exit=exit, usage=usage)
