"""Reading and writing one user's files: opened by their agent, worked on in threads.

No file stays open between two pieces of work, so a transfer that stops has nothing to give back.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Generic, NamedTuple, TypeVar

from ..agent.client import Agent
from ..agent.contents import Content
from ..agent.identity import lower_thread
from ..agent.types import AgentError, FileInfo
from .errors import SHORTAGES
from .limits import SMALL_FILE_BYTES
from .sharing import Credit, to_the_end

Result = TypeVar("Result")

# For each user, so that one user's stuck file server stops nobody else.
_DESCRIPTORS = 64
_THREADS = 8

_TRIES = 5
_RETRY_SECONDS = 0.25


class Use(NamedTuple, Generic[Result]):
    path: str
    work: Callable[[int], Result]  # given the open file's descriptor, in a thread
    flags: int = os.O_RDONLY
    mode: int = 0o666
    beneath: str | None = None


class Files:
    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self._descriptors = Credit(_DESCRIPTORS)
        self._threads = ThreadPoolExecutor(_THREADS, "files")

    async def use(self, use: Use[Result]) -> Result:
        [result] = await self.use_each([use])
        if isinstance(result, OSError):
            raise result
        return result

    async def use_each(self, uses: Sequence[Use[Result]]) -> list[Result | OSError]:
        """Once begun, the work is finished even if the caller is cancelled, who waits for it."""
        results = await self._use_once(uses)
        # The others are closed by now, so waiting cannot be what keeps descriptors short.
        while short := [index for index, result in enumerate(results) if _is_shortage(result)]:
            await asyncio.sleep(_RETRY_SECONDS)
            again = await self._use_once([uses[index] for index in short])
            for index, result in zip(short, again, strict=True):
                results[index] = result
        return results

    async def _use_once(self, uses: Sequence[Use[Result]]) -> list[Result | OSError]:
        if not uses:
            return []
        async with self._descriptors.using(None, len(uses)):
            return await to_the_end(self._open_and_work(uses))

    async def stat(self, path: str, *, follow_links: bool = True) -> FileInfo:
        return await patiently(lambda: self.agent.stat(path, follow_links=follow_links))

    async def find(self, path: str, *, follow_links: bool = True) -> FileInfo | None:
        try:
            return await self.stat(path, follow_links=follow_links)
        except FileNotFoundError:
            return None

    async def read_each(self, paths: Sequence[str]) -> Sequence[Content | OSError]:
        """Small files come with their bytes."""
        return await for_each(paths, lambda: self.agent.read_each(paths, SMALL_FILE_BYTES))

    async def real_path(self, path: str) -> str:
        return await patiently(lambda: self.agent.real_path(path))

    async def _open_and_work(self, uses: Sequence[Use[Result]]) -> list[Result | OSError]:
        if len(uses) == 1:
            opened = [await self._open(uses[0])]
        else:
            opened = await asyncio.gather(*map(self._open, uses))
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            self._threads, _work_on_each, self.agent.user, uses, opened
        )

    async def _open(self, use: Use[Result]) -> int | OSError:
        try:
            return await _despite_deaths(
                lambda: self.agent.open(use.path, use.flags, use.mode, beneath=use.beneath)
            )
        except OSError as error:
            return error


@cache
def files_of(agent: Agent) -> Files:
    return Files(agent)


async def patiently(call: Callable[[], Awaitable[Result]]) -> Result:
    """Make a repeatable call to an agent, outlasting its death or a shortage of descriptors."""
    while True:
        try:
            return await _despite_deaths(call)
        except OSError as error:
            if not _is_shortage(error):
                raise
        await asyncio.sleep(_RETRY_SECONDS)


async def for_each(
    items: Sized, call: Callable[[], Awaitable[list[Result]]]
) -> Sequence[Result | OSError]:
    """`patiently` make a call with a result for each item. If it fails, so does every item."""
    try:
        return await patiently(call) if len(items) else []
    except OSError as error:
        return [error] * len(items)


async def _despite_deaths(call: Callable[[], Awaitable[Result]]) -> Result:
    for retry in range(1, _TRIES):
        try:
            return await call()
        except AgentError:
            await asyncio.sleep(_RETRY_SECONDS * retry)
    return await call()


def _is_shortage(result: object) -> bool:
    return isinstance(result, OSError) and result.errno in SHORTAGES


def _work_on_each(
    user: str, uses: Sequence[Use[Result]], opened: Sequence[int | OSError]
) -> list[Result | OSError]:
    return [
        descriptor if isinstance(descriptor, OSError) else _work_on(user, use, descriptor)
        for use, descriptor in zip(uses, opened, strict=True)
    ]


def _work_on(user: str, use: Use[Result], descriptor: int) -> Result | OSError:
    try:
        try:
            lower_thread(user)
            return use.work(descriptor)
        finally:
            os.close(descriptor)  # a file server may report a failed write only now
    except OSError as error:
        return error
