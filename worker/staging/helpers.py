"""Runs helper programs beside a job, as its user, through the agent."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...shared.agent.client import Agent
from ...shared.agent.types import JobExit, Launch
from ...shared.job.job_files import NULL

_KEY_PREFIX = "staging "
_PROGRAMS = Path(__file__).with_name("programs")


def attempt_of_helper(key: str) -> tuple[str, int] | None:
    """The schedd and attempt that a key in the agent serves, or None if it is a real job's."""
    if not key.startswith(_KEY_PREFIX):
        return None
    _, attempt, schedd = key.removeprefix(_KEY_PREFIX).split(" ", 2)
    return schedd, int(attempt)


class HelperProcess:
    """One helper of one attempt. The agent tracks it like a job, so it outlives the startd."""

    def __init__(self, agent: Agent, program: str, schedd: str, attempt: int, folder: str) -> None:
        self._agent = agent
        self._program = program
        self._key = f"{_KEY_PREFIX}{program} {attempt} {schedd}"
        self._folder = folder

    async def start(self, *arguments: str) -> None:
        """Run the script of this helper's name, from `programs/`."""
        argv = [sys.executable, "-I", "-X", "utf8", f"{_PROGRAMS}/{self._program}.py", *arguments]
        await self._agent.spawn(Launch(self._key, argv, {}, self._folder))

    async def start_command(self, argv: Sequence[str], env: Mapping[str, str], stderr: str) -> None:
        """Run a system program instead."""
        await self._agent.spawn(Launch(self._key, argv, dict(env), "/", stderr=stderr))

    async def start_in_folder(
        self, argv: Sequence[str], env: Mapping[str, str], umask: int, *, stdout: str, stderr: str
    ) -> None:
        """Run any program, in the job's folder."""
        launch = Launch(self._key, argv, dict(env), self._folder, NULL, stdout, stderr, umask=umask)
        await self._agent.spawn(launch)

    def signal(self, number: int) -> None:
        self._agent.signal(self._key, number)

    async def wait(self) -> JobExit:
        return await self._agent.wait(self._key)

    async def has_failed(self) -> bool:
        return not any(
            held.key == self._key and (held.exit is None or held.exit.code == 0)
            for held in await self._agent.jobs()
        )

    def stop(self) -> None:
        self._agent.forget(self._key)
