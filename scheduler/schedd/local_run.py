"""One run of a job on the submit host. It reports as a machine would."""

import asyncio
import os
import time
from collections.abc import Callable

from ...shared.agent.client import Agent
from ...shared.agent.types import JobExit, Launch, SpawnError
from ...shared.classad import ClassAd
from ...shared.job.arguments import job_arguments
from ...shared.job.environment import job_environment
from ...shared.job.terms import kill_signal, vacate_seconds
from ...shared.protocol.orders import Wish
from ...shared.protocol.reports import Ended, Exit, Hold, Phase, Progress, Report, Start, Usage
from .job import Attempt

_SUBMIT_HOST_AD = ClassAd({"MachineMaxVacateTime": "600"})


class LocalRun:
    def __init__(
        self, agent: Agent, attempt: Attempt, job: ClassAd, report: Callable[[Report], None]
    ) -> None:
        self._agent = agent
        self._attempt = attempt
        self._job = job
        self._report = report
        self._key = str(attempt.number)
        self._wish = attempt.wish
        self._start: Start | None = None
        self._kill_timer: asyncio.TimerHandle | None = None

    async def perform(self, *, adopted: bool) -> None:
        number = self._attempt.number
        try:
            if not adopted:
                await self._agent.spawn(self._launch())
            self._start = Start(time.time(), self._attempt.slot, self._job.string("Iwd"), {})
            self.obey(self._wish)
            self._report(self._conclusion(await self._agent.wait(self._key)))
        except SpawnError as error:
            self._report(Ended(number, "failed", hold=Hold(6, error.errno or 0, str(error))))
        except OSError as error:
            self._report(Ended(number, "broken", str(error)))
        finally:
            if self._kill_timer:
                self._kill_timer.cancel()

    def obey(self, wish: Wish) -> None:
        self._wish = wish
        if self._start is None:
            return
        phase: Phase = "suspended" if wish == "suspend" else "running"
        self._report(Progress(self._attempt.number, phase, self._start, Usage()))
        if wish == "kill":
            self._agent.kill(self._key)
        elif wish == "vacate" and self._kill_timer is None:
            self._agent.signal(self._key, kill_signal(self._job))
            self._kill_timer = asyncio.get_running_loop().call_later(
                vacate_seconds(self._job, _SUBMIT_HOST_AD), self._agent.kill, self._key
            )
        elif wish == "suspend":
            self._agent.suspend(self._key)
        elif wish == "run":
            self._agent.resume(self._key)

    def forget(self) -> None:
        self._agent.forget(self._key)

    def _launch(self) -> Launch:
        job, iwd = self._job, self._job.string("Iwd")
        stdin, stdout, stderr = (job.string(name) or os.devnull for name in ("In", "Out", "Err"))
        argv = [os.path.join(iwd, job.string("Cmd")), *job_arguments(job)]
        return Launch(self._key, argv, job_environment(job), iwd, stdin, stdout, stderr)

    def _conclusion(self, ended: JobExit) -> Ended:
        used = ended.usage
        usage = Usage(used.seconds, used.user_cpu, used.system_cpu, used.peak_memory_kib)
        number, start = self._attempt.number, self._start
        if ended.lost:
            return Ended(number, "broken", "the agent that ran the job died", start, usage=usage)
        if self._wish in ("vacate", "kill"):
            return Ended(number, "evicted", "the schedd had the job vacate", start, usage=usage)
        exit = Exit(ended.code, ended.signal, ended.core_dumped)
        return Ended(number, "exited", start=start, exit=exit, usage=usage)
